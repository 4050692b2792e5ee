"""The transaction that turns a draft into a version."""

from sqlalchemy import Connection

from toolcell.audit.writer import Transaction
from toolcell.caller import Caller
from toolcell.provenance import graph, labels
from toolcell.provenance.files import add_file, stored_files
from toolcell.store import blobs
from toolcell.store.database import invalidate
from toolcell.submit.authorship import remember_author
from toolcell.submit.draft import Draft
from toolcell.tools import storing
from toolcell.tools.catalog import check_no_weaker, check_tool_quota, version_by_id
from toolcell.tools.version import Version, slot_settings


def register(transaction: Transaction, caller: Caller, draft: Draft) -> tuple[Version, bool]:
    """Make the draft the tool's current version. Also says whether that changed anything."""
    connection, digest = transaction.connection, draft.digest
    # Its helpers may also serve trusted tools, and no agent may replace it.
    authored_by = "human" if draft.jailed_because else draft.authored_by
    tool = storing.claim_name(connection, caller, draft.name, draft.package)
    if tool.version_id:
        check_no_weaker(connection, caller, tool, draft.contract)

    if (version_id := _same_version(connection, tool.id, draft)) is None:
        draft.entry.kept_beside = sum(len(file.content) for file in draft.files)
        transaction.quotas.check_disk(draft.entry.kept_beside)
        version_id = _add_version(connection, caller, tool.id, draft)
    changed = version_id != tool.version_id or tool.retired
    if changed:
        owner = caller.actor if authored_by == "human" else tool.owner
        storing.set_current(connection, tool.id, version_id, owner, draft.package)
    if tool.retired or not tool.version_id:
        check_tool_quota(transaction, caller)
    # A new name is in nobody's cache, though its slots may be, on a session's tool of that name.
    if tool.version_id or slot_settings(connection, caller.workspace, draft.name):
        invalidate(connection)
    remember_author(connection, draft, authored_by)

    entry = draft.entry
    entry.version_id, entry.labels = version_id, labels.to_text(draft.files[0].labels)
    entry.detail |= {"digest": digest, "files": {file.path: file.digest for file in draft.files}}
    transaction.add(entry)
    return version_by_id(connection, caller.workspace, version_id), changed


def _same_version(connection: Connection, tool_id: str, draft: Draft) -> str | None:
    """An earlier version with the same digest, authorship and labels, which the draft repeats."""
    for version_id in storing.ids_by_digest(connection, tool_id, draft.digest, draft.authored_by):
        stored = {file.path: file for file in stored_files(connection, "version_id", [version_id])}
        if all(stored[file.path].labels == file.labels for file in draft.files):
            unstored = {file.id for file in draft.files}
            for file in draft.files:
                graph.connect(connection, stored[file.path].id, set(file.parents) - unstored)
            return version_id
    return None


def _add_version(connection: Connection, caller: Caller, tool_id: str, draft: Draft) -> str:
    version_id = storing.add_version(connection, tool_id, draft.as_version(), draft.digest)
    for each in draft.files:
        blob = blobs.put(connection, each.content)
        add_file(connection, each.as_file(caller, version_id, blob.id), each.parents)
    graph.connect(connection, version_id, [draft.files[0].id])
    return version_id
