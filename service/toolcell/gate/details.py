"""What an approver needs besides an approval's row: its steps, its files, and the tool now."""

import re
from typing import Any, Final

from sqlalchemy import Connection, Row

from toolcell.enums import ApprovalState
from toolcell.gate import fluid_targets, steps
from toolcell.provenance import graph
from toolcell.provenance.files import File, current_files, file_with_digest
from toolcell.tools.catalog import version_by_id
from toolcell.tools.version import RUN, Version

_DIGEST: Final = re.compile(r"sha256:[0-9a-f]{64}")


def files_of(connection: Connection, approval: Row[Any], argument: dict[str, Any]) -> list[File]:
    origins = [each["origin"] for each in argument.get("members") or [argument]]
    ids = [origin for origin in origins if origin.startswith("file_")]
    by_id = {file.id: file for file in current_files(connection, "id", ids)} if ids else {}
    # An inner call names its files by digest, since they get new ids when it resumes.
    digests = _DIGEST.findall(origins[0]) if origins[0].startswith("the code of ") else []
    asker = approval.workspace, approval.actor
    found = [*map(by_id.get, ids), *(file_with_digest(connection, *asker, d) for d in digests)]
    return [file for file in found if file]


def plan_of(connection: Connection, approval: Row[Any], state: ApprovalState) -> dict[str, Any]:
    """The fields of its view that say what it permits."""
    marks = graph.Marks(connection, approval.workspace)
    shown = [steps.as_shown(each, state) for each in steps.of_approval(connection, approval)]
    own = _arguments_now(connection, approval, approval.arguments, marks)
    code = _code(connection, approval) if any(e["arguments"] is not None for e in shown) else None
    for step in shown:
        given = _arguments_now(connection, approval, step["arguments"], marks)
        step["arguments"] = own if step["tool"] and not step["outgoing"] else given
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


def _arguments_now(
    connection: Connection,
    approval: Row[Any],
    arguments: list[dict[str, Any]] | None,
    marks: graph.Marks,
) -> list[dict[str, Any]] | None:
    """With their files, and with `fluid` on whatever has been marked since."""
    for argument in arguments or ():
        argument["files"] = [file.view() for file in files_of(connection, approval, argument)]
        for each in (argument, *(argument.get("members") or ())):
            if each["origin"].startswith(("val_", "file_")):
                each["labels"] = marks.shown(each["origin"], each["labels"])
                argument["labels"] = sorted({*argument["labels"], *each["labels"]})
    return arguments


def warnings_about(version: Version) -> list[str]:
    if version.quarantine_reason is not None:
        return ["The tool is now quarantined. The call cannot run until an admin releases it."]
    if version.retired:
        return ["The tool is now retired, so the call cannot run."]
    if not version.current:
        return ["The tool's code has been replaced. The call will have to ask for a new approval."]
    return []
