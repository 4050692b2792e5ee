"""What submitted files bring with them from the past: their first author, and their taint."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, select

from toolcell import jsontext
from toolcell.audit.writer import RowBeside
from toolcell.caller import Caller
from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.provenance.files import current_files, newest_at_paths, newest_copies
from toolcell.provenance.values import labels_of
from toolcell.store.database import upsert
from toolcell.store.tables import first_authors
from toolcell.submit.draft import Draft
from toolcell.submit.draft_files import DraftFile
from toolcell.tools.version import version_ids_of

# Python can load code from these too, so their first author matters as much as a source's.
_LOADABLE = (".py", ".so", ".pth", ".zip")


def inherit(connection: Connection, draft: Draft, tool: Row[Any] | None) -> None:
    """Link each of its files to what it came from, and join their labels to its own."""
    for source_id in draft.submission.derived_from:
        source_labels = labels_of(connection, draft.caller, source_id)
        for file in draft.files:
            file.derive_from(source_id, source_labels)
    if untrusted_author(draft):
        if tool:
            _inherit_through_edits(connection, draft.files, tool)
        _inherit_through_copies(connection, draft)


def untrusted_author(draft: Draft) -> Authorship | None:
    """The credential's word, lowered by the request. None where both say that a human wrote it."""
    if (stated := draft.submission.authored_by) in ("agent", "unknown"):
        return stated
    return None if "submit trusted tools" in draft.caller.rights else "agent"


def authorship(connection: Connection, draft: Draft) -> Authorship:
    """A human's only if the code is also untainted, and no agent sent it first."""
    if untrusted := untrusted_author(draft):
        if draft.submission.authored_by == "human":
            message = "Authorship comes from the token; it cannot be raised."
            raise ToolcellError("forbidden", message)
        return untrusted
    earlier = select(first_authors.c.authored_by).where(
        first_authors.c.workspace == draft.caller.workspace,
        first_authors.c.digest.in_(_code_digests(draft.files)),
        first_authors.c.authored_by != "human",
    )
    first: Authorship | None = connection.scalar(earlier)
    tainted = any(file.labels for file in draft.files if file.path.endswith(_LOADABLE))
    return first or ("unknown" if tainted else "human")


def remember_author(connection: Connection, draft: Draft, authored_by: Authorship) -> None:
    for digest in _code_digests(draft.files):
        row = {"workspace": draft.caller.workspace, "digest": digest, "authored_by": authored_by}
        upsert(connection, first_authors, row)


def agent_wrote(caller: Caller, sources: Collection[bytes]) -> list[RowBeside]:
    """The rows that remember one-off code as an agent's. None if a person sent it."""
    if "submit trusted tools" in caller.rights:
        return []
    row = {"workspace": caller.workspace, "authored_by": "agent"}
    return [(first_authors, row | {"digest": jsontext.digest(each)}) for each in sorted(sources)]


def _code_digests(files: list[DraftFile]) -> list[str]:
    return sorted({f.digest for f in files if f.path.endswith(_LOADABLE) and f.content.strip()})


def _inherit_through_edits(connection: Connection, files: list[DraftFile], tool: Row[Any]) -> None:
    paths = {new.path for new in files}
    # From any version, or a rollback or a version without the file would wash it.
    newest = newest_at_paths(connection, version_ids_of(tool.id), paths)
    earlier = newest + current_files(connection, "version_id", [tool.version_id])
    earlier = list({file.id: file for file in earlier}.values())
    current = {file.path for file in earlier if file.version_id == tool.version_id}
    for new in files:
        # A new path may be an edited file under another name, so it inherits from all that went.
        may_be_renamed = new.path not in current
        for file in earlier:
            if file.path == new.path or (may_be_renamed and file.path not in paths):
                new.derive_from(file.id, file.labels)


def _inherit_through_copies(connection: Connection, draft: Draft) -> None:
    for file in (each for each in draft.files if each.content.strip()):
        # Copies form a chain, so the newest stands for the rest; uploads and outputs are not in it.
        for copy in newest_copies(connection, draft.caller, file.digest):
            file.derive_from(copy.id, copy.labels)
