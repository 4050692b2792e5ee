"""Calls, errors and latency over time.

The record is tallied by period as it grows, so the figures cost the same at any size. A chain
commits in order, which makes a position in each an exact note of what has been counted.
"""

import math
import threading
from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any, Final, Literal

from sqlalchemy import Connection, delete, select, update

from toolcell.audit.reader import NOT_ERRORS, chain_lengths
from toolcell.audit.tool_usage import OTHER, ToolUsage, Used, busiest
from toolcell.caller import Caller
from toolcell.models import View
from toolcell.store.database import Database, upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import entries, tallied, tallies

Span = Literal["hour", "day", "month"]
# The minutes in one period, and the number of periods.
SPANS: Final[dict[Span, tuple[int, int]]] = {"hour": (1, 60), "day": (30, 48), "month": (720, 60)}
_STEPS_PER_DOUBLING: Final = 8  # of a duration, so a percentile is off by 4.5% at most
_BATCH: Final = 10_000


class Figures(View):
    start: datetime
    calls: int
    errors: int
    outcomes: dict[str, int]
    median_ms: float | None
    """Of the calls that succeeded."""
    p95_ms: float | None


class Timeline(View):
    total: Figures
    periods: list[Figures]
    tools: list[ToolUsage]
    """Over the whole span, the busiest first."""
    complete: bool
    """False while some of the record is still to be counted."""


@dataclass(slots=True)
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    durations: Counter[str] = field(default_factory=Counter)  # by step; JSON's keys are text
    tools: dict[str, Used] = field(default_factory=lambda: defaultdict(Used))

    def add(self, counts: dict[str, Any]) -> None:
        self.outcomes.update(counts["outcomes"])
        self.durations.update(counts["durations"])
        for name, used in (counts.get("tools") or _without_names(counts["outcomes"])).items():
            self.tools[name].add(*used)

    def counts(self) -> dict[str, Any]:
        tools = {name: astuple(used) for name, used in busiest(self.tools).items()}
        return {"outcomes": dict(self.outcomes), "durations": dict(self.durations), "tools": tools}

    def figures(self, start: int) -> Figures:
        calls = self.outcomes.total()
        return Figures.model_validate(
            {
                "start": start,
                "calls": calls,
                "errors": calls - sum(self.outcomes[each] for each in NOT_ERRORS),
                "outcomes": dict(self.outcomes.most_common()),
                "median_ms": self._percentile(0.5),
                "p95_ms": self._percentile(0.95),
            }
        )

    def _percentile(self, share: float) -> float | None:
        left = share * self.durations.total()
        for step in sorted(self.durations, key=int):
            left -= self.durations[step]
            if left <= 0:
                return math.exp2(int(step) / _STEPS_PER_DOUBLING) / 1000
        return None


class CallStats:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._counting = threading.Lock()

    def timeline(self, caller: Caller, span: Span) -> Timeline:
        caller.require("administer")
        complete = not self._count_batch()
        minutes, number = SPANS[span]
        first = _oldest_start(minutes, number)
        periods = {first + index * minutes * 60_000: _Tally() for index in range(number)}
        query = select(tallies).filter_by(workspace=caller.workspace, minutes=minutes)
        total = _Tally()
        with self._database.read() as connection:
            for row in connection.execute(query.where(tallies.c.start.in_(periods))):
                periods[row.start].add(row.counts)
                total.add(row.counts)
        figures = [tally.figures(start) for start, tally in periods.items()]
        tools = [used.view(name) for name, used in busiest(total.tools).items()]
        return Timeline(total=total.figures(first), periods=figures, tools=tools, complete=complete)

    def catch_up(self) -> None:
        while self._count_batch():
            pass

    def _count_batch(self) -> bool:
        """Tally some entries that are new. True if there may be more."""
        with self._counting:
            with self._database.read() as connection:
                noted = connection.execute(select(tallied)).first()
                revision, before = (noted.revision, noted.positions) if noted else (0, {})
                calls, positions, room = _new_calls(connection, before)
            if positions == before:
                return False
            fresh = _tally(calls)
            with self._database.write() as connection:
                upsert(connection, tallied, {"id": 1, "revision": 0, "positions": {}})
                claim = update(tallied).filter_by(revision=revision)
                claim = claim.values(revision=revision + 1, positions=positions)
                if connection.execute(claim).rowcount:  # else another replica counted them first
                    _store(connection, fresh)
            return not room


def _without_names(outcomes: dict[str, int]) -> dict[str, tuple[int, int, int]]:
    """For a tally that 0.1.0 stored."""
    errors = sum(count for outcome, count in outcomes.items() if outcome not in NOT_ERRORS)
    return {OTHER: (sum(outcomes.values()), errors, 0)}


def _new_calls(
    connection: Connection, counted: dict[str, int]
) -> tuple[list[Any], dict[str, int], int]:
    """Up to a batch of calls, the positions after them, and the room left in the batch."""
    calls: list[Any] = []
    positions, room = dict(counted), _BATCH
    for chain, head in chain_lengths(connection):
        start = positions.get(chain, 0)
        if room and head > start:
            positions[chain] = end = min(head, start + room)
            room -= end - start
            query = select(*entries.c["workspace", "at", "outcome", "duration_us", "tool"]).where(
                entries.c.chain == chain,
                entries.c.position.between(start + 1, end),
                entries.c.kind == "call",
            )
            calls += connection.execute(query).all()
    return calls, positions, room


def _tally(calls: list[Any]) -> dict[tuple[str, int, int], _Tally]:
    alike = Counter(
        (workspace, at // 60_000, outcome, round(math.log2(max(us, 1)) * _STEPS_PER_DOUBLING))
        for workspace, at, outcome, us, _ in calls
    )
    found: dict[tuple[str, int, int], _Tally] = defaultdict(_Tally)
    for (workspace, minute, outcome, step), count in alike.items():
        for minutes, _ in SPANS.values():
            tally = found[workspace, minutes, (minute - minute % minutes) * 60_000]
            tally.outcomes[outcome] += count
            if outcome == "ok":
                tally.durations[str(step)] += count
    by_tool: dict[tuple[str, int, str], Used] = defaultdict(Used)
    for workspace, at, outcome, us, tool in calls:
        by_tool[workspace, at // 60_000, tool or OTHER].add(1, outcome not in NOT_ERRORS, us)
    for (workspace, minute, tool), used in by_tool.items():
        for minutes, _ in SPANS.values():
            tally = found[workspace, minutes, (minute - minute % minutes) * 60_000]
            tally.tools[tool].add(*astuple(used))
    return found


def _store(connection: Connection, fresh: dict[tuple[str, int, int], _Tally]) -> None:
    oldest = {minutes: _oldest_start(minutes, number) for minutes, number in SPANS.values()}
    for (workspace, minutes, start), tally in fresh.items():
        if start >= oldest[minutes]:
            key = {"workspace": workspace, "minutes": minutes, "start": start}
            if stored := connection.scalar(select(tallies.c.counts).filter_by(**key)):
                tally.add(stored)
            upsert(connection, tallies, key | {"counts": tally.counts()}, counts=tally.counts())
    for minutes, start in oldest.items():
        expired = (tallies.c.minutes == minutes) & (tallies.c.start < start)
        connection.execute(delete(tallies).where(expired))


def _oldest_start(minutes: int, number: int) -> int:
    length = minutes * 60_000
    return (now_ms() // length - number + 1) * length
