"""JSON Schema, narrowed to the part that each reader accepts.

A constraint that a reader lacks moves into the description, and the call still enforces it.
"""

import json
import re
from collections.abc import Callable, Collection
from typing import Any, Final

from toolcell.schema.tree import BY_NAME, WITH_SUBSCHEMAS, Schema, alternatives

Node = dict[str, Any]  # a schema or subschema, as JSON

_SHARED: Final = frozenset(
    {"type", "description", "enum", "anyOf", "$ref", "$defs", "format", "minimum", "maximum"}
    | {"properties", "required", "additionalProperties", "items", "minItems", "maxItems"}
)
_GEMINI: Final = _SHARED | {"prefixItems"}
_OPENAI: Final = _SHARED | {"pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"}
_OPENAI_FORMATS: Final = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_SAYS_NOTHING: Final = frozenset({"title", "discriminator", "$schema", "$id", "$comment"})
_LONGEST_NOTE: Final = 2000  # notes nest, and each level doubles the escapes of the one within
_DEFS: Final = "#/$defs/"
_STABLE_REFERENCE = re.compile(r"#(/\$defs/[\w.-]+)?", re.ASCII)  # any other target may be dropped


class NotStrict(Exception):
    """Says why OpenAI's strict mode cannot express a schema."""


def rewrite(schema: Any, change: Callable[[Node], Node]) -> Node:
    """A copy with `change` applied to every subschema, innermost first."""
    if isinstance(schema, bool):
        return change({} if schema else {"not": {}})
    copy = dict(schema)
    for keyword in schema.keys() & WITH_SUBSCHEMAS:
        value = schema[keyword]
        if keyword in BY_NAME:
            copy[keyword] = {name: rewrite(each, change) for name, each in value.items()}
        elif isinstance(value, list):
            copy[keyword] = [rewrite(each, change) for each in value]
        elif isinstance(value, dict):
            copy[keyword] = rewrite(value, change)
    return change(copy)


def plain(schema: Node) -> Node:
    """An input schema that means the same, in a form that every client and provider takes."""
    return rewrite(_bare(schema), _with_items)


def _bare(schema: Node) -> Node:
    """With no extension, and no combination at its root."""
    bare = rewrite(schema, lambda node: {k: v for k, v in node.items() if not k.startswith("x-")})
    root = _keep(bare, bare.keys() - {"anyOf", "oneOf", "allOf", "not", "enum"})
    return {"properties": {}} | root | {"type": "object"}


def nested(schema: Node, pointer: str) -> Node:
    """An output schema that can stand at `pointer` inside another, and that any client compiles."""

    def move(node: Node) -> Node:
        if _STABLE_REFERENCE.fullmatch(reference := node.pop("$ref", "")):
            node["$ref"] = pointer + reference.removeprefix("#")
        if node.get("enum") == []:
            del node["enum"]
        if "patternProperties" in node:
            node.pop("additionalProperties", None)
        if "prefixItems" in node:  # a draft 7 client would apply `items` to the prefix too
            node.pop("items", None)
        if "oneOf" in node:  # without their patterns, several branches may match
            node["anyOf"] = node.pop("oneOf")
        # Clients differ on patterns and formats, and would reject a result that the service passed.
        return _keep(_with_items(node), (_GEMINI | {"const", "allOf"}) - {"format"})

    return rewrite(schema, move)


def for_gemini(schema: Node) -> Node:
    def narrow(node: Node) -> Node:
        node = _common_form(node)
        nameable = all(type(member) in (str, int, float) for member in node.get("enum", ()))
        return _lone_reference(_keep(node, _GEMINI if nameable else _GEMINI - {"enum"}))

    return rewrite(_without_cycles(plain(schema)), narrow)


def for_openai_strict(schema: Node) -> Node:
    """Every property is required, and null stands for a parameter that is left out."""
    root: Node = _bare(schema) | {"additionalProperties": False}
    strict = rewrite(root, _strict)
    for name, parameter in strict["properties"].items():
        if name not in root.get("required", ()):
            strict["properties"][name] = _nullable(parameter)
    _check_openai_limits(strict)
    return strict


