"""What an approver needs besides the stored action: its files, and the tool as it is now."""

import re
from typing import Any, Final

from sqlalchemy import Connection, Row

from toolcell.provenance import graph
from toolcell.provenance.files import File, current_files, file_with_digest
from toolcell.tools.version import Version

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


def arguments_now(
    connection: Connection, approval: Row[Any], arguments: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """With their files, and with `fluid` on whatever has been marked since."""
    marks = graph.Marks(connection, approval.workspace)
    for argument in arguments:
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
