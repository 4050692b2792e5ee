"""The install's one key, from which the signing and sealing keys are derived.

It lives in the database, so that every replica has it, and is sealed there with a passphrase that
does not: `TOOLCELL_SECRET_KEY`, else PostgreSQL's password, else a file in the data folder.
`audit/rotation.py` replaces it, perhaps while this process runs.
"""

import base64
import hashlib
import hmac
import logging
import os
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import URL, Connection, select, update

from toolcell.errors import SetupError, ToolcellError
from toolcell.store.database import Database, parse_url, unavailable
from toolcell.store.tables import install

log = logging.getLogger("toolcell")

PASSPHRASE_VARIABLE: Final = "TOOLCELL_SECRET_KEY"
NEW_PASSPHRASE_VARIABLE: Final = "TOOLCELL_NEW_SECRET_KEY"
ROOT_SIZE: Final = 32
_SALT_SIZE: Final = 16
_OVERLAP_SECONDS: Final = 10  # for a row that was read just before a rotation
_READ_KEY: Final = select(install.c.sealed_key)


class PassphraseChanged(ToolcellError):
    REASON: Final = "its key has a new passphrase, which this replica must be restarted with"

    def __init__(self) -> None:
        super().__init__("store_unavailable", unavailable(self.REASON).message)


class RetiredKey(msgspec.Struct, frozen=True):
    """What is kept of a replaced key. None of it can sign, or open a credential."""

    public_key: dict[str, Any]
    retired_at: int
    heads: dict[str, tuple[int, str]]  # how far the record had got; it vouches for nothing later
    dropped_before: int  # the latest cutoff of retention that it had sealed
    plan_key: bytes  # for the plans that began under it


class KeyRing(msgspec.Struct, frozen=True):
    root: bytes
    hash_seed: int  # outlives rotations, so that each pass of a plan orders its sets alike
    retired: tuple[RetiredKey, ...] = ()

    def derive(self, purpose: str) -> bytes:
        return _derive(self.root, purpose)

    @property
    def sealer(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(self.derive("sealing")))

    def plan_key(self, generation: int) -> bytes:
        is_retired = generation < len(self.retired)
        return self.retired[generation].plan_key if is_retired else self.derive("plans")


class Keys:
    def __init__(self, database: Database, known: Sequence[str] | None = None) -> None:
        """`known` are the passphrases to try, if they are not the database's own."""
        self._database = database
        self._sealed = _sealed_key(database)
        self._known = known or passphrases(database.data_dir, database.engine.url)
        self.ring, self.passphrase = _open(self._sealed, self._known)
        self._previous, self._previous_until = self.ring, 0.0
        self._unopenable = b""
        self._reloading = threading.Lock()

    @property
    def generation(self) -> int:
        """How many times the key has been replaced."""
        return len(self.ring.retired)

    def derive(self, purpose: str) -> bytes:
        """32 bytes that serve one purpose and say nothing about any other, until a rotation."""
        return self.ring.derive(purpose)

    def derive_for_plan(self, generation: int, purpose: str) -> bytes:
        """Like `derive` under that generation's key, and the same after a rotation."""
        if generation > self.generation:
            self._reload_alone()
        return _derive(self.ring.plan_key(generation), purpose)

    def seal(self, secret: bytes) -> bytes:
        """For something short-lived, such as a cookie. A rotation makes it unreadable."""
        return self.ring.sealer.encrypt(secret)

    def seal_for_row(self, connection: Connection, secret: bytes) -> bytes:
        """For a `sealed_*` column that this transaction writes. A rotation seals those anew."""
        return self.hold(connection).sealer.encrypt(secret)

    def unseal(self, sealed: bytes) -> bytes:
        with suppress(InvalidToken):
            return self.ring.sealer.decrypt(sealed)
        self._reload_alone()
        if time.monotonic() < self._previous_until:
            with suppress(InvalidToken):
                return self._previous.sealer.decrypt(sealed)
        return self.ring.sealer.decrypt(sealed)

    def hold(self, connection: Connection) -> KeyRing:
        """The current key, which no rotation replaces until this write transaction ends."""
        connection.execute(select(install.c.id).with_for_update(read=True, key_share=True))
        return self.reload(connection)

    def reload(self, connection: Connection) -> KeyRing:
        """The current key, or `PassphraseChanged`."""
        if connection.scalar(_READ_KEY) != self._sealed:
            with self._reloading:  # and read again, so that a slow thread puts no older key back
                self._adopt(bytes(connection.execute(_READ_KEY).scalar_one()))
        return self.ring

    def _reload_alone(self) -> None:
        with self._database.read() as connection:
            self.reload(connection)

    def _adopt(self, sealed: bytes) -> None:
        if sealed == self._sealed:
            return
        if sealed == self._unopenable:  # stretching each passphrase again would be slow
            raise PassphraseChanged
        # Never from a sealed key to an unsealed one, which anyone who can write the row could make.
        known = [each for each in self._known if each or not self.passphrase]
        try:
            ring, self.passphrase = _open(sealed, known)
        except SetupError as error:
            self._unopenable = sealed
            raise PassphraseChanged from error
        self._previous, self._previous_until = self.ring, time.monotonic() + _OVERLAP_SECONDS
        self.ring, self._sealed = ring, sealed


