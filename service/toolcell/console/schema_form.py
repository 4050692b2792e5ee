"""A form made from a JSON Schema, and the values that a filled one stands for."""

from dataclasses import dataclass
from typing import Any, Final, Literal

from toolcell.console.request import PageRequest
from toolcell.console.text import as_editable
from toolcell.schema.explain import annotation
from toolcell.schema.tree import Subschema, alternatives, parameters_of

_MOST_CHOICES: Final = 200
_MOST_MEMBERS: Final = 30  # a larger or deeper object is typed as JSON

Control = Literal["text", "number", "choice", "lines", "json"]


@dataclass(frozen=True, slots=True)
class FormField:
    key: str  # in the form; the name itself could hold anything
    name: str
    control: Control
    type: str
    required: bool
    description: str
    # Only ever a hint. Filled in, it would pass from the tool's author as the admin's own word.
    default: str
    choices: list[str]  # as JSON
    members: list["FormField"]  # of an object


def fields_of(schema: dict[str, Any]) -> list[FormField]:
    required = schema.get("required", ())
    return [
        _field(f"field-{name.encode().hex()}", name, part, name in required)
        for name, part in parameters_of(schema).items()
    ]


def values_of(fields: list[FormField], request: PageRequest) -> dict[str, Any]:
    """A field that was left empty is left out, unless it is text that must be given."""
    values: dict[str, Any] = {}
    for field in fields:
        typed = request.form.get(field.key, "")
        if field.members:
            if field.required or any(request.field(each.key) for each in field.members):
                values[field.name] = values_of(field.members, request)
        elif field.control == "text":
            if typed or field.required:
                values[field.name] = typed
        elif field.control == "lines" and typed.strip() and not typed.lstrip().startswith("["):
            values[field.name] = request.lines(field.key)
        elif typed.strip():
            values[field.name] = request.json_field(field.key, f"`{field.name}`")
    return values


def _field(
    key: str, name: str, part: Subschema, required: bool, *, nested: bool = False
) -> FormField:
    # `X | None` gets the control for X, since an empty field is left out.
    options = [each for each in alternatives(part) if each.keywords.get("type") != "null"]
    schema = (options[0].keywords if len(options) == 1 else {}) | part.keywords
    kind = schema.get("type")
    listed = [True, False] if kind == "boolean" else schema.get("enum")
    fits = isinstance(listed, list) and len(listed) <= _MOST_CHOICES
    choices = [as_editable(each) for each in listed] if listed and fits else []
    control: Control = "json"
    if choices:
        control = "choice"
    elif kind == "string":
        control = "text"
    elif kind in ("integer", "number"):
        control = "number"
    elif kind == "array" and isinstance(items := schema.get("items"), dict):
        control = "lines" if items.get("type") == "string" else "json"
    default = as_editable(schema["default"]) if schema.get("default") is not None else ""
    description = str(schema.get("description", ""))
    members = []
    if kind == "object" and len(options) == 1 and not nested:
        parts, needed = options[0].children("properties"), schema.get("required", ())
        if len(parts) <= _MOST_MEMBERS:
            members = [
                _field(f"{key}-{each.encode().hex()}", each, inner, each in needed, nested=True)
                for each, inner in parts.items()
            ]
    shown = annotation(part) if required else annotation(part).removesuffix(" | None")
    return FormField(key, name, control, shown, required, description, default, choices, members)
