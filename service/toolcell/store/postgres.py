"""What is particular to PostgreSQL: durable commits, and noticing a server that has failed."""

import select
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, Final, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.errors import IdleInTransactionSessionTimeout, ReadOnlySqlTransaction
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError

from toolcell.errors import SetupError

T = TypeVar("T")

SILENCE_SECONDS: Final = 2
_CONNECT_SECONDS: Final = 4
TICK_SECONDS: Final = 0.1

# Every commit is synced, whatever the server's default: a lost claim would run a write twice, and a
# lost entry would break its chain. The last four free the locks of a replica that has vanished.
SET_UP: Final = """
    SELECT pg_backend_pid(),
        set_config('synchronous_commit', CASE current_setting('synchronous_commit')
            WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false),
        set_config('lock_timeout', %s, false),
        set_config('idle_in_transaction_session_timeout', '60s', false),
        set_config('tcp_keepalives_idle', '30', false),
        set_config('tcp_keepalives_interval', '10', false),
        set_config('tcp_keepalives_count', '3', false)
"""
# A server that waits for its client, or for a standby that is gone, is not working.
_IS_WORKING: Final = """
    SELECT 1 FROM pg_stat_activity WHERE pid = %s AND state = 'active'
        AND wait_event_type IS DISTINCT FROM 'Client' AND wait_event IS DISTINCT FROM 'SyncRep'
"""


class WatchedConnection(psycopg.Connection[Any]):
    """Gives up on a silent server, unless a second connection finds it working on the query.

    A fixed timeout would have to outlast the longest query, and TCP's own misses a stuck proxy.
    """

    options: Mapping[str, Any] = {}
    backend: int | None = None

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        kwargs["interval"] = TICK_SECONDS
        return super().wait(self._watch(gen), *args[1:], **kwargs)

    def _watch(self, steps: PQGen[T]) -> PQGen[T]:
        silent_ticks = 0
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                silent_ticks = 0 if ready else silent_ticks + 1
                if silent_ticks * TICK_SECONDS >= SILENCE_SECONDS:
                    if not is_working(self.options, self.backend) and not self._has_answered():
                        self.pgconn.finish()
                        raise psycopg.OperationalError("the server does not answer")
                    silent_ticks = 0
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _has_answered(self) -> bool:
        return has_input(self, TICK_SECONDS)


def has_input(connection: psycopg.BaseConnection[Any], seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def is_working(options: Mapping[str, Any], backend: int | None) -> bool:
    """Whether a new connection finds that server process at work on a query."""
    if backend is None:
        return False
    options = {**options, "connect_timeout": 2, "autocommit": True}
    try:
        with closing(WatchedConnection.connect(**options)) as other:
            return other.execute(_IS_WORKING, [backend]).fetchone() is not None
    except psycopg.Error:
        return False


def connect_options(given: Mapping[str, Any]) -> dict[str, Any]:
    return {"connect_timeout": _CONNECT_SECONDS, **given}


def make_engine(url: URL, lock_seconds: float) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        pool_size=8,
        max_overflow=5,
        pool_timeout=lock_seconds,
        hide_parameters=True,
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, _args: Any, given: dict[str, Any]) -> Any:
        options = connect_options(given)
        connection = WatchedConnection.connect(**options)
        connection.options = options
        try:
            [(connection.backend, *_)] = connection.execute(SET_UP, [f"{lock_seconds}s"])
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    @event.listens_for(engine, "handle_error")
    def reconnect(context: ExceptionContext) -> OperationalError | None:
        cause = context.original_exception
        if not isinstance(cause, ReadOnlySqlTransaction | IdleInTransactionSessionTimeout):
            return None
        context.is_disconnect = True  # after a failover, the same name leads to the new primary
        return OperationalError(None, None, cause)

    return engine


def check_keeps_sessions(engine: Engine) -> None:
    """Behind a pooler that does not, locks and prepared statements pass between its clients."""
    with engine.connect() as first, engine.connect() as second:
        backends: dict[Connection, set[int | None]] = {first: set(), second: set()}
        for connection in (first, first, second, second, first):  # unevenly, for a round robin
            backends[connection].add(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())
            connection.rollback()
    if backends[first] & backends[second] or len(backends[first] | backends[second]) > 2:
        raise SetupError(
            "The database is behind a pooler that shares its sessions. "
            "Set PgBouncer's `pool_mode` to `session`, or connect to PostgreSQL itself."
        )


def stream_rows(connection: Connection, sql: str) -> Iterator[tuple[Any, ...]]:
    driver: Any = connection.connection.driver_connection
    try:
        yield from driver.cursor().stream(sql)
    except psycopg.Error as error:
        connection.invalidate()
        raise OperationalError(sql, None, error) from error
