"""Replacing the install's key: one transaction, which may run beside any number of replicas."""

import os
import time
from dataclasses import dataclass
from typing import Any, Final

from cryptography.fernet import InvalidToken
from sqlalchemy import Column, Connection, select, update
from sqlalchemy.exc import OperationalError

from toolcell.audit.retention import dropped_before
from toolcell.audit.signing import Signer
from toolcell.audit.verify import heads_of
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import operator
from toolcell.errors import SetupError
from toolcell.store.database import LOCK_SECONDS, Database, invalidate
from toolcell.store.ids import now_ms
from toolcell.store.keys import ROOT_SIZE, KeyRing, Keys, RetiredKey, store_ring
from toolcell.store.tables import install, metadata

SEALED_COLUMNS: Final = [
    column
    for table in metadata.sorted_tables
    for column in table.c
    if column.name.startswith("sealed_") and table is not install
]


@dataclass(frozen=True, slots=True)
class Rotation:
    public_key: dict[str, Any]
    retired_keyid: str
    resealed: int
    new_passphrase: bool


def rotate_key(database: Database, new_passphrase: str | None = None) -> Rotation:
    keys, caller = Keys(database), operator()
    with RecordWriter(database).transaction() as transaction:
        connection = transaction.connection
        _lock_out_sealing(connection)
        old = keys.reload(connection)
        retired = RetiredKey(
            Signer(old).public_key,
            now_ms(),
            heads_of(connection),
            dropped_before(connection, keys),
            old.plan_key(len(old.retired)),
        )
        new = KeyRing(os.urandom(ROOT_SIZE), old.hash_seed, (*old.retired, retired))
        resealed = sum(_reseal(connection, column, old, new) for column in SEALED_COLUMNS)
        passphrase = new_passphrase or keys.passphrase
        store_ring(connection, new, passphrase)
        invalidate(connection)
        changed = passphrase != keys.passphrase
        done = Rotation(Signer(new).public_key, retired.public_key["keyid"], resealed, changed)
        detail = {
            "keyid": done.public_key["keyid"],
            "retired_keyid": done.retired_keyid,
            "resealed": resealed,
            "new_passphrase": done.new_passphrase,
        }
        transaction.add(Entry("rotate_key", caller.workspace, caller.actor, detail))
    return done


def _lock_out_sealing(connection: Connection) -> None:
    """Wait for each transaction that has used `Keys.hold`, and keep new ones waiting.

    Replicas take these locks in any order, so this backs off before PostgreSQL would find a
    deadlock, which might end their transaction and not this one. Reads and plain calls go on.
    """
    if connection.dialect.name == "sqlite":  # which has one writer at a time
        return
    tables = ", ".join([*(column.table.name for column in SEALED_COLUMNS), install.name])
    deadline = time.monotonic() + 3 * LOCK_SECONDS
    while True:
        try:
            with connection.begin_nested():
                connection.exec_driver_sql("SET LOCAL lock_timeout = '150ms'")
                connection.exec_driver_sql(f"LOCK TABLE {tables} IN EXCLUSIVE MODE")
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
            return
        except OperationalError as error:
            if error.connection_invalidated or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _reseal(connection: Connection, column: Column[Any], old: KeyRing, new: KeyRing) -> int:
    table = column.table
    rows = connection.execute(select(*table.primary_key).where(column.is_not(None))).all()
    for row in rows:
        where = row._asdict()
        sealed = connection.execute(select(column).filter_by(**where)).scalar_one()
        try:
            secret = old.sealer.decrypt(bytes(sealed))
        except InvalidToken as error:
            raise SetupError(
                f"The key was not replaced: the secret of {'/'.join(row)} in {table.name} is "
                "damaged. Delete that row, or restore a backup."
            ) from error
        fresh = {column.name: new.sealer.encrypt(secret)}
        connection.execute(update(table).filter_by(**where).values(fresh))
    return len(rows)
