"""A replica stands by while the database is not one that it can safely use.

That is so during and after an upgrade by a newer release, and when the key has a passphrase that
this replica lacks. It refuses new work, finishes its calls, and then writes nothing more. If the
reason goes away, as when a migration fails, it serves again.
"""

import asyncio
import logging
from typing import Final

from sqlalchemy import Connection

from toolcell.calls.running import RunningCalls
from toolcell.store.database import Database, unavailable
from toolcell.store.keys import Keys, PassphraseChanged
from toolcell.store.liveness import Liveness
from toolcell.store.migrate import has_our_tables
from toolcell.store.upgrade_lock import is_upgrade_under_way

log = logging.getLogger("toolcell")

_DRAIN_SECONDS: Final = 30  # at most; nothing is served until the slowest replica has finished


class Standby:
    def __init__(
        self, database: Database, keys: Keys, liveness: Liveness, running: RunningCalls
    ) -> None:
        self._database, self._keys = database, keys
        self._liveness, self._running = liveness, running
        self._is_draining = False

    async def check_after_refresh(self) -> None:
        """Upgrades and rotations empty the cache, so the very next request finds them."""
        await self._database.cached(Standby, self._notice)
        if self._database.standby_reason:
            raise unavailable(self._database.standby_reason)

    async def watch(self) -> None:
        database = self._database
        if not database.is_fenced:
            await asyncio.to_thread(self._liveness.announce)
        if await database.query(self._notice):
            await self._stand_by()
        elif database.standby_reason:
            # In this order, so that an upgrade either waits for this replica or is seen by it.
            await asyncio.to_thread(self._liveness.announce)
            if not await database.query(self._notice):
                self._resume()

    async def _stand_by(self) -> None:
        if not self._is_draining:
            self._is_draining = True
            log.warning("This replica takes no new work: %s.", self._database.standby_reason)
            self._running.start_draining(at_most=_DRAIN_SECONDS)
        if self._running.is_idle and not self._database.is_fenced:
            await asyncio.to_thread(self._database.fence)
            # A call that slipped in before the fence must still be able to record its end.
            self._database.is_fenced = self._running.is_idle
        if self._database.is_fenced:
            await asyncio.to_thread(self._liveness.withdraw)

    def _resume(self) -> None:
        log.warning("This replica serves again.")
        if self._is_draining:
            self._is_draining, self._running.drain_until = False, None
        self._database.standby_reason, self._database.is_fenced = "", False

    def _notice(self, connection: Connection) -> bool:
        """True if there is a reason to stand by."""
        if reason := self._find_reason(connection):
            self._database.standby_reason = reason
        return bool(reason)

    def _find_reason(self, connection: Connection) -> str:
        if is_upgrade_under_way(connection):
            return "a newer toolcell is upgrading it"
        if not has_our_tables(connection):
            return "a newer toolcell has upgraded it, and this replica is older"
        try:
            self._keys.reload(connection)
        except PassphraseChanged:
            return PassphraseChanged.REASON
        return ""
