"""The snapshots that cells hold, and the bound on their memory. Cells only do as they are told."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final

from toolcell.policy import MB
from toolcell.runners.jail.imports import Imports
from toolcell.runners.job import Outcome
from toolcell.runners.sizing import CORES

MAX_IN_CELL: Final = 48
MAX_SIZE_IN_CELL: Final = 768 * MB
# For the copies that wait in one cell. The smaller fits in what the pool allows for each cell.
ROOM, LARGE_ROOM = 12 * MB, 48 * MB
LARGE_ROOMS: Final = 4 * CORES
IDLE_SECONDS: Final = 1  # after which a cell gives up its large room to a busier one

_numbers = itertools.count(1)


@dataclass(eq=False, slots=True)
class Snapshot:
    """A stopped process in one cell. The root of each cell's tree, number 0, is its zygote."""

    parent: "Snapshot | None" = None
    key: Hashable = None
    number: int = 0
    size: int = 0  # what it does not share with its parent
    imports: frozenset[str] = frozenset()  # that it was asked for, with its parents'
    modules: Mapping[str, bool] = field(default_factory=dict)  # it added -> whether a package
    has_tool: bool = False
    # What every call must show of the loading, as if it had done that itself:
    loading: Outcome = field(default_factory=Outcome)  # the logs and probes
    files_read: frozenset[str] = frozenset()

    @property
    def is_of_libraries(self) -> bool:
        return self.key == self.imports

    def child(self, key: Hashable, imports: Imports = ()) -> "Snapshot":
        return Snapshot(self, key, next(_numbers), imports=self.imports.union(imports))

    def lineage(self) -> Iterator["Snapshot"]:
        each: Snapshot | None = self
        while each:
            yield each
            each = each.parent

    def has(self, name: str) -> bool:
        """Whether an import would find its work done."""
        module, _, member = name.partition(":")
        is_package = self._find(module)
        if name in self.imports or (is_package is not None and not (member and is_package)):
            return True
        return bool(member) and self._find(f"{module}.{member}") is not None

    def _find(self, module: str) -> bool | None:
        return next((s.modules[module] for s in self.lineage() if module in s.modules), None)


class Shelf:
    """The snapshots of one cell."""

    def __init__(self, modules: Mapping[str, bool], drop: Callable[[int], None]) -> None:
        self.zygote = Snapshot(modules=modules)
        self.by_key: dict[Hashable, Snapshot] = {}
        self.drop = drop  # tells the warden; 0 stands for all waiting copies
        self.room = ROOM

    def nearest(self, imports: frozenset[str]) -> Snapshot:
        """The snapshot of libraries that has done most of these imports, and no others."""
        fitting = (s for s in self.by_key.values() if s.is_of_libraries and s.imports <= imports)
        return max(fitting, key=lambda s: sum(p.size for p in s.lineage()), default=self.zygote)


class Snapshots:
    """Those of all cells. The least recently used make room."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._shelves: dict[Snapshot, Shelf] = {}  # oldest first, and each before its parent
        self._large_rooms: dict[Shelf, float] = {}  # with when each was last used, oldest first
        self.size = 0

    def __len__(self) -> int:
        return len(self._shelves)

    def fits(self, snapshot: Snapshot) -> bool:
        return sum(s.size for s in snapshot.lineage()) <= min(self._limit, MAX_SIZE_IN_CELL)

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.parent is None or snapshot in self._shelves

    def add(self, shelf: Shelf, snapshot: Snapshot) -> list[Snapshot]:
        """Its parent must be held, and it must fit. Returns those that had to go."""
        shelf.by_key[snapshot.key], self._shelves[snapshot] = snapshot, shelf
        self.size += snapshot.size
        self.touch(snapshot)
        gone = []
        held = shelf.by_key.values()
        while len(held) > MAX_IN_CELL or sum(s.size for s in held) > MAX_SIZE_IN_CELL:
            gone.append(self._remove(next(s for s, on in self._shelves.items() if on is shelf)))
        while self.size > self._limit:
            gone.append(self._remove(next(iter(self._shelves))))
        return gone

    def touch(self, snapshot: Snapshot) -> None:
        while snapshot.parent:
            self._shelves[snapshot] = self._shelves.pop(snapshot)
            snapshot = snapshot.parent

    def offer_large_room(self, shelf: Shelf) -> None:
        """For a cell that is about to run a call which may be rewound."""
        rooms, now = self._large_rooms, time.monotonic()
        if rooms.pop(shelf, None) is None and len(rooms) >= LARGE_ROOMS:
            oldest = next(iter(rooms), None)
            if oldest is None or now - rooms[oldest] < IDLE_SECONDS:
                return
            del rooms[oldest]
            oldest.room = ROOM
            oldest.drop(0)
        shelf.room, rooms[shelf] = LARGE_ROOM, now

    def drop_version(self, key: Hashable) -> None:
        """With the snapshots of what its rehearsal imported."""
        for snapshot in [each for each in self._shelves if each.key in (key, (key, each.imports))]:
            self._remove(snapshot)

    def forget(self, shelf: Shelf) -> None:
        """For a cell that has ended."""
        for snapshot in shelf.by_key.values():
            del self._shelves[snapshot]
            self.size -= snapshot.size
        shelf.by_key.clear()
        self._large_rooms.pop(shelf, None)
        shelf.room = ROOM

    def _remove(self, snapshot: Snapshot) -> Snapshot:
        shelf = self._shelves.pop(snapshot)
        del shelf.by_key[snapshot.key]
        self.size -= snapshot.size
        shelf.drop(snapshot.number)
        return snapshot
