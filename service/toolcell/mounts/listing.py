"""A server's listing of its tools: what is kept of each, and what that becomes here."""

import re
import threading
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Final

from cachetools import LRUCache, cached

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.mounts.schemas import Json, usable
from toolcell.policy import KB, MB
from toolcell.tools.contract import Mode

Listing = dict[str, Json]  # definitions, by the server's own names for them

_KEPT: Final = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_LARGEST: Final = 256 * KB
_LONGEST_DESCRIPTION: Final = 10_000
_LONGEST_NAME: Final = 64
_URL: Final = re.compile(r"(^|_)(url|uri|endpoint|webhook|host)s?$")
_TARGET: Final = re.compile(
    r"(^|_)(to|cc|bcc|recipient|email|phone|channel|path|source|destination|target|owner|repo"
    r"|repository|bucket|table|account|id)s?$"
)


@dataclass(slots=True)
class Adapted:
    """A definition in a contract's terms."""

    size: int
    title: str
    description: str
    input_schema: Json = field(default_factory=lambda: {"properties": {}})
    output_schema: Json = field(default_factory=dict)
    suggested_mode: Mode = "destructive"  # as MCP reads a tool with no hints
    notes: list[str] = field(default_factory=list)
    problem: str = ""  # why it cannot be used

    @property
    def parameters(self) -> list[str]:
        return list(self.input_schema["properties"])

    @property
    def suggested_slots(self) -> list[str]:
        """The parameters whose names suggest that they say where a call goes."""
        patterns = [_URL] if self.suggested_mode == "read_only" else [_URL, _TARGET]
        return [n for n in self.parameters if any(p.search(_snake_case(n)) for p in patterns)]


def listing_of(tools: Iterable[Any]) -> Listing:
    """An entry with no name cannot be called, and is left out."""
    listing: Listing = {}
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(name, str) or not 0 < len(name) <= 500:
            continue
        kept = {key: tool[key] for key in _KEPT if tool.get(key) is not None}
        try:
            if len(text := jsontext.dumps(kept)) > _LARGEST:
                raise ValueError(f"it is larger than the limit of {_LARGEST // KB} KB")
            kept = jsontext.loads(text, exact=False)
            if listing.get(name, kept) != kept:
                raise ValueError("the server lists two tools of this name")
        except ValueError as error:
            kept = {"name": name, "problem": f"Its definition cannot be used: {error}."}
        listing[name] = kept
    return listing


def digest_of(definition: Json) -> str:
    return jsontext.digest(jsontext.canonical(definition))


@cached(LRUCache(8 * MB, lambda each: each.size), digest_of, threading.Lock())
def adapt(definition: Json) -> Adapted:
    """May block for a while, the first time that it sees a definition."""
    hints = given if isinstance(given := definition.get("annotations"), dict) else {}
    title = _text(definition.get("title")) or _text(hints.get("title"))
    description = _text(definition.get("description")) or title or _text(definition["name"])
    size = len(jsontext.dumps(definition)) + KB
    adapted = Adapted(size, title[:200], description[:_LONGEST_DESCRIPTION])
    if len(description) > _LONGEST_DESCRIPTION:
        adapted.notes.append(f"Its description is cut at {_LONGEST_DESCRIPTION:,} characters.")
    if hints.get("readOnlyHint") is True:
        adapted.suggested_mode = "read_only"
    elif hints.get("destructiveHint") is False:
        adapted.suggested_mode = "write"
    adapted.problem = definition.get("problem", "")
    takes, gives = definition.get("inputSchema"), definition.get("outputSchema")
    try:
        adapted.input_schema = usable(takes, adapted.notes, of_arguments=True)
    except ToolcellError as error:
        adapted.problem = _unless_passing(error)
    try:
        adapted.output_schema = usable(gives, adapted.notes, of_arguments=False)
    except ToolcellError as error:
        adapted.notes.append(f"Its results are not checked. {_unless_passing(error)}")
    return adapted


def local_names(server: str, names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """`getUser` and `get-user` on the server `crm` are both `crm_get_user`, if that is free."""
    prefix, found, used = _snake_case(server)[:30], {}, set(taken)
    prefix = prefix if prefix[0].isalpha() else f"mcp_{prefix}"
    for name in sorted(names, key=lambda name: (name != _snake_case(name), name)):
        local = f"{prefix}_{_snake_case(name)}"
        if local in used or len(local) > _LONGEST_NAME or local.endswith("_"):
            mark = jsontext.digest(name.encode())[-6:]
            local = f"{local[: _LONGEST_NAME - 7].rstrip('_')}_{mark}"
        used.add(local)
        found[name] = local
    return found


def _snake_case(name: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", plain).lower()
    return re.sub(r"[^a-z0-9_]+", "_", words).strip("_")


def _text(value: Any) -> str:
    return value.replace("\0", "").strip() if isinstance(value, str) else ""


def _unless_passing(error: ToolcellError) -> str:
    """A busy service says nothing about the definition, and must not be remembered against it."""
    if error.retryable:
        raise error
    return error.message
