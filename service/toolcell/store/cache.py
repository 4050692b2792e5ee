"""A cache in each process, which follows the changes that any process makes.

Each change moves `install.epoch` by one. If it concerns a single key, that is noted in
`invalidations`; a process that finds a step with no note drops everything.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Final

from cachetools import FIFOCache
from sqlalchemy import Connection, delete, insert, select, update

from toolcell.store.tables import install, invalidations

CACHE_BYTES: Final = 128 << 20
READ_EPOCH: Final = select(install.c.epoch)
_NOTES_KEPT: Final = 10_000


def invalidate(connection: Connection, key: str | None = None) -> None:
    """Make every process drop one key, or its whole cache, at its next request."""
    step = update(install).values(epoch=install.c.epoch + 1).returning(install.c.epoch)
    epoch = connection.execute(step).scalar_one()
    if key is not None:
        connection.execute(insert(invalidations), {"epoch": epoch, "key": key})
        connection.execute(delete(invalidations).where(invalidations.c.epoch < epoch - _NOTES_KEPT))


def stale_keys(connection: Connection, after: int, epoch: int) -> list[str] | None:
    """The keys that changed between two epochs, or None if anything may have."""
    query = select(invalidations.c.key).where(invalidations.c.epoch.between(after + 1, epoch))
    keys = list(connection.scalars(query))
    return keys if len(keys) == epoch - after else None


class Cache:
    """Bounded in bytes: a value that can be large says how large in its `footprint`."""

    def __init__(self) -> None:
        self.epoch = -1
        self.values = FIFOCache[Hashable, Any](
            CACHE_BYTES, lambda value: 2048 + getattr(value, "footprint", 0)
        )
        self.drops = 0

    def put(self, key: Hashable, value: Any, drops_before_load: int) -> None:
        if drops_before_load == self.drops:  # else it may have gone stale while it was loaded
            with suppress(ValueError):  # larger than the whole cache
                self.values[key] = value

    def drop(self, keys: list[str] | None, epoch: int) -> None:
        self.epoch, self.drops = epoch, self.drops + 1
        if keys is None:
            self.values.clear()
        for key in keys or ():
            self.values.pop(key, None)
