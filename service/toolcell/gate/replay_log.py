"""The replay log: what a call's earlier passes were told, so that the next pass is told the same.

It holds the responses to the reads before the first unsent write, the responses to the writes that
were sent, and the clock's readings. It lasts until the call has its final reply.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec
from sqlalchemy import Connection, Row, bindparam, delete, exists, func, insert, select

from toolcell import admission, jsontext
from toolcell.errors import ToolcellError
from toolcell.policy import MB
from toolcell.provenance import graph, labels
from toolcell.provenance.labels import Labels
from toolcell.store.database import Database
from toolcell.store.tables import approvals, replays

_ROW_BYTES: Final = 300  # about what a row's other columns take
_LAST: Final = select(func.max(replays.c.number)).filter_by(plan_id=bindparam("of"))
_ADD: Final = insert(replays)


class Logged(msgspec.Struct, frozen=True):
    """A response as the code got it."""

    head: dict[str, Any]
    body: bytes
    labels: Labels
    node_id: str | None = None  # for an inner call, its place in lineage
    effect: str | None = None  # for a write, which tool or route it was

    @property
    def size(self) -> int:
        return _ROW_BYTES + len(jsontext.dumps(self.head)) + len(self.body)


def request_digest(facts: Any, body: bytes = b"") -> str:
    """What a response is logged under."""
    return jsontext.digest(jsontext.canonical(facts) + b"\n" + body)


def index_of(connection: Connection, plan_id: str) -> Sequence[Row[Any]]:
    query = select(*replays.c["number", "request", "effect", "size"]).filter_by(plan_id=plan_id)
    return connection.execute(query.order_by(replays.c.number)).all()


def add(connection: Connection, plan_id: str, new: Sequence[tuple[str, Logged]]) -> int:
    """Returns the bytes added. The caller has locked the plan's approval."""
    if not new:
        return 0
    last = connection.scalar(_LAST, {"of": plan_id})
    rows: list[dict[str, Any]] = [
        {"plan_id": plan_id, "number": number, "request": request, "size": each.size}
        | {"head": each.head, "body": each.body, "labels": labels.to_text(each.labels)}
        | {"node_id": each.node_id, "effect": each.effect}
        for number, (request, each) in enumerate(new, (last or 0) + 1)
    ]
    connection.execute(_ADD, rows)
    return sum(row["size"] for row in rows)


def responses(connection: Connection, plan_id: str) -> Iterator[bytes]:
    """The bodies of the first that came through connections, less any that is large."""
    query = select(replays.c.number).filter_by(plan_id=plan_id, node_id=None)
    query = query.where(replays.c.size.between(_ROW_BYTES, MB)).order_by(replays.c.number)
    for number in connection.scalars(query.limit(200)).all():
        yield from connection.scalars(
            select(replays.c.body).filter_by(plan_id=plan_id, number=number)
        ).all()


def drop(connection: Connection, plan_ids: Sequence[str]) -> None:
    connection.execute(delete(replays).where(replays.c.plan_id.in_(plan_ids)))


def abandoned(connection: Connection) -> Sequence[str]:
    """The plans that have a log, and no approval under which they could go on."""
    logged = select(replays.c.plan_id).filter_by(number=1)
    is_open = exists().where(
        approvals.c.plan_id == replays.c.plan_id,
        approvals.c.state.in_(("pending", "approved", "running", "unknown")),
    )
    return connection.scalars(logged.where(~is_open).limit(100)).all()


class ReplayLog:
    """One pass's view of the log. Identical requests get their responses in turn, each once."""

    def __init__(
        self, database: Database, workspace: str, plan_id: str, index: Sequence[Row[Any]]
    ) -> None:
        self._database, self._workspace, self._plan_id = database, workspace, plan_id
        self._unused: dict[str, deque[Row[Any]]] = defaultdict(deque)
        self._examples: dict[str, list[Row[Any]]] = defaultdict(list)  # by effect
        self._latest: dict[str, Logged] = {}  # the same, of this pass
        self.size = sum(row.size for row in index)
        self.replayed_writes = 0
        self._unsaved: list[tuple[str, Logged]] = []
        self._readings: dict[str, Logged] = {}  # unsaved too
        for row in index:
            self._unused[row.request].append(row)
            if row.effect:
                self._examples[row.effect].append(row)

    async def replay(self, request: str) -> Logged | None:
        if not (rows := self._unused.get(request)):
            return None
        self.replayed_writes += bool(rows[0].effect)
        return await self._load(rows.popleft())

    def has_skipped(self, effect: str) -> bool:
        """Whether an earlier pass sent a write of this route or tool that this one has not made."""
        unused = (row.effect for rows in self._unused.values() for row in rows if row.effect)
        return any(f" {each}".endswith(f" {effect}") for each in unused)

    async def example(self, effect: str) -> Logged | None:
        """The real response to a successful write of this kind, if the call has sent any."""
        if effect not in self._latest and effect in self._examples:
            self._latest[effect] = await self._load(self._examples[effect][-1])
        return self._latest.get(effect)

    def add(self, request: str, response: Logged) -> None:
        self._unsaved.append((request, response))
        self.size += response.size
        if response.effect:
            self._latest[response.effect] = response

    def add_readings(self, request: str, new: Logged) -> None:
        """They are saved together, since each row costs the next pass a query."""
        self.size += new.size
        if earlier := self._readings.get(request):
            for place, readings in new.head.items():
                earlier.head.setdefault(place, []).extend(readings)
            new = Logged(earlier.head, b"", labels.join(earlier.labels, new.labels))
        self._readings[request] = new

    def take_unsaved(self) -> list[tuple[str, Logged]]:
        taken = [*self._unsaved, *self._readings.items()]
        self._unsaved, self._readings = [], {}
        return taken

    async def _load(self, indexed: Row[Any]) -> Logged:
        def load(connection: Connection) -> Logged | None:
            query = select(replays).filter_by(plan_id=self._plan_id, number=indexed.number)
            if (row := connection.execute(query).first()) is None:
                return None
            own = labels.from_text(row.labels)
            if row.node_id and not own >= labels.FLUID:  # an admin may have marked it since
                own = graph.Marks(connection, self._workspace).apply(row.node_id, own)
            return Logged(row.head, row.body, own, row.node_id, row.effect)

        await admission.hold(admission.COPIES * indexed.size, patient=True)
        if (found := await self._database.query(load)) is None:
            raise ToolcellError("in_progress", "This request has ended meanwhile. Ask again.")
        return found
