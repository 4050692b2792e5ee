"""A form made from a JSON Schema, and the values that a filled one stands for."""

from dataclasses import dataclass
from typing import Any, Final, Literal

from toolcell.console.request import PageRequest
from toolcell.console.text import as_editable

_MOST_CHOICES: Final = 200


@dataclass(frozen=True, slots=True)
class Field:
    key: str  # in the form; the name itself could hold anything
    name: str
    control: Literal["text", "number", "choice", "json"]
    type: str
    required: bool
    description: str
    # Only ever a hint. Filled in, it would pass from the tool's author as the admin's own word.
    default: str
    choices: list[str]  # as JSON


def fields_of(schema: dict[str, Any]) -> list[Field]:
    required = schema.get("required", ())
    return [
        _field(f"field-{name.encode().hex()}", name, _plain(each, schema), name in required)
        for name, each in schema.get("properties", {}).items()
    ]


def values_of(fields: list[Field], visit: PageRequest) -> dict[str, Any]:
    """A field that was left empty is left out, unless it is text that must be given."""
    values = {}
    for field in fields:
        typed = visit.form.get(field.key, "")
        if field.control == "text":
            if typed or field.required:
                values[field.name] = typed
        elif typed.strip():
            values[field.name] = visit.json_field(field.key, f"`{field.name}`")
    return values


def type_of(schema: Any) -> str:
    """A few words for a schema, such as `list of string`."""
    if not isinstance(schema, dict):
        return "any"
    if isinstance(reference := schema.get("$ref"), str):
        return reference.rpartition("/")[2]
    if isinstance(options := schema.get("anyOf"), list):
        return " or ".join(type_of(each) for each in options[:5])
    kind = schema.get("type", "choice" if "enum" in schema else "any")
    if kind == "array":
        return f"list of {type_of(schema.get('items'))}"
    return " or ".join(map(str, kind)) if isinstance(kind, list) else str(kind)


def _field(key: str, name: str, schema: dict[str, Any], required: bool) -> Field:
    kind = schema.get("type")
    listed = [True, False] if kind == "boolean" else schema.get("enum")
    fits = isinstance(listed, list) and len(listed) <= _MOST_CHOICES
    choices = [as_editable(each) for each in listed] if listed and fits else []
    control: Literal["text", "number", "choice", "json"] = "json"
    if choices:
        control = "choice"
    elif kind == "string":
        control = "text"
    elif kind in ("integer", "number"):
        control = "number"
    default = as_editable(schema["default"]) if "default" in schema else ""
    description = str(schema.get("description", ""))
    return Field(key, name, control, type_of(schema), required, description, default, choices)


def _plain(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Looks through `X | None`, and through a reference to an enum."""
    if not isinstance(schema, dict):
        return {}
    options = schema.get("anyOf")
    if isinstance(options, list) and len(options) == 2 and options[1] == {"type": "null"}:
        schema = schema | options[0] if isinstance(options[0], dict) else schema
        schema = {key: value for key, value in schema.items() if key != "anyOf"}
    defined = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
    plain: dict[str, Any] = defined | schema if isinstance(defined, dict) else schema
    return plain
