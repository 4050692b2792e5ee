"""The bases of what callers send and of what they are shown."""

from functools import cache
from types import UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Generic,
    Literal,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import msgspec
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from toolcell import jsontext
from toolcell.errors import invalid_request

T = TypeVar("T")

MAX_ENTRIES: Final = 50_000

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Id = Annotated[str, StringConstraints(pattern=r"^[^\x00]{1,100}$")]
Reason = Annotated[str, StringConstraints(max_length=2000)]
# TOOL.PARAMETER. A mounted tool's parameter may have a name like `file-path` or `$filter`.
SlotName = Annotated[str, StringConstraints(pattern=r"^\w+\.[\w$@:-]+$", max_length=200)]


class Request(BaseModel):
    """Closed and strict: a misspelt field is an error, not a default."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, sent: Any, document: str = "") -> Self:
        """Raises `invalid_request`, which names each faulty field and quotes no value."""
        try:
            return cls.model_validate(sent)
        except ValidationError as error:
            problems = error.errors(include_input=False, include_url=False)
            for each in problems if document else ():
                each["loc"] = (document, *each["loc"])
                each["msg"] = each["msg"].removeprefix("Value error, ")
            raise invalid_request(problems) from error

    @model_validator(mode="before")
    @classmethod
    def _has_few_entries(cls, sent: Any) -> Any:
        """pydantic keeps an error for every faulty entry, and millions would exhaust memory."""
        if not isinstance(sent, dict):
            return sent
        left, unchecked = MAX_ENTRIES - len(sent), _free_form_fields(cls)
        pending = []
        for name, value in sent.items() if left >= 0 else ():
            if name not in unchecked:
                pending.append(value)
            elif isinstance(value, dict):
                left -= len(value)
        while pending and left >= 0:
            if isinstance(value := pending.pop(), dict | list):
                left -= len(value)
                pending += value.values() if isinstance(value, dict) else value
        if left < 0:
            raise ValueError(f"it has more than the limit of {MAX_ENTRIES:,} fields and items")
        return sent


@cache
def _free_form_fields(model: type[Request]) -> frozenset[str]:
    def holds_any(annotation: Any) -> bool:
        return annotation is Any or any(map(holds_any, get_args(annotation)))

    fields = model.model_fields
    return frozenset(fields[n].alias or n for n in fields if holds_any(fields[n].annotation))


def outline(annotation: Any) -> dict[str, Any]:
    """The barest JSON Schema of a field: its type, with no limits and no optional members."""
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Annotated, Union, UnionType):
        return outline(inner[0])
    if kind is Literal:
        return outline(type(inner[0])) | {"enum": list(inner)}
    if kind is list:
        return {"type": "array", "items": outline(inner[0])}
    if issubclass(kind, BaseModel):
        needed = {n: outline(f.annotation) for n, f in kind.model_fields.items() if f.is_required()}
        return {"type": "object", "properties": needed, "required": list(needed)}
    names = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}
    return {"type": names[kind]}


class EncodedReply(msgspec.Struct, frozen=True):
    """A final reply, encoded once: the same bytes are sent, stored and replayed."""

    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        parsed: dict[str, Any] = jsontext.loads_stored(self.body)
        return parsed


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Success(View):
    ok: bool = True


class Page(Success, Generic[T]):
    # Or pydantic would search every module for the source of each Page[...], which slows the start.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[T]
    next: str | None = Field(
        default=None, description="Pass this as `after` to get the following page."
    )


def page_of(items: list[T], limit: int, cursor: str = "id") -> Page[T]:
    """Make a page from a query that asked for one item more than `limit`."""
    following = str(getattr(items[limit - 1], cursor)) if len(items) > limit else None
    return Page(items=items[:limit], next=following)
