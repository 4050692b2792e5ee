"""How a newer release gets the database to itself before it migrates.

It takes the upgrade lock. Each running replica sees that, finishes its calls, and lets go of its
own lock (`liveness.py`). All these locks die with their process.
"""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from sqlalchemy import Connection, func, select

from toolcell.errors import SetupError

log = logging.getLogger("toolcell")

PROCESS_FOLDER: Final = "toolcell-processes"
WAIT_SECONDS: Final = 300
_FIRST_TO_STAND_BY: Final = "0003"  # the replicas of earlier revisions never look at the lock
_EXIT_SECONDS: Final = 3  # for the database to notice one that has just stopped
_FILE: Final = "toolcell-upgrade.lock"
_POSTGRES_LOCK: Final = 0x746F6F6D
# A replica's lock is a random 63-bit number, whose high half is `classid`.
_COUNT_REPLICAS: Final = """
    SELECT count(*) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND classid <> 0 AND mode = 'ExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@contextmanager
def replicas_standing_by(connection: Connection, revision: str) -> Iterator[None]:
    """Wait until no replica uses the database, which is at `revision`. Commit inside the block."""
    with ExitStack() as stack:
        if file := _beside_sqlite(connection, _FILE):
            fcntl.flock(stack.enter_context(file.open("w")), fcntl.LOCK_EX)
        else:
            connection.execute(select(func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
        will_stand_by = revision >= _FIRST_TO_STAND_BY
        deadline = time.monotonic() + (WAIT_SECONDS if will_stand_by else _EXIT_SECONDS)
        if will_stand_by and (count := _count_replicas(connection)):
            log.warning("Waiting for older replicas (%d) to finish their calls.", count)
        while count := _count_replicas(connection):
            if time.monotonic() > deadline:
                remedy = "Try again when their calls have ended" if will_stand_by else "Stop them"
                raise SetupError(
                    f"The database was not upgraded: replicas of an older toolcell ({count}) are "
                    f"still using it. {remedy}."
                )
            time.sleep(0.1)
        yield


def is_upgrade_under_way(connection: Connection) -> bool:
    if file := _beside_sqlite(connection, _FILE):
        return is_locked(file)
    return not connection.scalar(select(func.pg_try_advisory_xact_lock_shared(_POSTGRES_LOCK)))


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _count_replicas(connection: Connection) -> int:
    if folder := _beside_sqlite(connection, PROCESS_FOLDER):
        of_first_release = folder.with_name("processes")
        return sum(map(is_locked, [*folder.glob("[0-9]*"), *of_first_release.glob("[0-9]*")]))
    return int(connection.exec_driver_sql(_COUNT_REPLICAS).scalar_one())


def _beside_sqlite(connection: Connection, name: str) -> Path | None:
    if connection.dialect.name != "sqlite":
        return None
    return Path(str(connection.engine.url.database)).resolve().with_name(name)
