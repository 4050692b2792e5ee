"""What an approver needs besides an approval's row: its steps, its files, and warnings."""

from typing import Any

from sqlalchemy import Connection, Row

from toolcell.enums import ApprovalState
from toolcell.gate import duplicates, fluid_targets, steps
from toolcell.gate.details.sent_files import files_of, unstored_files
from toolcell.provenance import graph, run_helpers
from toolcell.provenance.files import File
from toolcell.tools.catalog import version_by_id
from toolcell.tools.version import RUN, Version


def plan_of(connection: Connection, approval: Row[Any], state: ApprovalState) -> dict[str, Any]:
    """The fields of its view that say what it permits."""
    marks = graph.Marks(connection, approval.workspace)
    shown = [steps.as_shown(each, state) for each in steps.of_approval(connection, approval)]
    own = approval.arguments
    lists = [own, *(step["arguments"] for step in shown)]
    given = [argument for each in lists for argument in each or ()]
    for argument, files in zip(given, files_of(connection, approval, given), strict=True):
        argument["files"] = [file.view() for file in files]
        argument["unstored_files"] = unstored_files(argument)
        argument["is_preview"] = bool(argument.get("datasets"))
        _add_marks(argument, marks)
    code = _code(connection, approval) if any(e["arguments"] is not None for e in shown) else None
    for step in shown:
        if step["tool"] and not step["outgoing"]:
            step["arguments"] = own
    earlier = [
        e for e in steps.sent(connection, approval.plan_id) if e["approval_id"] < approval.id
    ]
    view: dict[str, Any] = {"steps": shown, "sent_before": earlier, "code": code, "arguments": own}
    fluid = steps.fluid_targets(connection, approval.id)
    view["fluid_targets"] = fluid_targets.for_approver(connection, approval, fluid)
    if len(shown) == 1 and (outgoing := shown[0]["outgoing"]):
        view["outgoing"] = outgoing if code is None else outgoing | {"code": code}
        view["arguments"] = own if code is None else shown[0]["arguments"]
    return view


def _code(connection: Connection, approval: Row[Any]) -> str:
    if approval.outgoing:
        return str(approval.outgoing["code"])
    if approval.tool == RUN:
        return next(str(each["value"]) for each in approval.arguments if each["name"] == "code")
    return version_by_id(connection, approval.workspace, approval.version_id).source.decode()


def _add_marks(argument: dict[str, Any], marks: graph.Marks) -> None:
    """Put `fluid` on whatever has been marked since."""
    for each in (argument, *(argument.get("members") or ())):
        if each["origin"].startswith(("val_", "file_")):
            each["labels"] = marks.shown(each["origin"], each["labels"])
            argument["labels"] = sorted({*argument["labels"], *each["labels"]})


def helpers_of(connection: Connection, approval: Row[Any]) -> list[File]:
    call_id = approval.planned_by if approval.tool == RUN else None
    return run_helpers.helpers_of(connection, call_id) if call_id else []


def warnings_about_inputs(connection: Connection, approval: Row[Any]) -> list[str]:
    marks = graph.Marks(connection, approval.workspace)
    if marks.made_at and approval.planned_by and marks.behind(approval.planned_by):
        # Without the id or the reason, which an approver may not read.
        return ["An admin has marked as untrusted a value or file that this call drew on."]
    return []


def warnings_about_steps(connection: Connection, approval: Row[Any]) -> list[str]:
    repeated = duplicates.sent_by_other_calls(connection, approval)
    return [duplicates.describe(repeated)] if repeated else []


def warnings_about(version: Version) -> list[str]:
    if version.quarantine_reason is not None:
        return ["The tool is now quarantined. The call cannot run until an admin releases it."]
    if version.retired:
        return ["The tool is now retired, so the call cannot run."]
    if not version.current:
        return ["The tool's code has been replaced. The call will have to ask for a new approval."]
    return []
