"""The data folder: finding it, and finding through it a running service and a token for that."""

import fcntl
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Final

from toolcell.cli.options import Role
from toolcell.errors import SetupError

if TYPE_CHECKING:
    from toolcell.auth.tokens import IssuedToken
    from toolcell.policy import Policy
    from toolcell.store.database import Database

NAME: Final = ".toolcell"
SQLITE: Final = "toolcell.db"
_ADDRESSES: Final = "cli/address*.json"  # one for each service
_STRONG_TOKEN_SECONDS: Final = 12 * 3600


def find(given: Path | None) -> Path:
    """The nearest folder upward that is ours, as git finds its own; else a new one here."""
    if given:
        return given
    here = Path.cwd()
    for parent in here.parents if not (here / NAME).exists() else ():
        if (parent / NAME).is_dir() and (parent / NAME).stat().st_uid == os.getuid():
            return parent / NAME
    return Path(NAME)


def policy_of(data: Path, given: Path | None) -> "Policy":
    from toolcell.policy import load_policy, make_policy

    file = given or data / "policy.toml"
    return load_policy(file) if given or file.exists() else make_policy()


@contextmanager
def database(data: Path, url: str | None, *, create: bool = False) -> Iterator["Database"]:
    from toolcell.store.database import Database

    if not url and (running(data) or {}).get("database_elsewhere"):
        raise SetupError("This service has its own --database. Set TOOLCELL_DATABASE to that URL.")
    if not create and not holds_a_record(data, url):
        where = "at that --database" if url else f"in {data.absolute()}"
        raise SetupError(f"There is no toolcell database {where}.")
    with closing(Database(data, url)) as opened:
        yield opened


def issue_token(opened: "Database", workspace: str, **wanted: Any) -> "IssuedToken":
    from toolcell.audit.writer import RecordWriter
    from toolcell.auth.tokens import NewToken, Tokens
    from toolcell.caller import operator
    from toolcell.models import Name
    from toolcell.policy import make_policy

    class Wanted(NewToken):
        workspace: Name

    new = Wanted.parse({"workspace": workspace, **wanted})
    return Tokens(RecordWriter(opened), make_policy()).create(operator(workspace), new)


def announce(data: Path, url: str, *, database_elsewhere: bool) -> IO[str]:
    """Leave the service's address. It counts for as long as the returned file stays open."""
    for path in data.glob(_ADDRESSES):
        if not _live_address(path):
            path.unlink(missing_ok=True)
    address = {"url": url, "database_elsewhere": database_elsewhere}
    own = _ADDRESSES.replace("*", f"-{time.time_ns()}-{os.getpid()}")
    return _publish(data / own, json.dumps(address))


def running(data: Path) -> dict[str, Any] | None:
    """What the newest live service announced."""
    newest_first = sorted(data.glob(_ADDRESSES), reverse=True)
    return next(filter(None, map(_live_address, newest_first)), None)


def _live_address(path: Path) -> dict[str, Any] | None:
    """A dead service's port may be anyone's, and gets no token."""
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(file))
    return None


def kept_token(data: Path, role: Role) -> str | None:
    kept = data / f"cli/{role}.token"
    return kept.read_text() if kept.exists() else None


def new_token(data: Path, address: dict[str, Any], role: Role) -> str:
    """A token named `cli`. It is kept in the folder, since opening the database is slow."""
    url = os.environ.get("TOOLCELL_DATABASE") if address["database_elsewhere"] else None
    # An agent's token lasts, as `toolcell mcp` may hold it for weeks.
    seconds = None if role == "agent" else _STRONG_TOKEN_SECONDS
    with database(data, url) as opened:
        issued = issue_token(opened, "default", role=role, name="cli", expires_in_seconds=seconds)
    _publish(data / f"cli/{role}.token", issued.token).close()
    return issued.token


def holds_a_record(data: Path, url: str | None) -> bool:
    """Asked first, since opening would make a new database, which any check would pass."""
    from sqlalchemy import URL, NullPool, create_engine, inspect, make_url
    from sqlalchemy.exc import ArgumentError, DBAPIError

    try:
        address = make_url(url) if url else URL.create("sqlite", database=str(data / SQLITE))
        if address.get_backend_name() != "sqlite":
            address = address.set(drivername="postgresql+psycopg")
            address = address.update_query_dict({"connect_timeout": "10"})
        elif not Path(address.database or "").is_file():
            return False
        return inspect(create_engine(address, poolclass=NullPool)).has_table("entries")
    except (ArgumentError, DBAPIError) as error:
        cause = getattr(error, "orig", error)
        raise SetupError(f"The database cannot be opened: {cause}") from error


def _publish(path: Path, content: str) -> IO[str]:
    """Put a private, locked file in place, whole."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    file = os.fdopen(descriptor, "w")
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(content)
    file.flush()
    os.replace(draft, path)
    return file
