"""Dropping old arguments, results, logs and files, while the record stays verifiable."""

from typing import Final

from sqlalchemy import Connection, delete, exists, or_, select, update

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.store import blobs
from toolcell.store.ids import first_id_at, now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import approvals, chunks, entries, files, tokens

DAY_MS: Final = 86_400_000
_BATCH: Final = 500
_NO_WORKSPACE: Final = ""
_HAS_PAYLOAD: Final = or_(
    entries.c.report.is_not(None), entries.c.arguments.is_not(None), entries.c.result.is_not(None)
)


class Retention:
    def __init__(self, record: RecordWriter, keys: Keys, days: int) -> None:
        self._record = record
        self._database = record.database
        self._keys = keys
        self._days = days
        self._reached = {"call": "call", "rec": "rec", "val": "val"}  # by prefix of id

    def run(self) -> None:
        self._drop_abandoned_uploads()
        if self._days:
            self.drop_before(now_ms() - self._days * DAY_MS)

    def drop_before(self, cutoff: int) -> None:
        for prefix in self._reached:
            while self._drop_some_payloads(prefix, cutoff):
                pass
        self._drop_files(cutoff)
        ended = approvals.c.state.in_(("done", "denied", "expired"))
        held = dict.fromkeys(("request", "arguments", "outgoing", "reply"))
        with self._database.write() as connection:
            # The rows stay, so that an old key can never run a second time.
            old = ended & (approvals.c.created_at < cutoff) & approvals.c.request.is_not(None)
            connection.execute(update(approvals).where(old).values(held))
            over = tokens.c.opened_by.is_not(None) & (tokens.c.expires_at < cutoff)
            connection.execute(delete(tokens).where(over))

    def _drop_some_payloads(self, prefix: str, cutoff: int) -> bool:
        old = (entries.c.id > self._reached[prefix]) & (entries.c.id < first_id_at(prefix, cutoff))
        query = select(entries.c.id).where(old, _HAS_PAYLOAD).order_by(entries.c.id).limit(_BATCH)
        with self._database.read() as connection:
            ids = connection.scalars(query).all()
        if not ids:
            return False
        with self._record.transaction(synced=False) as transaction:
            emptied = update(entries).values(report=None, arguments=None, result=None)
            transaction.connection.execute(emptied.where(entries.c.id.in_(ids)))
            detail = {"before": cutoff, "entries": len(ids), "seal": _seal(self._keys, cutoff)}
            transaction.add(Entry("retention", _NO_WORKSPACE, "retention", detail))
        self._reached[prefix] = ids[-1]
        return True

    def _drop_files(self, cutoff: int) -> None:
        """Uploads and outputs. A tool's own files stay for as long as its versions do."""
        old = select(files.c.id, files.c.blob_id).where(
            files.c.id < first_id_at("file", cutoff),
            files.c.version_id.is_(None),
            files.c.blob_id.is_not(None),
        )
        with self._database.read() as connection:
            rows = connection.execute(old).all()
        for file_id, blob_id in rows:
            with self._database.write() as connection:
                connection.execute(update(files).filter_by(id=file_id).values(blob_id=None))
                connection.execute(delete(chunks).filter_by(blob_id=blob_id))

    def _drop_abandoned_uploads(self) -> None:
        """What a crash in mid-stream left behind."""
        query = select(chunks.c.blob_id).where(
            chunks.c.blob_id.between(
                first_id_at("blob", 0), first_id_at("blob", now_ms() - DAY_MS)
            ),
            chunks.c.number == 0,
            ~exists().where(files.c.blob_id == chunks.c.blob_id),
        )
        with self._database.read() as connection:
            abandoned = connection.scalars(query).all()
        for blob_id in abandoned:
            blobs.discard(self._database, blob_id)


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
