"""What a caller's latest calls gave it."""

from collections.abc import Iterator
from typing import Any, Final

from sqlalchemy import Connection, Row, func, select

from toolcell.policy import MB
from toolcell.store.ids import first_id_at
from toolcell.store.tables import entries

_SCANNED: Final = 20_000  # of the workspace's calls; the record has no index by caller
_CALLS: Final = 200
_LARGEST: Final = 1 * MB
_IN_ALL: Final = 8 * MB


def recent_results(
    connection: Connection, workspace: str, actor: str, before_ms: int
) -> Iterator[Row[Any]]:
    """Its latest successful calls with their payloads, oldest first, read one at a time."""
    parts = entries.c["arguments", "result", "report"]
    calls = select(entries.c.id).filter_by(workspace=workspace, kind="call")
    calls = calls.where(entries.c.id < first_id_at("call", before_ms + 1))
    calls = calls.order_by(entries.c.id.desc())
    oldest = connection.scalar(calls.offset(_SCANNED).limit(1)) or ""
    own = calls.filter_by(actor=actor, outcome="ok").where(entries.c.id > oldest).limit(_CALLS)
    sized = own.add_columns(*(func.length(part) for part in parts))
    ids, total = [], 0
    for call_id, *sizes in connection.execute(sized).all():
        if (size := sum(filter(None, sizes))) <= _LARGEST and (total := total + size) <= _IN_ALL:
            ids.append(call_id)
    for call_id in reversed(ids):
        query = select(*entries.c["id", "tool", "at"], *parts).filter_by(id=call_id)
        yield from connection.execute(query).all()
