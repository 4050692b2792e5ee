"""What submitted files bring with them from the past: their first author, and their taint."""

from typing import Any

from sqlalchemy import Connection, Row, select

from toolcell.caller import Caller
from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.provenance.files import current_files, newest_at_paths, newest_copies
from toolcell.provenance.values import labels_of
from toolcell.store.database import upsert
from toolcell.store.tables import first_authors
from toolcell.submit.draft_files import DraftFile
from toolcell.submit.request import Submission
from toolcell.tools.version import version_ids_of

# Python can load code from these too, so their first author matters as much as a source's.
_LOADABLE = (".py", ".so", ".pth", ".zip")


def inherit(
    connection: Connection,
    caller: Caller,
    submission: Submission,
    drafts: list[DraftFile],
    tool: Row[Any] | None,
) -> None:
    """Link each draft to what it came from, and join their labels to its own."""
    for source_id in submission.derived_from:
        source_labels = labels_of(connection, caller, source_id)
        for draft in drafts:
            draft.derive_from(source_id, source_labels)
    if untrusted_author(caller, submission):
        if tool:
            _inherit_through_edits(connection, drafts, tool)
        _inherit_through_copies(connection, caller, drafts)


def untrusted_author(caller: Caller, submission: Submission) -> Authorship | None:
    """The credential's word, lowered by the request. None where both say that a human wrote it."""
    if submission.authored_by in ("agent", "unknown"):
        return submission.authored_by
    return None if "submit trusted tools" in caller.rights else "agent"


def authorship(
    connection: Connection, caller: Caller, submission: Submission, drafts: list[DraftFile]
) -> Authorship:
    """A human's only if the code is also untainted, and no agent sent it first."""
    if untrusted := untrusted_author(caller, submission):
        if submission.authored_by == "human":
            raise ToolcellError(
                "forbidden", "Authorship comes from the token; it cannot be raised."
            )
        return untrusted
    earlier = select(first_authors.c.authored_by).where(
        first_authors.c.workspace == caller.workspace,
        first_authors.c.digest.in_(_code_digests(drafts)),
        first_authors.c.authored_by != "human",
    )
    first: Authorship | None = connection.scalar(earlier)
    tainted = any(draft.labels for draft in drafts if draft.path.endswith(_LOADABLE))
    return first or ("unknown" if tainted else "human")


def remember_author(
    connection: Connection, workspace: str, drafts: list[DraftFile], authored_by: Authorship
) -> None:
    for digest in _code_digests(drafts):
        row = {"workspace": workspace, "digest": digest, "authored_by": authored_by}
        upsert(connection, first_authors, row)


def _code_digests(drafts: list[DraftFile]) -> list[str]:
    return sorted({d.digest for d in drafts if d.path.endswith(_LOADABLE) and d.content.strip()})


def _inherit_through_edits(connection: Connection, drafts: list[DraftFile], tool: Row[Any]) -> None:
    paths = {draft.path for draft in drafts}
    # From any version, or a rollback or a version without the file would wash it.
    newest = newest_at_paths(connection, version_ids_of(tool.id), paths)
    earlier = newest + current_files(connection, "version_id", [tool.version_id])
    earlier = list({file.id: file for file in earlier}.values())
    current = {file.path for file in earlier if file.version_id == tool.version_id}
    for draft in drafts:
        # A new path may be an edited file under another name, so it inherits from all that went.
        may_be_renamed = draft.path not in current
        for file in earlier:
            if file.path == draft.path or (may_be_renamed and file.path not in paths):
                draft.derive_from(file.id, file.labels)


def _inherit_through_copies(
    connection: Connection, caller: Caller, drafts: list[DraftFile]
) -> None:
    for draft in drafts:
        # Copies form a chain, so the newest stands for the rest; uploads and outputs are not in it.
        for copy in (
            newest_copies(connection, caller, draft.digest) if draft.content.strip() else ()
        ):
            draft.derive_from(copy.id, copy.labels)
