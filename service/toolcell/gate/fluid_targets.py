"""A plan's fluid targets, set apart for the approver with where its caller first saw each."""

import json
import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from sqlalchemy import Connection, Row

from toolcell import jsontext
from toolcell.audit.recent_results import recent_results
from toolcell.gate import replay_log
from toolcell.gate.views import FluidTargetView, Sighting
from toolcell.tools.targets import MOST_FLUID

_LOOKED_UP: Final = 50  # distinct values; each costs a pass over the caller's results
_AROUND: Final = 120  # bytes


class _Source(NamedTuple):
    call_id: str | None
    tool: str
    at: int
    asked: bytes
    texts: tuple[bytes, ...]


def for_caller(targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"slot": each["slot"]} | ({} if each.get("private") else {"value": each["value"]})
        for each in targets[:MOST_FLUID]
    ]


def for_approver(
    connection: Connection, approval: Row[Any], targets: list[dict[str, Any]]
) -> list[FluidTargetView]:
    views = [FluidTargetView(**each) for each in targets]
    wanted = [(view, spelt) for view in views[:_LOOKED_UP] for spelt in _spellings(view.value)]
    for source in _sources(connection, approval) if wanted else ():
        for view, spelt in wanted:
            # A result that only repeats what it was asked says nothing of where that came from.
            if view.first_seen is None and not _excerpt(spelt, source.asked):
                found = (_excerpt(spelt, text) for text in source.texts)
                if excerpt := next(filter(None, found), None):
                    view.first_seen = Sighting(**source._asdict(), excerpt=excerpt)
    return views


def _sources(connection: Connection, approval: Row[Any]) -> Iterator[_Source]:
    at = approval.created_at
    for row in recent_results(connection, approval.workspace, approval.actor, at):
        texts = (row.result or b"", row.report or b"")
        yield _Source(row.id, row.tool, row.at, row.arguments or b"", texts)
    for body in replay_log.responses(connection, approval.plan_id):
        yield _Source(None, approval.tool, at, b"", (body,))


def _spellings(value: Any) -> set[bytes]:
    """In JSON, where an API may have escaped all that is beyond ASCII."""
    if not isinstance(value, str):
        return {jsontext.dumps(value)}
    return {jsontext.dumps(value)[1:-1], json.dumps(value).encode()[1:-1]}


def _excerpt(spelt: bytes, text: bytes) -> str | None:
    """Round its first place in JSON text as a whole word, so that 13 is not found in 2013."""
    if not spelt or spelt not in text:
        return None
    literal = re.escape(spelt[:200])
    starts = rb"(?:(?<!\w%b)|(?<=\\[nrt]%b))" % (literal, literal)
    found = re.search(literal + starts + rb"(?!\w)" * (len(spelt) <= 200), text)
    around = found and text[max(found.start() - _AROUND, 0) : found.end() + _AROUND]
    return around.decode(errors="ignore") if around else None
