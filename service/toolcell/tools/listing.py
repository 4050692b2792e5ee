"""What listings and the search index need to know about many tools at once."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, func, select

from toolcell.caller import Caller
from toolcell.store.tables import reviews, tools, versions
from toolcell.tools.catalog import served_to, visible_to
from toolcell.tools.version import select_versions


def count_names(connection: Connection, caller: Caller | None = None) -> int:
    """Those that a caller sees, or all. A new name moves this, though not the cache's epoch."""
    query = select(func.count()).select_from(tools)
    return connection.execute(query.where(visible_to(caller)) if caller else query).scalar_one()


def visible_names(connection: Connection, caller: Caller) -> list[str]:
    query = select(tools.c.name).where(visible_to(caller)).order_by(tools.c.name)
    return list(connection.scalars(query))


def preferred(connection: Connection, caller: Caller, limit: int) -> dict[str, bool]:
    """Pinned tools, the caller's own, reviewed ones, then the rest; of each the newest.

    Returns whether each is pinned, by name.
    """
    reviewed = (versions.c.authored_by == "human") | reviews.c.endorsed_by.is_not(None)
    best = (tools.c.pinned, tools.c.owner == caller.actor, reviewed, tools.c.updated_at)
    query = (
        select_versions()
        .with_only_columns(tools.c.name, tools.c.pinned)
        .where(served_to(caller), reviews.c.quarantine_reason.is_(None))
        .order_by(*(each.desc() for each in best), tools.c.name)
    )
    return {row.name: row.pinned for row in connection.execute(query.limit(limit))}


def served(connection: Connection, caller: Caller, names: Collection[str]) -> dict[str, Row[Any]]:
    """The version that each name means to this caller. A session's own tool wins its name."""
    query = select_versions().where(served_to(caller), tools.c.name.in_(names))
    return {row.name: row for row in connection.execute(query.order_by(tools.c.session))}


def shared_stamp(connection: Connection, workspace: str) -> tuple[Any, ...]:
    """Changes whenever `update_times` does, and costs less."""
    # A sum, unlike a maximum, also moves for a replica whose clock is behind.
    totals = select(func.count(tools.c.id), func.sum(tools.c.updated_at))
    return tuple(connection.execute(totals.filter_by(workspace=workspace, session="")).one())


def update_times(connection: Connection, workspace: str) -> dict[str, int]:
    """When each shared tool last changed, by name."""
    query = select(tools.c.name, tools.c.updated_at).filter_by(workspace=workspace, session="")
    return {row.name: row.updated_at for row in connection.execute(query)}
