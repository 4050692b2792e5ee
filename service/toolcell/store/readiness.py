"""Whether the database takes writes just now, for a load balancer."""

import asyncio
import time
from typing import Final

from sqlalchemy import delete, insert

from toolcell.errors import ToolcellError
from toolcell.store.database import Database, unavailable
from toolcell.store.ids import new_id
from toolcell.store.tables import loose_blobs

_FRESH_SECONDS: Final = 0.5
_WAIT_SECONDS: Final = 2


class Readiness:
    """Anyone may ask, so all who ask at about the same time share one probe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._probe: asyncio.Task[bool] | None = None
        self._started = 0.0

    async def check(self) -> None:
        if self._database.standby_reason:
            raise unavailable(self._database.standby_reason)
        now = time.monotonic()
        if self._probe is None or (self._probe.done() and now > self._started + _FRESH_SECONDS):
            self._probe, self._started = asyncio.create_task(asyncio.to_thread(self._write)), now
        probe = self._probe
        await asyncio.wait([probe], timeout=_WAIT_SECONDS)
        if not (probe.done() and probe.result()):
            raise unavailable("it takes no writes")

    def _write(self) -> bool:
        try:
            with self._database.write() as connection:
                # A row of its own: a replica that froze here must hold no lock that others need.
                row = {"id": new_id("probe"), "workspace": "", "actor": "", "size": 0}
                connection.execute(insert(loose_blobs), row)
                connection.execute(delete(loose_blobs).filter_by(id=row["id"]))
        except ToolcellError:
            return False
        space = self._database.free_space()
        return space is None or space.free > 0
