"""Dropping old arguments, results, logs and files, while the record stays verifiable."""

from typing import Any, Final

from sqlalchemy import ColumnElement, Connection, Text, delete, or_, select, type_coerce, update

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import ToolcellError
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.blobs import Blob
from toolcell.store.ids import DAY_MS, first_id_at, now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import approvals, entries, files, folder_files, install, tokens

_BATCH: Final = 500
_NO_WORKSPACE: Final = ""
_HAS_PAYLOAD: Final = or_(
    entries.c.report.is_not(None), entries.c.arguments.is_not(None), entries.c.result.is_not(None)
)


class Retention:
    def __init__(self, record: RecordWriter, keys: Keys, blobs: BlobWriter, days: int) -> None:
        self._record = record
        self._database = record.database
        self._keys = keys
        self._blobs = blobs
        self._days = days
        self._reached = {"call": "call", "rec": "rec", "val": "val"}  # by prefix of id
        self._spared: set[str] = set()  # entries that it has passed but an approval needed

    def run(self) -> None:
        if self._days:
            self.drop_before(now_ms() - self._days * DAY_MS)

    def drop_before(self, cutoff: int) -> None:
        spared = [each for each in self._spared if is_before(each, cutoff)]
        for start in range(0, len(spared), _BATCH):
            self._drop_payloads(spared[start : start + _BATCH], cutoff)
        for prefix in self._reached:
            while ids := self._next_payloads(prefix, cutoff):
                self._drop_payloads(ids, cutoff)
                self._reached[prefix] = ids[-1]
        self._drop_files(cutoff)
        ended = approvals.c.state.in_(("done", "denied", "expired"))
        # A reply is as old as the call that gave it, however long ago the approval was asked for.
        ran_long_ago = approvals.c.call_id.is_(None) | (
            approvals.c.call_id < first_id_at("call", cutoff)
        )
        held = dict.fromkeys(("request", "arguments", "outgoing", "reply"))
        with self._database.write() as connection:
            # The rows stay, so that an old key can never run a second time.
            old = ended & (approvals.c.created_at < cutoff) & approvals.c.request.is_not(None)
            connection.execute(update(approvals).where(old, ran_long_ago).values(held))
            over = tokens.c.opened_by.is_not(None) & (tokens.c.expires_at < cutoff)
            connection.execute(delete(tokens).where(over))

    def _next_payloads(self, prefix: str, cutoff: int) -> list[str]:
        old = (entries.c.id > self._reached[prefix]) & (entries.c.id < first_id_at(prefix, cutoff))
        query = select(entries.c.id).where(old, _HAS_PAYLOAD).order_by(entries.c.id).limit(_BATCH)
        with self._database.read() as connection:
            return list(connection.scalars(query))

    def _drop_payloads(self, ids: list[str], cutoff: int) -> None:
        with self._record.transaction(synced=False) as transaction:
            needed = needed_by_approvals(transaction.connection)
            # A call's entry holds its value, whose id differs only in the prefix.
            kept = {each for each in ids if f"val_{each.partition('_')[2]}" in needed}
            if dropped := set(ids) - kept:
                emptied = update(entries).values(report=None, arguments=None, result=None)
                transaction.connection.execute(emptied.where(entries.c.id.in_(dropped)))
                seal = _seal(self._keys, cutoff)
                detail = {"before": cutoff, "entries": len(dropped), "seal": seal}
                transaction.add(Entry("retention", _NO_WORKSPACE, "retention", detail))
        self._spared = self._spared - dropped | kept

    def _drop_files(self, cutoff: int) -> None:
        """Uploads and outputs. A tool's own files stay for as long as its versions do."""
        old = select(files.c.id).where(
            files.c.id < first_id_at("file", cutoff),
            files.c.version_id.is_(None),
            files.c.blob_id.is_not(None),
        )
        with self._database.read() as connection:
            ids = connection.scalars(old).all()
        for start in range(0, len(ids), _BATCH):
            with self._database.write() as connection:
                unneeded = set(ids[start : start + _BATCH]) - needed_by_approvals(connection).keys()
                for file_id in sorted(unneeded):
                    drop_contents(connection, self._blobs, file_id)
            self._blobs.sweep()


def drop_contents(connection: Connection, blobs: BlobWriter, file_id: str) -> bool:
    """Part an upload or output from its contents. False if it has none any more."""
    query = select(files).filter_by(id=file_id, version_id=None).with_for_update()
    row = connection.execute(query).one()
    if row.blob_id is not None:
        connection.execute(update(files).filter_by(id=file_id).values(blob_id=None))
        connection.execute(delete(folder_files).filter_by(file_id=file_id))
        held = 0 if row.kind == "run" else row.size  # a run's source counts as part of the record
        blobs.detach(connection, row.workspace, row.author, Blob(row.blob_id, row.digest, held))
    return row.blob_id is not None


def needed_by_approvals(connection: Connection, mentioning: str = '"refs":{"') -> dict[str, str]:
    """The values and files that open approvals refer to, each with one such approval's id.

    Until the transaction ends, no replica opens another approval that refers to any.
    """
    connection.execute(select(install.c.epoch).with_for_update())
    mentions: ColumnElement[bool] = type_coerce(approvals.c.request, Text).contains(mentioning)
    is_open = approvals.c.state.in_(("pending", "approved", "running"))
    needed: dict[str, str] = {}
    for approval_id in connection.scalars(select(approvals.c.id).where(is_open, mentions)).all():
        request = connection.scalar(select(approvals.c.request).filter_by(id=approval_id)) or {}
        needed |= dict.fromkeys(_references(request), approval_id)
    return needed


def check_still_kept(connection: Connection, request: dict[str, Any]) -> None:
    """Call this as an approval is opened: an input may have been dropped since its call read it."""
    if not (ids := _references(request)):
        return
    connection.execute(select(install.c.epoch).with_for_update(read=True))
    holders = {each.replace("val_", "call_", 1): each for each in ids} | {
        each: each for each in ids
    }
    gone_files = select(files.c.id).where(files.c.id.in_(ids), files.c.blob_id.is_(None))
    gone_values = select(entries.c.id).where(entries.c.id.in_(holders), entries.c.result.is_(None))
    if gone := connection.scalar(gone_files) or connection.scalar(gone_values):
        message = f"{holders[gone]} has just been deleted, so no approval was asked for."
        raise ToolcellError("not_found", message)


def _references(request: dict[str, Any]) -> list[str]:
    lists = ([ids] if isinstance(ids, str) else ids for ids in request.get("refs", {}).values())
    return [each for ids in lists for each in ids]


def dropped_before(connection: Connection, keys: Keys) -> int:
    """The latest cutoff that retention has recorded under this install's seal."""
    query = select(entries.c.detail).filter_by(workspace=_NO_WORKSPACE, kind="retention")
    latest = 0
    for text in connection.scalars(query):
        try:
            detail = jsontext.loads(text.encode())
            if detail["seal"] == _seal(keys, detail["before"]):
                latest = max(latest, detail["before"])
        except (ValueError, KeyError, TypeError):
            continue  # a forged entry excuses nothing
    return latest


def is_before(entry_id: str, cutoff: int) -> bool:
    return entry_id < first_id_at(entry_id.partition("_")[0], cutoff)


def _seal(keys: Keys, cutoff: int) -> str:
    return keys.derive(f"retention before {cutoff}").hex()
