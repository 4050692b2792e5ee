"""A contract as one line of Python, from which a model can write `tools.NAME(...)` at once."""

from collections.abc import Collection
from typing import Any, Final

from toolcell.schema.datasets import is_table
from toolcell.schema.explain import IN_PYTHON
from toolcell.schema.tree import Schema, Subschema, members_of, parameters_of, stated_types

_PARTS: Final = 60  # of the parameters' types, and of the result's; an agent wrote these schemas
_MOST_LISTED: Final = 20  # fields of an object, or choices
_MOST_PARAMETERS: Final = 50
_LONGEST_VALUE: Final = 40
_FORMS_OF_TEXT: Final = ("base64", "date", "date-time", "decimal", "duration", "time", "uuid")


def signature(
    name: str, takes: dict[str, Any], gives: dict[str, Any] | None, paths: Collection[str] = ()
) -> str:
    """As in `find(city: str, limit: int = 10) -> list[{'id': int, 'note'?: str}]`.

    An object shows its keys, since code gets a dict whatever class the tool returned. `gives` is
    None for a tool that answers in text.
    """
    writer, shown = _TypeWriter(), []
    parameters = list(parameters_of(takes).items())
    for parameter, part in parameters[:_MOST_PARAMETERS]:
        writer.parts_left = max(writer.parts_left, 3)
        kind = writer.write(part)
        if parameter in paths:
            kind = kind if "{" in kind or "dict" in kind else kind.replace("str", "Path")
        if parameter not in takes.get("required", ()):
            kind += f" = {_value(part.keywords.get('default', ...))}"
        shown.append(f"{parameter[:100]}: {kind}")
    shown += ["..."] * (len(parameters) > _MOST_PARAMETERS)
    result = "str[often JSON]" if gives is None else _TypeWriter().write(Schema(gives).start())
    return f"{name}({', '.join(shown)}) -> {result}"


class _TypeWriter:
    def __init__(self) -> None:
        self.parts_left = _PARTS

    def write(self, part: Subschema, within: tuple[Subschema, ...] = ()) -> str:
        self.parts_left -= 1
        if self.parts_left < 0 or part in within:
            return "..."
        within += (part,)
        if is_table(part):
            return "DataFrame"
        if members := members_of(part):
            return f"Literal[{_listed([*map(_value, members[: _MOST_LISTED + 1])])}]"
        if kinds := stated_types(part):
            return " | ".join(self._of_kind(kind, part, within) for kind in kinds)
        options = list(part.under("$ref", "anyOf", "oneOf"))[:_MOST_LISTED]
        return " | ".join(dict.fromkeys(self.write(each, within) for each in options)) or "Any"

    def _of_kind(self, kind: str, part: Subschema, within: tuple[Subschema, ...]) -> str:
        def written(keyword: str) -> list[tuple[Any, str]]:
            children = list(part.children(keyword).items())[: _MOST_LISTED + 1]
            return [(key, self.write(child, within)) for key, child in children]

        if kind == "array" and (items := written("prefixItems")):
            return f"[{_listed([each for _, each in items])}]"
        if kind == "array" and isinstance(part.keywords.get("items"), dict):
            return f"list[{self.write(part.child('items'), within)}]".removesuffix("[Any]")
        if kind == "object" and (fields := written("properties")):
            required = part.keywords.get("required", ())
            keys = [f"{_value(key)}{'?' * (key not in required)}: {each}" for key, each in fields]
            return f"{{{_listed(keys)}}}"
        if kind == "object" and isinstance(part.keywords.get("additionalProperties"), dict):
            return f"dict[str, {self.write(part.child('additionalProperties'), within)}]"
        form = part.keywords.get("contentEncoding") or part.keywords.get("format")
        return f"str[{form}]" if kind == "string" and form in _FORMS_OF_TEXT else IN_PYTHON[kind]


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MOST_LISTED] + ["..."] * (len(items) > _MOST_LISTED))


def _value(value: Any) -> str:
    if value is ... or (isinstance(value, str | list | dict) and len(value) > _LONGEST_VALUE):
        return "..."
    return text if len(text := repr(value)) <= _LONGEST_VALUE + 2 else "..."