def _strict(node: Node) -> Node:
    node = _common_form(node)
    kinds = node.get("type", [])
    if not node.keys() & {"type", "anyOf", "$ref", "enum"} or "allOf" in node:
        raise NotStrict("it takes a value of no stated type")
    if not node.get("$ref", _DEFS).startswith(_DEFS):
        raise NotStrict("it has a reference outside $defs")
    if "\\" in json.dumps([*node.get("enum", ()), *node.get("properties", ())], ensure_ascii=False):
        raise NotStrict("a choice or a name has a quote, a backslash or a control character")
    if "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise NotStrict("it takes an object with free keys")
        properties = node.setdefault("properties", {})
        node |= {"required": list(properties), "additionalProperties": False}
    if "prefixItems" in node:  # only a list of its members' types can be said
        rest = [node["items"]] if isinstance(node.get("items"), dict) else []
        node["items"] = {"anyOf": node["prefixItems"] + rest}
    if "array" in kinds and not isinstance(node.get("items"), dict):
        raise NotStrict("it takes a list of no stated type")
    known_format = node.get("format") in _OPENAI_FORMATS
    return _lone_reference(_keep(node, _OPENAI if known_format else _OPENAI - {"format"}))


def _nullable(node: Node) -> Node:
    described = {"description": node.pop("description")} if "description" in node else {}
    branches = node["anyOf"] if node.keys() == {"anyOf"} else [node]
    null = [] if {"type": "null"} in branches else [{"type": "null"}]
    return {"anyOf": branches + null} | described


def _check_openai_limits(schema: Node) -> None:
    nodes = _nodes(schema)
    names = [name for node in nodes for name in node.get("properties", ())]
    enums = [list(map(str, node["enum"])) for node in nodes if "enum" in node]
    members = [member for enum in enums for member in enum]
    long_enums = [len("".join(enum)) for enum in enums if len(enum) > 250]
    characters = len("".join([*names, *members, *schema.get("$defs", ())]))
    for what, size, limit in (
        ("properties", len(names), 5000),
        ("enum values", len(members), 1000),
        ("characters in one enum", max(long_enums, default=0), 15_000),
        ("characters of names and values", characters, 120_000),
        ("levels of nesting", _depth(_without_cycles(schema)), 10),
    ):
        if size > limit:
            raise NotStrict(f"it has more than {limit} {what}")


def _depth(schema: Node) -> int:
    """How deep its objects and lists nest, counted as far as 11."""
    level = [Schema(schema).start()]
    for depth in range(11):
        level = [
            each for part in alternatives(*level) for each in part.under("properties", "items")
        ]
        if not level:
            return depth
    return 11


def _without_cycles(schema: Node) -> Node:
    """Each reference that closes a cycle becomes a description of what belongs there."""
    definitions = schema.get("$defs", {})
    kept: dict[str, Node] = {}

    def cut(node: Node, within: tuple[str, ...]) -> Node:
        name = node.get("$ref", "").removeprefix(_DEFS)
        if not name or name in kept:
            return node
        known = name in definitions and not set(name) & set("#/~%")  # else it points elsewhere
        if name in within or not known or len(within) > 20:
            kind = {"type": definitions.get(name, {}).get("type", "object")}
            return kind | {"description": f"A nested {name}, of the same shape."}
        kept[name] = rewrite(definitions[name], lambda inner: cut(inner, (*within, name)))
        return node

    body = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    return rewrite(body, lambda node: cut(node, ())) | ({"$defs": kept} if kept else {})


def _with_items(node: Node) -> Node:
    """VS Code and OpenAI refuse a whole listing over one array with no `items`, even a tuple."""
    if "array" not in node.get("type", ()) or isinstance(node.get("items"), dict):
        return node
    if node.get("items") is False:
        most = len(node.get("prefixItems", ()))
        node["maxItems"] = min(most, node.get("maxItems", most))
    return node | {"items": {}}


def _common_form(node: Node) -> Node:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    return node


def _lone_reference(node: Node) -> Node:
    """Neither OpenAI nor Gemini takes a keyword beside `$ref`."""
    if "$ref" not in node or len(node) == 1:
        return node
    described = {"description": node["description"]} if "description" in node else {}
    return {"anyOf": [{"$ref": node["$ref"]}]} | described


def _keep(node: Node, keywords: Collection[str]) -> Node:
    kept = {keyword: value for keyword, value in node.items() if keyword in keywords}
    notes = [
        f"{keyword}: {json.dumps(value, ensure_ascii=False)[:_LONGEST_NOTE]}"
        for keyword, value in node.items()
        if keyword not in kept and keyword not in _SAYS_NOTHING and value is not None
    ]
    if notes:
        kept["description"] = f"{kept.get('description', '')} ({', '.join(notes)})".lstrip()
    return kept


def _nodes(schema: Node) -> list[Node]:
    found: list[Node] = []

    def note(node: Node) -> Node:
        found.append(node)
        return node

    rewrite(schema, note)
    return found
