"""The rows through which every replica sees a background call. Only its own replica runs it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from sqlalchemy import Connection, Row, delete, insert, select, update

from toolcell import jsontext
from toolcell.audit.reader import entry_rows
from toolcell.audit.writer import Entry, RecordWriter, Transaction
from toolcell.calls.call import Call
from toolcell.calls.progress import ProgressReport
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate
from toolcell.models import EncodedReply
from toolcell.provenance import labels
from toolcell.provenance.files import stored_files
from toolcell.provenance.values import provenance_json
from toolcell.runners.job import Outcome
from toolcell.runners.record_outcome import note_outcome
from toolcell.store.database import upsert
from toolcell.store.ids import DAY_MS, now_ms
from toolcell.store.liveness import Liveness
from toolcell.store.tables import background_calls as table

KEPT_MS: Final = DAY_MS  # a reply, after its call has ended
IS_RUNNING: Final = table.c.status.is_(None)
_GRACE_MS: Final = 900_000  # beyond the time limit, for the queue and for installing dependencies
_DROPPED_AT_ONCE: Final = 20


class BackgroundRows:
    """Every method blocks."""

    def __init__(self, record: RecordWriter, gate: Gate, liveness: Liveness) -> None:
        self._record, self._database = record, record.database
        self._gate, self._liveness = gate, liveness

    def add(self, call: Call) -> None:
        entry = call.entry
        row: dict[str, Any] = {
            "id": call.id,
            "workspace": entry.workspace,
            "actor": entry.actor,
            "tool": call.version.name,
            "version_id": entry.version_id,
            "process": self._liveness.process,
            "started_at": now_ms() - call.duration_us // 1000,
            "expires_at": now_ms() + call.version.contract.timeout_ms + _GRACE_MS,
            "only_reference": call.sent.only_reference,
            "cancel": False,
            "reported": 0,
            "progress": [],
            "source_id": call.version.files[0].id if call.run else None,
        }
        with self._database.write() as connection:
            for beside in entry.rows_beside:  # now, so that an admin can read what is running
                upsert(connection, *beside)
            connection.execute(insert(table), row)

    def save_progress(self, by_call: Mapping[str, Sequence[ProgressReport]]) -> None:
        with self._database.write() as connection:
            for call_id, reports in by_call.items():
                change = update(table).filter_by(id=call_id)
                connection.execute(change.values(_progress(reports)))

    def finish(self, call_id: str, reply: EncodedReply, reports: Sequence[ProgressReport]) -> None:
        """Also if the call was given up for lost in the meantime: this is what became of it."""
        with self._database.write(bulk=len(reply.body)) as connection:
            change = update(table).filter_by(id=call_id)
            connection.execute(change.values(_ended(reply) | _progress(reports)))

    def abandon(self, call_id: str) -> None:
        """Leave it to the next sweep, as if its process had died."""
        with self._database.write() as connection:
            change = update(table).filter_by(id=call_id).where(IS_RUNNING)
            connection.execute(change.values(expires_at=0))

    def to_stop(self, call_ids: Collection[str]) -> dict[str, ToolcellError]:
        """Those that someone has cancelled, or that another replica has given up for lost."""
        query = select(table.c.id, table.c.cancel).where(
            table.c.id.in_(call_ids), table.c.cancel | ~IS_RUNNING
        )
        cancelled = ToolcellError("cancelled", "The call was cancelled.")
        with self._database.read() as connection:
            return {
                id_: cancelled if asked else _lost() for id_, asked in connection.execute(query)
            }

    def sweep(self) -> None:
        """End the calls of replicas that have died, and drop old replies."""
        old = select(table.c.id).where(~IS_RUNNING, table.c.expires_at <= now_ms())
        with self._database.read() as connection:
            lost = self._find_lost(connection)
            expired = connection.scalars(old.limit(_DROPPED_AT_ONCE * 50)).all()
        if lost:
            self._gate.sweep()  # first, so that a write is recorded as an unknown outcome
        for row in lost:
            with self._record.transaction() as transaction:
                self._give_up(transaction, row)
        for start in range(0, len(expired), _DROPPED_AT_ONCE):  # each may be large
            with self._database.write() as connection:
                ids = expired[start : start + _DROPPED_AT_ONCE]
                connection.execute(delete(table).where(table.c.id.in_(ids)))

    def _find_lost(self, connection: Connection) -> list[Row[Any]]:
        rows = connection.execute(select(table).where(IS_RUNNING)).all()
        processes = {row.process for row in rows}
        dead = {each for each in processes if not self._liveness.is_alive(connection, each)}
        return [row for row in rows if row.process in dead or row.expires_at <= now_ms()]

    def _give_up(self, transaction: Transaction, row: Row[Any]) -> None:
        connection, error = transaction.connection, _lost()
        recorded = entry_rows(connection, [row.id], "outcome")
        if recorded:
            message = (
                f"The call ended with the outcome `{recorded[0].outcome}`, but its replica "
                "stopped before it could keep the reply. The call is in the record."
            )
            error = ToolcellError("interrupted", message, retryable=False)
        written = self._gate.outcome_of(connection, row.workspace, row.id)
        if isinstance(written, EncodedReply):
            reply = written
        else:
            error = written or error
            extra = {"call_id": row.id, "provenance": provenance_json(None, labels.FLUID)}
            reply = EncodedReply(error.status, jsontext.dumps(error.envelope(row.tool) | extra))
        change = update(table).filter_by(id=row.id).where(IS_RUNNING).values(_ended(reply))
        if connection.execute(change).rowcount and not (recorded or written):
            entry = Entry("call", row.workspace, row.actor, {}, row.tool, row.version_id, id=row.id)
            note_outcome(entry, Outcome(), error)
            for source in stored_files(connection, "id", [row.source_id] if row.source_id else []):
                entry.detail["source"], entry.parents = {source.id: source.digest}, [source.id]
            transaction.add(entry)


def _lost() -> ToolcellError:
    message = "The replica that was running this call died or lost the database. It has no result."
    return ToolcellError("interrupted", message)


def _ended(reply: EncodedReply) -> dict[str, Any]:
    return {"status": reply.status, "reply": reply.body, "expires_at": now_ms() + KEPT_MS}


def _progress(reports: Sequence[ProgressReport]) -> dict[str, Any]:
    return {"progress": [[*each] for each in reports], "reported": reports[-1][0] if reports else 0}
