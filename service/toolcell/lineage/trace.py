"""Lineage both ways: where did this come from, and what did it reach?"""

from typing import Literal

from sqlalchemy import ColumnElement, Connection, func, or_, true

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.lineage.nodes import Node, describe, requests_of
from toolcell.models import Success, View
from toolcell.provenance import graph
from toolcell.store.database import Database

Direction = Literal["up", "down", "both"]


class Edge(View):
    parent: str
    child: str


class Graph(Success):
    root: str
    nodes: list[Node]
    edges: list[Edge]
    next: str | None = None
    """Pass this as `after` to see more of what the root reached directly."""


class Lineage:
    def __init__(self, database: Database) -> None:
        self._database = database

    def trace(
        self,
        caller: Caller,
        node_id: str,
        direction: Direction = "both",
        *,
        limit: int = 200,
        fan_out: int = 25,
        after: str = "",
    ) -> Graph:
        """At most `limit` nodes each way, and `fan_out` results of each; `more` counts the rest."""
        caller.require("call tools")
        with self._database.read() as connection:
            marks = graph.Marks(connection, caller.workspace)
            root = describe(connection, caller.workspace, marks, [node_id]).get(node_id)
            if root is None or not caller.oversees(root.actor):
                raise ToolcellError("not_found", f"This token has no lineage for {node_id!r}.")
            walk = _Walk(connection, caller, marks, root)
            if direction != "down":
                walk.up(limit)
            following = walk.down(limit, fan_out, after) if direction != "up" else None
        drawn = [Edge(parent=parent, child=child) for parent, child in walk.edges]
        return Graph(root=node_id, nodes=list(walk.nodes.values()), edges=drawn, next=following)


def _overseen(caller: Caller, actor: ColumnElement[str]) -> ColumnElement[bool]:
    """`Caller.oversees` in SQL, since even a count or a cursor would give away another's ids."""
    if caller.role == "admin":
        return true()
    opener = f"@{caller.actor}"  # not by LIKE, which ignores case in SQLite
    its_session = func.substr(actor, func.length(actor) - len(opener) + 1) == opener
    any_agent = actor.startswith("agent:") & ~actor.contains("@")
    agents = [any_agent] if "supply static values" in caller.rights else []
    return or_(actor == caller.actor, its_session, *agents)


class _Walk:
    """Goes only through what the caller oversees: an id is enough to read a shared value."""

    def __init__(
        self, connection: Connection, caller: Caller, marks: graph.Marks, root: Node
    ) -> None:
        self._marks = marks
        self._connection, self._caller, self._root = connection, caller, root
        self.nodes = {root.id: root}
        self.edges: dict[tuple[str, str], None] = {}

    def up(self, limit: int) -> None:
        frontier, limit = [self._root], limit + len(self.nodes)
        while frontier:
            own = {node.id for node in frontier if self._caller.oversees(node.actor)}
            pairs = list(graph.parents_of(self._connection, own))
            found = self._describe({parent for _, parent in pairs})
            for call in (node for node in frontier if node.kind == "call" and node.id in own):
                requests = {each.id: each for each in requests_of(self._connection, call)}
                found |= requests
                pairs += [(call.id, request_id) for request_id in requests]
            frontier = [
                found[parent]
                for child, parent in pairs
                if parent in found and self._add(self.nodes[child], found[parent], -1, limit)
            ]

    def down(self, limit: int, fan_out: int, after: str) -> str | None:
        queue, limit, following = [self._root], limit + len(self.nodes), None
        for node in queue:
            cursor = after if node is self._root else ""
            children, left_out = self._children(node, fan_out, cursor)
            found = self._describe(set(children))
            for child in (found[each] for each in children if each in found):
                if self._add(node, child, 1, limit):
                    queue.append(child)
            node.more += left_out
            if left_out and node is self._root:
                following = children[-1]
        return following

    def _add(self, known: Node, other: Node, step: int, limit: int) -> bool:
        """Draw the edge between them. True if `other` is new."""
        is_new = other.id not in self.nodes
        if is_new and len(self.nodes) >= limit:
            known.more += 1
            return False
        if is_new:
            other.depth = known.depth + step
            self.nodes[other.id] = other
        self.edges[(known.id, other.id) if step > 0 else (other.id, known.id)] = None
        return is_new

    def _children(self, node: Node, most: int, after: str) -> tuple[list[str], int]:
        query = graph.select_children(node.id)
        child, actor = query.selected_columns
        query = query.where(_overseen(self._caller, actor), child > after)
        first = query.with_only_columns(child).order_by(child).limit(most)
        ids, left_out = list(self._connection.scalars(first)), 0
        if len(ids) == most:
            count = query.with_only_columns(func.count(child))
            left_out = self._connection.execute(count).scalar_one() - most
        value = [graph.value_of(node.id)] if node.kind == "call" and not after else []
        return value + ids, left_out

    def _describe(self, ids: set[str]) -> dict[str, Node]:
        known = {each: self.nodes[each] for each in ids if each in self.nodes}
        unknown = ids - known.keys()
        return known | describe(self._connection, self._caller.workspace, self._marks, unknown)
