"""Servers' JSON Schemas, of any draft and with any slip, as schemas that a contract can hold.

What cannot be checked here is left out. The server still checks its own arguments.
"""

import re
from typing import Any, Final
from urllib.parse import unquote

from toolcell.errors import ToolcellError
from toolcell.schema.check import META, UNSUPPORTED, check_schema
from toolcell.schema.tree import BY_NAME, ON_THE_VALUE, WITH_SUBSCHEMAS

Json = dict[str, Any]

_LISTS: Final = ("allOf", "anyOf", "oneOf", "prefixItems")
_TYPES: Final = {
    "str": "string", "int": "integer", "float": "number", "double": "number", "bool": "boolean",
    "list": "array", "dict": "object", "none": "null",
}  # fmt: skip
_BACKTRACKS: Final = re.compile(r"\(\?<?[=!]|\\[1-9k]")
_WITHOUT_EFFECT: Final = ("$schema", "$id")


def usable(schema: Any, notes: list[str], *, of_arguments: bool) -> Json:
    """Raises a ToolcellError if no adapting helps. `notes` is told what was left out."""
    try:
        return _adapted(schema, notes, of_arguments, patterns=True)
    except ToolcellError:
        return _adapted(schema, notes, of_arguments, patterns=False)


def _adapted(schema: Any, notes: list[str], of_arguments: bool, *, patterns: bool) -> Json:
    adapter = _Adapter(schema, patterns)
    adapted = adapter.adapt(schema)
    adapted = adapted if isinstance(adapted, dict) else {}
    if of_arguments:
        adapted = _as_parameters(adapted)
    check_schema(adapted)
    if adapter.left_out:
        names = ", ".join(sorted(adapter.left_out))[:200]
        notes.append(f"Some of its schema is left for the server to check: {names}.")
    return adapted


class _Adapter:
    def __init__(self, root: Any, patterns: bool) -> None:
        self._root, self._patterns = root, patterns
        self.left_out: set[str] = set()

    def adapt(self, part: Any) -> Json | bool:
        if not isinstance(part, dict):
            return part if isinstance(part, bool) else {}
        adapted: Json = {}
        for keyword, value in _modern(part).items():
            if not self._keeps(keyword, value):
                if value is not None and keyword not in _WITHOUT_EFFECT:
                    self.left_out.add(keyword)
            elif keyword in BY_NAME:
                adapted[keyword] = {name: self.adapt(each) for name, each in value.items()}
            elif keyword in _LISTS:
                adapted[keyword] = list(map(self.adapt, value))
            else:
                adapted[keyword] = self.adapt(value) if keyword in WITH_SUBSCHEMAS else value
        if "patternProperties" in part and "patternProperties" not in adapted:
            adapted.pop("additionalProperties", None)  # or it would refuse what they allowed
        if "oneOf" in adapted and self.left_out:  # looser branches may now overlap
            adapted["anyOf"] = adapted.pop("oneOf")
        return adapted

    def _keeps(self, keyword: str, value: Any) -> bool:
        if keyword in UNSUPPORTED:
            return False
        if keyword in BY_NAME:
            return isinstance(value, dict) and (self._patterns or keyword != "patternProperties")
        if keyword in _LISTS:
            return isinstance(value, list) and bool(value)
        if keyword in WITH_SUBSCHEMAS:
            return isinstance(value, dict | bool)
        if keyword == "$ref":
            return _resolve(self._root, value) is not None
        if keyword == "pattern":
            return self._patterns and isinstance(value, str) and not _BACKTRACKS.search(value)
        return META.is_valid({keyword: value})


def _modern(part: Json) -> Json:
    """Rewrite what drafts 3 to 7 and OpenAPI 3.0 spell differently."""
    part = dict(part)
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", None)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive):
            part[exclusive] = part.pop(bound, None)
    nullable = part.pop("nullable", None) is True
    if kinds := part.get("type"):
        listed = [*(kinds if isinstance(kinds, list) else [kinds]), *["null"] * nullable]
        names = list(dict.fromkeys(_TYPES.get(name := str(e).lower(), name) for e in listed))
        part["type"] = names if len(names) > 1 else names[0]
    required = part.pop("required", None)
    required = list(required) if isinstance(required, list) else []
    if isinstance(properties := part.get("properties"), dict):
        described = {name: each for name, each in properties.items() if isinstance(each, dict)}
        required += [name for name, each in described.items() if each.get("required") is True]
    if required := [name for name in required if isinstance(name, str)]:
        part["required"] = list(dict.fromkeys(required))
    return part


def _resolve(root: Any, reference: Any) -> Json | None:
    """What a `$ref` points at, if that is in the same document."""
    if not isinstance(reference, str) or not re.match("#(/|$)", reference):
        return None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): each for index, each in enumerate(root)}
        step = step.replace("~1", "/").replace("~0", "~")
        root = root.get(step) if isinstance(root, dict) else None
    return root if isinstance(root, dict) else None


def _as_parameters(schema: Json) -> Json:
    """One flat, closed object. An argument that it did not name would pass an approver unseen."""
    forms: dict[str, list[Any]] = {}
    required: list[str] = []
    pending, seen = [(schema, True)], {id(schema)}
    for part, always in pending:
        for name, each in part.get("properties", {}).items():
            if each is not False and each not in forms.setdefault(name, []):
                forms[name].append({} if each is True else each)
        required += part.get("required", []) if always else []
        inner = [(each, always) for each in part.get("allOf", [])]
        inner += [(each, False) for each in (*part.get("anyOf", []), *part.get("oneOf", []))]
        inner += [(part.get("then"), False), (part.get("else"), False)]
        for each, applies in (*inner, (_resolve(schema, part.get("$ref")), always)):
            if isinstance(each, dict) and id(each) not in seen:
                seen.add(id(each))
                pending.append((each, applies))
    properties: Json = {name: {} for name in required if name not in forms}
    properties |= {name: e[0] if len(e) == 1 else {"anyOf": e} for name, e in forms.items()}
    gone = (*ON_THE_VALUE, "$ref", "patternProperties", "required")
    flat = {keyword: value for keyword, value in schema.items() if keyword not in gone}
    flat |= {"type": "object", "properties": properties, "additionalProperties": False}
    return flat | ({"required": list(dict.fromkeys(required))} if required else {})
