"""Whether another process of the service is still alive, told by a lock that dies with it."""

import contextlib
import fcntl
import secrets
import threading
from collections.abc import MutableMapping
from time import monotonic
from typing import IO, Final

from cachetools import TTLCache
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from toolcell.store.database import Database
from toolcell.store.upgrade_lock import PROCESS_FOLDER, is_locked

MISSING_SECONDS: Final = 3


class Liveness:
    def __init__(self, database: Database) -> None:
        self.process = str(secrets.randbits(63))
        self._database = database
        # Beside the database, which services with different data folders may share.
        self._folder = (database.file or database.data_dir).with_name(PROCESS_FOLDER)
        self._file: IO[str] | None = None
        self._session: Connection | None = None
        # Sweeps look more often than this forgets, for as long as a process has left anything.
        self._missing_since: MutableMapping[str, float] = TTLCache(10_000, ttl=15)
        self._looking = threading.Lock()

    def announce(self) -> None:
        """Take the lock, or take it again: PostgreSQL forgets it when it restarts."""
        if self._database.direct:
            if self._file is None:
                self._folder.mkdir(exist_ok=True)
                self._file = (self._folder / self.process).open("w")
                fcntl.flock(self._file, fcntl.LOCK_EX)
            return
        try:
            if self._session is None:
                self._session = self._database.engine.connect()
                self._session.execution_options(isolation_level="AUTOCOMMIT")
                self._session.execute(select(func.pg_advisory_lock(int(self.process))))
            if self._session.scalar(select(func.pg_is_in_recovery())):
                self.withdraw()  # after a failover, the lock must be on the new primary
        except SQLAlchemyError:
            self.withdraw()

    def is_alive(self, connection: Connection, process: str) -> bool:
        if process == self.process:
            return True
        if not self._database.direct:
            free = func.pg_try_advisory_xact_lock_shared(int(process))
            return self._may_be_back(process, is_missing=bool(connection.scalar(select(free))))
        return is_locked(self._folder / process)

    def _may_be_back(self, process: str, is_missing: bool) -> bool:
        """A live process loses its lock whenever its connection drops, and soon takes it again."""
        with self._looking:
            if not is_missing:
                self._missing_since.pop(process, None)
                return True
            since = self._missing_since[process] = self._missing_since.get(process, monotonic())
        return monotonic() - since < MISSING_SECONDS

    def withdraw(self) -> None:
        if self._file:
            (self._folder / self.process).unlink(missing_ok=True)
            self._file.close()
        if self._session:
            with contextlib.suppress(DBAPIError):
                self._session.invalidate()  # back in the pool, it would keep the lock
                self._session.close()
        self._file = self._session = None
