"""Bring a database up to this release's tables."""

import fcntl
from pathlib import Path
from typing import Final

from sqlalchemy import Connection, Engine, inspect

from toolcell.errors import SetupError

# Known without Alembic, whose import would double the start-up time of a command.
NEWEST_REVISION: Final = "0003"
MIGRATIONS: Final = Path(__file__).parent / "migrations"
_POSTGRES_LOCK: Final = 0x746F6F6C


def migrate(engine: Engine, data_dir: Path) -> None:
    with engine.connect() as connection, (data_dir / "migrate.lock").open("w") as lock:
        # Turning on SQLite's log does not wait for other processes, so they queue here.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _revision(connection) == NEWEST_REVISION:
            return
        if engine.dialect.name == "sqlite":
            # So that the file shrinks when contents are deleted. Only a new database takes this.
            connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # another replica may be at it
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})")
        _upgrade(connection)
        connection.commit()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise SetupError(f"A newer toolcell wrote this database; upgrade. ({error})") from error
