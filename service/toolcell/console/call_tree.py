"""A call's inner calls and requests, as the rows of a tree in the order that they began."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

from toolcell.audit.reader import EntrySummary
from toolcell.console.request import PageRequest

MOST_STEPS: Final = 200


@dataclass(frozen=True, slots=True)
class TreeRow:
    depth: int
    title: str
    outcome: str
    failed: bool
    began_ms: float | None  # since the epoch; 0.1.0 did not time requests
    duration_ms: float | None
    call_id: str = ""  # empty for a request
    is_replayed: bool = False  # an earlier pass made it


def steps_of(request: PageRequest, call: EntrySummary) -> list[TreeRow]:
    """The call itself is first. There is one more than `MOST_STEPS` if some are left out."""
    known: dict[str, EntrySummary] = {}
    level = [call]
    while level and len(known) <= MOST_STEPS:
        ids = [each for outer in level for each in _inner_ids(outer)]
        level = request.service.entries.summaries(request.caller, ids[:MOST_STEPS]) if ids else []
        known |= {each.id: each for each in level}
    return list(_walk(call, known, 0))[: MOST_STEPS + 1]


def _walk(call: EntrySummary, known: dict[str, EntrySummary], depth: int) -> Iterator[TreeRow]:
    began, took = call.at.timestamp() * 1000 - call.duration_ms, call.duration_ms
    yield TreeRow(depth, call.tool or "", call.outcome, call.outcome != "ok", began, took, call.id)
    replayed = set(call.detail.get("replayed_calls", ()))
    branches = [
        [
            replace(step, is_replayed=True) if each in replayed else step
            for step in _walk(known[each], known, depth + 1)
        ]
        for each in _inner_ids(call)
        if each in known
    ]
    branches += [[_request(each, depth + 1)] for each in call.detail.get("requests", ())]
    for branch in sorted(branches, key=lambda steps: steps[0].began_ms or began):
        yield from branch


def _inner_ids(call: EntrySummary) -> list[str]:
    return [*call.detail.get("replayed_calls", ()), *call.detail.get("inner_calls", ())]


def _request(note: dict[str, Any], depth: int) -> TreeRow:
    title, status = f"{note['method']} {note['connection']} {note['path']}", note["status"]
    outcome, failed = str(status or "no response"), not status or status >= 400
    times = note.get("at"), note.get("duration_ms")
    return TreeRow(depth, title, outcome, failed, *times, is_replayed="replayed" in note)
