"""Bring a database up to this release's tables."""

import fcntl
from contextlib import nullcontext
from pathlib import Path
from typing import Final

from sqlalchemy import Connection, Engine, inspect

from toolcell.errors import SetupError
from toolcell.store.cache import invalidate
from toolcell.store.upgrade_lock import replicas_standing_by

# Known without Alembic, whose import would double the start-up time of a command.
NEWEST_REVISION: Final = "0005"
MIGRATIONS: Final = Path(__file__).parent / "migrations"
_READ_REVISION: Final = "SELECT version_num FROM alembic_version"
_POSTGRES_LOCK: Final = 0x746F6F6C


def migrate(engine: Engine, data_dir: Path) -> None:
    with engine.connect() as connection, (data_dir / "migrate.lock").open("w") as lock:
        # Turning on SQLite's log does not wait for other processes, so they queue here.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _revision(connection) == NEWEST_REVISION:
            return
        if engine.dialect.name != "sqlite":
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # another replica may be at it
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})")
        if (found := _revision(connection)) == NEWEST_REVISION:
            return
        if found and found > NEWEST_REVISION:
            raise SetupError(f"A newer toolcell wrote this database; upgrade. (revision {found})")
        with replicas_standing_by(connection, found) if found else nullcontext():
            if engine.dialect.name == "sqlite":
                # So that the file shrinks when contents are deleted. Only a new database takes it.
                connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            _upgrade(connection)
            if found:  # so that a replica that was cut off meanwhile notices at its next request
                invalidate(connection)
            connection.commit()


def has_our_tables(connection: Connection) -> bool:
    return connection.exec_driver_sql(_READ_REVISION).scalar() == NEWEST_REVISION


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql(_READ_REVISION).scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise SetupError(f"A newer toolcell wrote this database; upgrade. ({error})") from error
