"""What a model is told about the management tool. Every word costs context on every turn."""

from typing import Any, Final

from toolcell.discovery.definitions import MANAGEMENT_TOOL, Definition
from toolcell.tools.contract import MODES

# The fields that each action takes; it needs the first.
FIELDS: Final = {
    "search": ("query",),
    "describe": ("name",),
    "submit": (
        *("name", "source", "files", "mode", "static_params", "timeout_ms", "connections"),
        *("derived_from", "manifest"),
    ),
    "call": ("name", "arguments", "refs", "only_reference", "dry_run"),
    "resume": ("id", "wait"),
    "read": ("id", "offset"),
    "upload": ("name", "content"),
    "retire": ("name",),
}
OBJECT_FIELDS: Final = ("arguments", "refs", "manifest")
LONGEST_WAIT: Final = 50  # seconds; many clients give up at 60

_DESCRIPTION: Final = """\
Find, write and run Python tools. Only a few are listed, so search before you write one. Actions:
- search(query): matching tools and skills, best first.
- describe(name): a tool's input and output schemas.
- submit(name, source, ...): make a tool, or replace one of yours. `source` is plain Python that \
defines a function called `name`, with type hints and a docstring. Each call runs in a fresh jail \
with no network and no other programs; files that it writes are returned.
- call(name, arguments, refs): run any tool, listed or not.
- resume(id, wait): continue a call that gave approval_required, by its approval_id. A person \
approves it; you cannot.
- read(id, offset): a value_id, a file's id, a call_id (logs and trace) or a skill's id.
- upload(name, content): keep text as a file, to pass in `refs`.
- retire(name): remove one of your tools."""

_TEXT: Final = {"type": "string"}
_TEXTS: Final = {"type": "array", "items": _TEXT}
_FILE: Final = {
    "type": "object",
    "properties": {"path": _TEXT, "content": _TEXT},
    "required": ["path", "content"],
}
_PARAMETERS: Final[dict[str, tuple[dict[str, Any], str]]] = {
    "action": ({"type": "string", "enum": list(FIELDS)}, ""),
    "query": (_TEXT, ""),
    "name": (_TEXT, "A tool's name in snake_case, or a file's name."),
    "arguments": ({"type": "object"}, "The tool's arguments."),
    "refs": ({"type": "object"}, "Parameter name to value_id or file id, in place of a copy."),
    "only_reference": ({"type": "boolean"}, "Return the value_id without the result."),
    "dry_run": ({"type": "boolean"}, "Check the call and run nothing."),
    "source": (_TEXT, ""),
    "files": ({"type": "array", "items": _FILE}, "Helpers (_name.py) and data beside the source."),
    "mode": ({"type": "string", "enum": list(MODES)}, "All but read_only need approval."),
    "static_params": (_TEXTS, "Parameters that say where an effect lands; you cannot fill them."),
    "timeout_ms": ({"type": "integer"}, ""),
    "connections": (
        _TEXTS,
        "APIs that it calls with requests or httpx, once an admin grants them.",
    ),
    "derived_from": (_TEXTS, "Ids of the values and files that the source is based on."),
    "manifest": ({"type": "object"}, ""),
    "id": (_TEXT, ""),
    "wait": ({"type": "number"}, f"Seconds to wait for the approval, up to {LONGEST_WAIT}."),
    "offset": ({"type": "integer"}, "The next_offset of the last read."),
    "content": (_TEXT, ""),
}


def management_definition(*, objects_as_text: bool = False) -> Definition:
    """`objects_as_text` is for strict function calling, which has no object with free keys."""
    properties = {}
    for name, (schema, description) in _PARAMETERS.items():
        if objects_as_text and name in OBJECT_FIELDS:
            schema, description = _TEXT, f"{description} A JSON object, as text.".lstrip()
        properties[name] = schema | ({"description": description} if description else {})
    return Definition(
        name=MANAGEMENT_TOOL,
        title="Find, write and run tools",
        description=_DESCRIPTION,
        mode="destructive",  # the most that a tool reached through it can do
        input_schema={"type": "object", "properties": properties, "required": ["action"]},
        output_schema={"type": "object", "properties": {"ok": {"type": "boolean"}}},
        open_world=True,
    )
