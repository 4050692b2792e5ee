"""Laying out lineage: sources above, and what they reached below."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Final

from toolcell.lineage.nodes import Node
from toolcell.lineage.trace import Graph

WIDTH: Final = 176
HEIGHT: Final = 52
_COLUMN: Final = WIDTH + 14
_ROW: Final = HEIGHT + 30
_MARGIN: Final = 20


@dataclass(eq=False)
class Box:
    """A node or, with `more`, a stand-in for those of its neighbours that were left out."""

    node: Node
    more: int = 0
    parents: list["Box"] = field(default_factory=list)
    children: list["Box"] = field(default_factory=list)
    row: int = 0
    x: int = 0
    y: int = 0

    @property
    def is_fluid(self) -> bool:
        return "fluid" in self.node.labels and not self.more

    @property
    def lets_taint_in(self) -> bool:
        """Whether the taint starts here, rather than in something that this came from."""
        inherits = any(parent.is_fluid or parent.more for parent in self.parents)
        # Only the sources of the root are all drawn, so nothing is known of the others'.
        return self.node.marked or (self.is_fluid and not inherits and self.node.depth <= 0)


@dataclass(frozen=True, slots=True)
class Arrow:
    path: str
    carries_taint: bool


@dataclass(frozen=True, slots=True)
class Drawing:
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int


def draw(graph: Graph) -> Drawing:
    by_id = {node.id: Box(node) for node in graph.nodes}
    for edge in graph.edges:
        _join(by_id[edge.parent], by_id[edge.child])
    boxes, root = list(by_id.values()), by_id[graph.root]
    for box in by_id.values():
        if box.node.more:
            boxes.append(rest := Box(box.node, box.node.more))
            is_source = box.node.depth < 0 or (box is root and not graph.next)
            _join(*((rest, box) if is_source else (box, rest)))
    _choose_rows(boxes)
    _spread(boxes, root)
    arrows = [_arrow(box, child, boxes) for box in boxes for child in box.children]
    return Drawing(
        boxes,
        sorted(arrows, key=lambda arrow: arrow.carries_taint),  # drawn last, so on top
        max(box.x for box in boxes) + WIDTH + _MARGIN,
        max(box.y for box in boxes) + HEIGHT + _MARGIN,
    )


def _join(parent: Box, child: Box) -> None:
    parent.children.append(child)
    child.parents.append(parent)


def _choose_rows(boxes: list[Box]) -> None:
    """Each box below its parents, and each source as close to its children as it can be."""
    order = _parents_first(boxes)
    rank = {box: index for index, box in enumerate(order)}
    for box in order:
        box.row = max((p.row + 1 for p in box.parents if rank[p] < rank[box]), default=0)
    for box in reversed(order):
        if later := [child.row for child in box.children if rank[child] > rank[box]]:
            box.row = min(later) - 1 if box.node.depth <= 0 else box.row


def _parents_first(boxes: list[Box]) -> list[Box]:
    """As far as that can be: a tool resubmitted from its own result makes a cycle."""
    order: list[Box] = []
    seen: set[Box] = set()
    for start in boxes:
        stack = [] if start in seen else [start]
        seen.add(start)
        while stack:
            if parent := next((each for each in stack[-1].parents if each not in seen), None):
                seen.add(parent)
                stack.append(parent)
            else:
                order.append(stack.pop())
    return order


def _spread(boxes: list[Box], root: Box) -> None:
    """Outward from the root, each box as near its placed neighbours as there is room for."""
    rows: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    columns: dict[Box, float] = {}
    for row in sorted(rows, key=lambda each: abs(each - root.row)):
        wanted = {
            box: fmean([columns[n] for n in box.parents + box.children if n in columns] or [0])
            for box in rows[row]
        }
        free = min(wanted.values())
        for box in sorted(wanted, key=wanted.__getitem__):
            columns[box] = max(free, wanted[box])
            free = columns[box] + 1
        pushed = fmean(columns[box] - wanted[box] for box in wanted)
        columns |= {box: columns[box] - pushed for box in wanted}
    left, top = min(columns.values()), min(rows)
    for box, column in columns.items():
        box.x, box.y = _MARGIN + round((column - left) * _COLUMN), _MARGIN + (box.row - top) * _ROW


def _arrow(parent: Box, child: Box, boxes: list[Box]) -> Arrow:
    x1, y1, x2, y2 = parent.x + WIDTH // 2, parent.y + HEIGHT, child.x + WIDTH // 2, child.y - 5
    path = f"M{x1},{y1}"
    if child.row != parent.row + 1:
        first, last = sorted((parent.y + 1, child.y - 1))
        passed = [box for box in boxes if first <= box.y <= last]
        # Down the nearest gap, lest it seem to touch the boxes on its way.
        gaps = [x1, *(box.x + side for box in passed for side in (-7, WIDTH + 7))]
        clear = [x for x in gaps if not any(box.x - 4 < x < box.x + WIDTH + 4 for box in passed)]
        lane = min(clear, key=lambda x: abs(x - x1))
        path += f"C{x1},{y1 + 22} {lane},{y1 + 8} {lane},{y1 + 30}V{y2 - 25}"
        x1, y1 = lane, y2 - 25
    path += f"C{x1},{y1 + 18} {x2},{y2 - 18} {x2},{y2}"
    return Arrow(path, "fluid" in parent.node.labels and "fluid" in child.node.labels)