def store_ring(connection: Connection, ring: KeyRing, passphrase: str) -> None:
    sealed = _seal(msgspec.msgpack.encode(ring), passphrase)
    connection.execute(update(install).values(sealed_key=sealed))


def _derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


def _seal(content: bytes, passphrase: str) -> bytes:
    salt = os.urandom(_SALT_SIZE)
    return salt + _cipher(passphrase, salt).encrypt(content)


def _open(sealed: bytes, known: Sequence[str]) -> tuple[KeyRing, str]:
    """The keys, and the passphrase that opened them."""
    for passphrase in known:
        with suppress(InvalidToken):
            content = _cipher(passphrase, sealed[:_SALT_SIZE]).decrypt(sealed[_SALT_SIZE:])
            if len(content) > ROOT_SIZE:
                return msgspec.msgpack.decode(content, type=KeyRing), passphrase
            # An install's first key is stored bare.
            return KeyRing(content, int.from_bytes(_derive(content, "hash seed")[:4])), passphrase
    which = "another passphrase" if any(known) else "a passphrase, and none was given"
    raise SetupError(
        f"This database's key was sealed with {which}. Set {PASSPHRASE_VARIABLE} to it. If you "
        "never set one, it is PostgreSQL's password at the first start, or the text of secret.key "
        "in the original data folder."
    )


def _sealed_key(database: Database) -> bytes:
    with database.write(synced=True) as connection:
        if connection.scalar(_READ_KEY) is None:
            passphrase = passphrases(
                database.data_dir, database.engine.url, create=bool(database.file)
            )[0]
            fresh = _seal(os.urandom(ROOT_SIZE), passphrase)
            connection.execute(
                update(install).where(install.c.sealed_key.is_(None)).values(sealed_key=fresh)
            )
            if not passphrase:
                log.warning("With no %s or password, the key is not sealed.", PASSPHRASE_VARIABLE)
        return bytes(connection.execute(_READ_KEY).scalar_one())


def passphrases(data_dir: Path, url: URL | str | None, *, create: bool = False) -> list[str]:
    """Each that this process has, the strongest first."""
    password = parse_url(url).password if url else None
    found = [each for each in (os.environ.get(PASSPHRASE_VARIABLE), password) if each]
    file = data_dir / "secret.key"
    if file.exists() or (create and not found):
        found.append(_passphrase_file(file))
    if coming := os.environ.get(NEW_PASSPHRASE_VARIABLE):
        found.append(coming)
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
