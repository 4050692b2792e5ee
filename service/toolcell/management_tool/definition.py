"""What a model is told about the management tool. Every word costs context on every turn."""

from typing import Any, Final

from toolcell.discovery.definitions import MANAGEMENT_TOOL, Definition
from toolcell.management_tool.actions import ACTIONS
from toolcell.models import outline

_OPENING: Final = "Run jailed Python; find and write tools. Few are listed, so search first."


def management_definition(*, objects_as_text: bool = False) -> Definition:
    """`objects_as_text` is for strict function calling, which has no object with free keys."""
    lines = [f"{_OPENING} Actions:"]
    properties: dict[str, Any] = {"action": {"type": "string", "enum": list(ACTIONS)}}
    for action, model in ACTIONS.items():
        names = model.listed_fields()
        needed = max(1, sum(model.model_fields[name].is_required() for name in names))
        shown = names if len(names) <= 2 else [*names[:needed], "..."]
        lines.append(f"- {action}({', '.join(shown)}): {' '.join(str(model.__doc__).split())}")
        for name in names:
            field = model.model_fields[name]
            schema, note = outline(field.annotation), (field.description or "").partition("\n")[0]
            if objects_as_text and schema["type"] == "object":
                schema, note = {"type": "string"}, f"{note} As JSON text."
            # Actions may share a field, and the last to describe it speaks for all.
            schema = properties.setdefault(name, schema)
            if note:
                schema["description"] = note
    return Definition(
        name=MANAGEMENT_TOOL,
        title="Run code and tools",
        description="\n".join(lines),
        mode="destructive",  # the most that a tool reached through it can do
        input_schema={"type": "object", "properties": properties, "required": ["action"]},
        output_schema={"type": "object", "properties": {"ok": {"type": "boolean"}}},
        open_world=True,
    )
