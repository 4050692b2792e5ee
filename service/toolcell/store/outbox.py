"""Rows that a webhook must tell of. A column of each holds the time of the last try."""

from dataclasses import dataclass
from typing import Any, Final

from sqlalchemy import Column, ColumnElement, Connection, Select, select, update

from toolcell.store.ids import now_ms

_RETRY_MS: Final = 10_000
_DELIVERED: Final = 1 << 62
_AT_ONCE: Final = 50


@dataclass(frozen=True, slots=True)
class Outbox:
    """One type of event. A row is told of for as long as `is_open`, until that succeeds."""

    type: str
    id: Column[Any]
    is_open: ColumnElement[bool]
    tried_at: Column[Any]
    data: Select[Any]  # what is told, with the event's `id`
    id_suffix: str = ""  # for its `webhook-id`, where one row can give two types of event

    def due(self, connection: Connection) -> list[str]:
        return list(connection.scalars(select(self.id).where(self._is_due()).limit(_AT_ONCE)))

    def claim(self, connection: Connection, ids: list[str]) -> list[dict[str, Any]]:
        """The data of those that no other replica has claimed first."""
        claim = update(self.id.table).where(self.id.in_(ids), self._is_due())
        claimed = connection.scalars(claim.values({self.tried_at: now_ms()}).returning(self.id))
        rows = connection.execute(self.data.where(self.id.in_(claimed.all())))
        return [row._asdict() for row in rows]

    def mark_delivered(self, connection: Connection, event_id: str) -> None:
        done = update(self.id.table).where(self.id == event_id)
        connection.execute(done.values({self.tried_at: _DELIVERED}))

    def _is_due(self) -> ColumnElement[bool]:
        return self.is_open & (self.tried_at.is_(None) | (self.tried_at < now_ms() - _RETRY_MS))
