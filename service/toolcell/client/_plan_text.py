"""An approval as plain text, with nothing cut short and nothing that can pose as another line."""

import json
from collections.abc import Iterator
from typing import Any

from ._models import Approval, ApprovalArgument, Step


def describe(approval: Approval) -> str:
    """Every step exactly, for the person who answers. It is text: escape it in a page."""
    if not approval.steps:
        raise ValueError("This approval has no steps. Fetch it with `approval(id)`.")
    return "\n".join(map(_visible, _lines(approval)))


def _lines(approval: Approval) -> Iterator[str]:
    count = len(approval.steps)
    yield f"{approval.tool} asks to make {count} {'write' if count == 1 else 'writes'}."
    yield from approval.warnings
    if approval.sent_before:
        yield f"Already sent, under earlier approvals: {len(approval.sent_before)}."
    if approval.stopped_by:
        yield "The code stopped before its end, and may ask for more."
    yield from map(_fluid_target_line, approval.fluid_targets)
    for step in approval.steps:
        yield from _step_lines(step, approval)


def _fluid_target_line(target: dict[str, Any]) -> str:
    steps = ", ".join(map(str, target["steps"]))
    line = f"Fluid target in step {steps}: {target['slot']} = {_json(target['value'])}."
    seen = target.get("first_seen")
    return f"{line} No trusted party gave it." + (f" First seen: {_json(seen)}" if seen else "")


def _step_lines(step: Step, approval: Approval) -> Iterator[str]:
    request = step.outgoing or {}
    heading = f"{step.number}. " + "DESTRUCTIVE: " * (step.mode == "destructive")
    if "url" in request:
        yield f"{heading}{request['method']} {request['url']}"
        yield f"   headers: {_json(request['headers'])}"
        yield from (f"   {k}: {request[k]}" for k in ("body", "body_base64") if request.get(k))
    else:
        yield f"{heading}{step.tool or approval.tool}"
        arguments = approval.arguments if step.arguments is None else step.arguments
        yield from map(_argument_line, arguments or ())


def _argument_line(argument: ApprovalArgument) -> str:
    line = f"   {argument.name} = {_json(argument.value)}"
    return line + "".join(f" [file {_json(f.path)}, {f.size} bytes]" for f in argument.files)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _visible(line: str) -> str:
    """Spell out line breaks, and control, bidirectional and invisible characters."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
