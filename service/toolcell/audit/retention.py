"""Dropping old arguments, results, logs and files, while the record stays verifiable."""

from collections.abc import Collection
from typing import Any, Final

from sqlalchemy import Connection, delete, exists, insert, or_, select, update

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import ToolcellError
from toolcell.store.blob_writer import BlobWriter, Loose
from toolcell.store.ids import DAY_MS, first_id_at, now_ms
from toolcell.store.keys import KeyRing, Keys
from toolcell.store.tables import (
    approval_contents,
    approval_inputs,
    approvals,
    entries,
    files,
    folder_files,
    install,
    steps,
    tokens,
)

_BATCH: Final = 500
_NO_WORKSPACE: Final = ""
_HAS_PAYLOAD: Final = or_(
    entries.c.report.is_not(None), entries.c.arguments.is_not(None), entries.c.result.is_not(None)
)
_IS_OPEN: Final = exists().where(
    approvals.c.id == approval_inputs.c.approval_id,
    approvals.c.state.in_(("pending", "approved", "running")),
)
_CONTENTS: Final = approval_contents.alias("contents")
_HAS_CONTENTS: Final = exists().where(_CONTENTS.c.approval_id == approvals.c.id)
_LATER: Final = approvals.alias("later")
_PLAN_GOES_ON: Final = exists().where(
    _LATER.c.plan_id == approvals.c.plan_id,
    _LATER.c.state.in_(("pending", "approved", "running", "unknown")),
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
        with self._database.write() as connection:
            # The rows stay, so that an old key can never run a second time.
            old = ended & (approvals.c.created_at < cutoff) & _HAS_CONTENTS
            old &= ran_long_ago & ~_PLAN_GOES_ON
            past = connection.scalars(select(approvals.c.id).where(old)).all()
            for start in range(0, len(past), _BATCH):
                _drop_contents_of_approvals(connection, past[start : start + _BATCH])
            connection.execute(delete(approval_inputs).where(~_IS_OPEN))
            over = tokens.c.opened_by.is_not(None) & (tokens.c.expires_at < cutoff)
            connection.execute(delete(tokens).where(over))

    def _next_payloads(self, prefix: str, cutoff: int) -> list[str]:
        old = (entries.c.id > self._reached[prefix]) & (entries.c.id < first_id_at(prefix, cutoff))
        query = select(entries.c.id).where(old, _HAS_PAYLOAD).order_by(entries.c.id).limit(_BATCH)
        with self._database.read() as connection:
            return list(connection.scalars(query))

    def _drop_payloads(self, ids: list[str], cutoff: int) -> None:
        with self._record.transaction(synced=False) as transaction:
            # A call's entry holds its value, whose id differs only in the prefix.
            held_by = {f"val_{each.partition('_')[2]}": each for each in ids}
            kept = {held_by[each] for each in needed_by_approvals(transaction.connection, held_by)}
            if dropped := set(ids) - kept:
                emptied = update(entries).values(report=None, arguments=None, result=None)
                transaction.connection.execute(emptied.where(entries.c.id.in_(dropped)))
                seal = _seal(self._keys.hold(transaction.connection), cutoff)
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
            batch = set(ids[start : start + _BATCH])
            with self._database.write() as connection:
                unneeded = batch - needed_by_approvals(connection, batch).keys()
                drop_contents(connection, self._blobs, unneeded)
            self._blobs.sweep()


def _drop_contents_of_approvals(connection: Connection, ids: Collection[str]) -> None:
    of_steps = dict.fromkeys(("summary", "targets", "fluid_targets"))
    connection.execute(update(steps).where(steps.c.approval_id.in_(ids)), of_steps)
    own = dict.fromkeys(("reply", "stopped_by"))
    connection.execute(update(approvals).where(approvals.c.id.in_(ids)), own)
    connection.execute(delete(approval_contents).where(approval_contents.c.approval_id.in_(ids)))


def drop_contents(connection: Connection, blobs: BlobWriter, ids: Collection[str]) -> bool:
    """Part uploads and outputs from their contents. False if none has any.

    The quotas are locked last, as an upload or a run does, or replicas would deadlock.
    """
    query = select(files).where(files.c.id.in_(ids), files.c.version_id.is_(None))
    query = query.where(files.c.blob_id.is_not(None)).order_by(files.c.id)
    rows = connection.execute(query.with_for_update()).all()
    connection.execute(
        update(files).where(files.c.id.in_([row.id for row in rows])).values(blob_id=None)
    )
    connection.execute(delete(folder_files).where(folder_files.c.file_id.in_(ids)))
    # A run's source counts as part of the record.
    held = [(row, 0 if row.kind == "run" else row.size) for row in rows]
    loose = [Loose(row.blob_id, row.workspace, row.author, size) for row, size in held]
    blobs.detach(connection, loose)
    return bool(rows)


def needed_by_approvals(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """Those of these values and files that an open approval needs, each with that approval's id.

    Until the transaction ends, no replica opens another approval that has inputs.
    """
    connection.execute(select(install.c.epoch).with_for_update())
    query = select(approval_inputs).where(approval_inputs.c.node_id.in_(ids), _IS_OPEN)
    return {row.node_id: row.approval_id for row in connection.execute(query)}


def keep_inputs(connection: Connection, approval_id: str, refs: dict[str, Any]) -> None:
    """For a new approval. Raises if an input has been dropped since its call read it."""
    ids = {each for one in refs.values() for each in ([one] if isinstance(one, str) else one)}
    if not ids:
        return
    connection.execute(select(install.c.epoch).with_for_update(read=True))
    holders = {holder: each for each in ids for holder in (each, each.replace("val_", "call_"))}
    for detail in connection.scalars(select(entries.c.detail).where(entries.c.id.in_(holders))):
        ids.update(jsontext.loads_stored(detail).get("datasets", ()))  # the files of a value
    gone_files = select(files.c.id).where(files.c.id.in_(ids), files.c.blob_id.is_(None))
    gone_values = select(entries.c.id).where(entries.c.id.in_(holders), entries.c.result.is_(None))
    if gone := connection.scalar(gone_files) or connection.scalar(gone_values):
        message = f"{holders.get(gone, gone)} has just been deleted, so no approval was asked for."
        raise ToolcellError("not_found", message)
    rows = [{"node_id": each, "approval_id": approval_id} for each in ids]
    connection.execute(insert(approval_inputs), rows)


def dropped_before(connection: Connection, keys: Keys) -> int:
    """The latest cutoff that retention has recorded under this install's seal."""
    query = select(entries.c.detail).filter_by(workspace=_NO_WORKSPACE, kind="retention")
    details = connection.scalars(query).all()
    ring = keys.reload(connection)
    latest = ring.retired[-1].dropped_before if ring.retired else 0
    for text in details:
        try:
            detail = jsontext.loads(text.encode())
            if detail["seal"] == _seal(ring, detail["before"]):
                latest = max(latest, detail["before"])
        except (ValueError, KeyError, TypeError):
            continue  # a forged entry excuses nothing
    return latest


def is_before(entry_id: str, cutoff: int) -> bool:
    return entry_id < first_id_at(entry_id.partition("_")[0], cutoff)


def _seal(ring: KeyRing, cutoff: int) -> str:
    return ring.derive(f"retention before {cutoff}").hex()
