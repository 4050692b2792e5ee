"""The edges of lineage, and the taint that an admin sends down them after the fact.

A mark is stored once and found by walking upward, so a call that was still running when the mark
was made is reached like any other.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Final

from sqlalchemy import Connection, Select, func, insert, select

from toolcell import jsontext
from toolcell.audit.reader import actor_of, entry_rows, select_calls
from toolcell.provenance import labels
from toolcell.provenance.labels import Labels
from toolcell.store.database import matching, upsert
from toolcell.store.tables import edges, files, marks

_BATCH: Final = 500
_MARKS: Final = select(*marks.c["node_id", "number", "at"]).where(matching(marks.c.workspace))

# Marks and endorsements are ordered by a number, since clocks step back and differ between
# replicas. Those made by 0.1.0 have the number 0, and only their time to order them.
Moment = tuple[int, int]
_START: Final[Moment] = (0, 0)


def value_of(call_id: str) -> str:
    return "val_" + call_id.removeprefix("call_")


def call_of(value_id: str) -> str:
    return "call_" + value_id.removeprefix("val_")


def connect(connection: Connection, child: str, parents: Iterable[str]) -> None:
    for parent in parents:
        if parent != child:
            upsert(connection, edges, {"child": child, "parent": parent})


def connect_new(connection: Connection, children: Iterable[str], parent: str) -> None:
    """In one statement, for children that have no edges yet."""
    connection.execute(insert(edges), [{"child": child, "parent": parent} for child in children])


def parents_of(connection: Connection, nodes: Collection[str]) -> Iterator[tuple[str, str]]:
    """(child, parent) for each edge that ends at one of these nodes."""
    for batch in batches(nodes):
        stored = select(edges.c.child, edges.c.parent).where(edges.c.child.in_(batch))
        yield from ((child, parent) for child, parent in connection.execute(stored).all())
        wanted = {call_of(node) if node.startswith("val_") else node for node in batch}
        calls = [node for node in wanted if node.startswith("call_")]
        for call in entry_rows(connection, calls, "version_id"):
            if value_of(call.id) in nodes:
                yield value_of(call.id), call.id
            if call.id in nodes and call.version_id:
                yield call.id, call.version_id


def select_children(node: str) -> Select[str, str]:
    """The id and the actor of each thing that came directly from a node."""
    if node.startswith("ver_"):
        return select_calls(node)
    child = edges.c.child
    authors = (
        select(files.c.author).where(column == child).limit(1).scalar_subquery()
        for column in (files.c.id, files.c.version_id)  # a version has the author of its files
    )
    return select(child, func.coalesce(actor_of(child), *authors)).where(edges.c.parent == node)


def batches(nodes: Collection[str]) -> Iterator[list[str]]:
    ordered = sorted(nodes)
    return (ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH))


class Marks:
    """A workspace's marks as of now. Keep one for many nodes: it remembers what it has walked."""

    def __init__(self, connection: Connection, workspace: str) -> None:
        rows = connection.execute(_MARKS, {"workspace": workspace})
        self.made_at = {row.node_id: (row.number, row.at) for row in rows}
        self._connection = connection
        self._unreached: set[str] = set()

    def apply(self, node: str, own: Labels) -> Labels:
        """A node's own labels, and `fluid` if it or anything behind it was marked."""
        if own >= labels.FLUID or not self.made_at or not self.behind(node):
            return own
        return labels.join(own, labels.FLUID)

    def shown(self, node: str, recorded: Collection[str]) -> list[str]:
        """`apply` for the names of labels, which are only to be shown."""
        reached = self.made_at and not labels.FLUID.issubset(recorded) and self.behind(node)
        return sorted(labels.FLUID.union(recorded) if reached else recorded)

    def behind(self, node: str) -> str | None:
        """The nearest marked node whose mark reaches this one, which may be itself."""
        # An endorsement answers the marks that were known when it was made, and no later one.
        frontier, seen = {node: _START}, {node: _START}
        while frontier := {n: since for n, since in frontier.items() if n not in self._unreached}:
            for each, since in frontier.items():
                if each in self.made_at and self.made_at[each] >= since:
                    return each
            endorsed_at = _endorsement_moments(self._connection, frontier)
            following: dict[str, Moment] = {}
            for child, parent in parents_of(self._connection, frontier):
                since = max(frontier[child], endorsed_at.get(child, _START))
                if parent not in seen or since < seen[parent]:
                    following[parent] = seen[parent] = since
            frontier = following
        self._unreached.update(each for each, since in seen.items() if since == _START)
        return None


def next_mark(connection: Connection, workspace: str) -> int:
    """The number that the workspace's next mark will get."""
    last = connection.scalar(select(func.max(marks.c.number)).where(marks.c.workspace == workspace))
    return (last or 0) + 1


def _endorsement_moments(connection: Connection, nodes: Collection[str]) -> dict[str, Moment]:
    found = {}
    for ids in batches([node for node in nodes if node.startswith("val_")]):
        for row in entry_rows(connection, ids, "at", "detail"):
            number = jsontext.loads_stored(row.detail).get("next_mark")
            found[row.id] = (number, 0) if number else (0, row.at)
    return found
