"""The install's one key, from which the signing and sealing keys are derived.

It lives in the database, so that every replica has it, and is sealed there with a passphrase that
does not: `TOOLCELL_SECRET_KEY`, else PostgreSQL's password, else a file in the data folder.
"""

import base64
import hashlib
import hmac
import logging
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import URL, select, update

from toolcell.errors import SetupError
from toolcell.store.database import Database, parse_url
from toolcell.store.tables import install

log = logging.getLogger("toolcell")

PASSPHRASE_VARIABLE: Final = "TOOLCELL_SECRET_KEY"
_SALT_SIZE: Final = 16


class Keys:
    def __init__(self, database: Database, known: Sequence[str] | None = None) -> None:
        """`known` are the passphrases to try, if they are not the database's own."""
        sealed = _sealed_root_key(database)
        self._root = _open(sealed, known or passphrases(database.data_dir, database.engine.url))

    def derive(self, purpose: str) -> bytes:
        """32 bytes that serve one purpose and say nothing about any other."""
        return hmac.digest(self._root, purpose.encode(), "sha256")

    def seal(self, secret: bytes) -> bytes:
        return self._sealer.encrypt(secret)

    def unseal(self, sealed: bytes) -> bytes:
        return self._sealer.decrypt(sealed)

    @cached_property
    def _sealer(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(self.derive("sealing")))


def _open(sealed: bytes, known: Sequence[str]) -> bytes:
    for passphrase in known:
        with suppress(InvalidToken):
            return _cipher(passphrase, sealed[:_SALT_SIZE]).decrypt(sealed[_SALT_SIZE:])
    raise SetupError(
        f"This database's key was sealed with another passphrase. Set {PASSPHRASE_VARIABLE} to "
        "the one first used: that variable, PostgreSQL's password, or DATA/secret.key."
    )


def _sealed_root_key(database: Database) -> bytes:
    with database.write(synced=True) as connection:
        if connection.scalar(select(install.c.sealed_key)) is None:
            salt = os.urandom(_SALT_SIZE)
            passphrase = passphrases(
                database.data_dir, database.engine.url, create=bool(database.file)
            )[0]
            fresh = salt + _cipher(passphrase, salt).encrypt(os.urandom(32))
            connection.execute(
                update(install).where(install.c.sealed_key.is_(None)).values(sealed_key=fresh)
            )
            if not passphrase:
                log.warning("With no %s or password, the key is not sealed.", PASSPHRASE_VARIABLE)
        return bytes(connection.execute(select(install.c.sealed_key)).scalar_one())


def passphrases(data_dir: Path, url: URL | str | None, *, create: bool = False) -> list[str]:
    """Each that this process has, the strongest first."""
    password = parse_url(url).password if url else None
    found = [each for each in (os.environ.get(PASSPHRASE_VARIABLE), password) if each]
    file = data_dir / "secret.key"
    if file.exists() or (create and not found):
        found.append(_passphrase_file(file))
    return [*found, ""]  # for a PostgreSQL that asks for no password; replicas share nothing else


def _passphrase_file(path: Path) -> str:
    if not path.exists():
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32))
            file.flush()
            os.fsync(file.fileno())
    return path.read_text().strip()


def _cipher(passphrase: str, salt: bytes) -> Fernet:
    stretched = hashlib.scrypt(passphrase.encode(), salt=salt, n=1 << 14, r=8, p=1, dklen=32)
    return Fernet(base64.urlsafe_b64encode(stretched))
