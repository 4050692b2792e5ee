"""Polling, following, listing and cancelling background calls, on any replica."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, Final, Literal

from sqlalchemy import Connection, Row, func, select, update

from toolcell import admission
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.calls.background_rows import IS_RUNNING
from toolcell.calls.progress import OnProgress, ProgressReport
from toolcell.calls.request import Running
from toolcell.calls.running import RunningCalls
from toolcell.errors import ToolcellError
from toolcell.models import EncodedReply, Page, Success, View, page_of
from toolcell.store.tables import background_calls as table
from toolcell.store.waiters import Waiters

_CANCEL_SECONDS: Final = 3  # for its replica to stop it
_FACTS: Final = select(
    *(column for column in table.c if column.name != "reply"),
    func.length(table.c.reply).label("size"),
)
_Key = tuple[str, int | None]  # a call, and the last progress seen by one who waits for more


class BackgroundCall(View):
    id: str
    tool: str
    actor: str
    started_at: datetime
    source_id: str | None
    """The file that has a run's code."""


class Cancellation(Success):
    call_id: str
    state: Literal["cancelled", "ended", "running"]
    """`ended`: it ended in another way. `running`: a write is on its way, and is left to end."""


class BackgroundCalls:
    def __init__(self, record: RecordWriter, running: RunningCalls) -> None:
        self._record, self._database = record, record.database
        self._running = running
        self._waiters = Waiters(self._database, self._find_ready)

    async def reply(
        self, caller: Caller, call_id: str, wait: float = 0, on_progress: OnProgress | None = None
    ) -> EncodedReply:
        """The call's reply as soon as it has one, or a 202 once `wait` seconds are up."""
        seen = 0
        async for row in self._watch(caller, call_id, wait, progress=on_progress is not None):
            reports = [ProgressReport(*each) for each in row.progress]
            for number, message, percent in reports:
                if on_progress and number > seen:
                    on_progress(message, percent)
            seen = row.reported
        if row.status is None:
            return Running(call_id=call_id, tool_name=row.tool).after(reports).encoded()
        await admission.hold(admission.COPIES * row.size)
        query = select(table.c.status, table.c.reply).filter_by(id=call_id)
        kept = await self._database.query(lambda connection: connection.execute(query).first())
        if kept is None:
            raise _not_found(call_id)
        return EncodedReply(*kept)

    async def find(self, caller: Caller, call_id: str) -> Row[*tuple[Any, ...]]:
        """Its row, without the reply. It is only for its caller, and for those who oversee that."""
        query = _FACTS.where(table.c.id == call_id, table.c.workspace == caller.workspace)
        row = await self._database.query(lambda connection: connection.execute(query).first())
        if row is None or not caller.oversees(row.actor):
            raise _not_found(call_id)
        return row

    async def cancel(self, caller: Caller, call_id: str) -> Cancellation:
        def ask() -> None:
            change = update(table).filter_by(id=call_id, cancel=False).where(IS_RUNNING)
            with self._record.transaction() as transaction:
                if transaction.connection.execute(change.values(cancel=True)).rowcount:
                    detail = {"call": call_id}
                    transaction.add(Entry("cancel", caller.workspace, caller.actor, detail, tool))

        tool = (await self.find(caller, call_id)).tool
        await asyncio.to_thread(ask)
        reply = await self.reply(caller, call_id, _CANCEL_SECONDS)
        if reply.status == 202:
            return Cancellation(call_id=call_id, state="running")
        error = reply.json()["error"] if reply.status == 409 else {}
        if error.get("code") == "cancelled" and not error["details"].get("write_sent"):
            return Cancellation(call_id=call_id, state="cancelled")
        return Cancellation(call_id=call_id, state="ended")

    def page(self, caller: Caller, after: str = "", limit: int = 100) -> Page[BackgroundCall]:
        """Those that are running, oldest first."""
        query = select(*table.c["id", "tool", "actor", "started_at", "source_id"]).where(
            IS_RUNNING, table.c.workspace == caller.workspace, table.c.id > after
        )
        with self._database.read() as connection:  # the pools and their queues bound these rows
            rows = connection.execute(query.order_by(table.c.id)).all()
        own = [BackgroundCall.model_validate(row) for row in rows if caller.oversees(row.actor)]
        return page_of(own, limit)

    async def _watch(
        self, caller: Caller, call_id: str, seconds: float, *, progress: bool
    ) -> AsyncIterator[Row[*tuple[Any, ...]]]:
        """Its row as it is now, and after each change, until it has ended or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            yield (row := await self.find(caller, call_id))
            left = deadline - time.monotonic()
            if row.status is not None or left <= 0 or self._must_leave(call_id):
                return
            await self._waiters.wait((call_id, row.reported if progress else None), left)
            await admission.take_turn()  # one change can wake a thousand waiters
            await self._running.check_token(caller)

    def _must_leave(self, call_id: str) -> bool:
        """A service that is shutting down does not wait for another replica's call."""
        return self._running.drain_until is not None and not self._running.runs_here(call_id)

    def _find_ready(self, keys: list[_Key], connection: Connection) -> list[_Key]:
        query = select(table.c.id, table.c.reported).where(IS_RUNNING)
        rows = connection.execute(query.where(table.c.id.in_({call_id for call_id, _ in keys})))
        reported = {row.id: row.reported for row in rows if not self._must_leave(row.id)}
        return [
            (call_id, seen)
            for call_id, seen in keys
            if call_id not in reported or seen not in (None, reported[call_id])
        ]


def _not_found(call_id: str) -> ToolcellError:
    message = f"This token has no background call {call_id!r}. A reply is kept for a day."
    return ToolcellError("not_found", message)
