"""The two clients."""

import copy
import functools
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Concatenate, Final, ParamSpec, Self, TypeVar

import httpx2

from ._models import Session
from ._operations import Operations
from ._requester import Requester
from ._wire import AsyncWire, BlockingWire, Wire, finish

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_URL: Final = "http://127.0.0.1:8750"
# The longest call takes an hour, and may first have to install dependencies.
_TIMEOUT: Final = httpx2.Timeout(4200, connect=10)


def _blocking(
    operation: Callable[Concatenate[Operations, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(operation(Operations(client._requester), *args, **kwargs))

    return method


class _Base:
    _wire: ClassVar[Callable[..., Wire]]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        as_agent: bool = False,
        retries: int = 3,
        **http_options: Any,
    ) -> None:
        """`url` and `token` default to TOOLCELL_URL and TOOLCELL_TOKEN.

        `as_agent` lowers a stronger token for as long as a model chooses what is sent.
        Further options, such as `timeout` or `verify`, go to httpx2.
        """
        url = (url or os.environ.get("TOOLCELL_URL") or DEFAULT_URL).strip().rstrip("/")
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise ValueError(f"The URL {url!r} cannot be used: {error}") from error
        if address.scheme not in ("http", "https") or not address.host:
            raise ValueError(f"The URL must look like {DEFAULT_URL}, and {url!r} does not.")
        if token is None:  # an empty one must not turn into the environment's, maybe a stronger one
            token = os.getenv("TOOLCELL_TOKEN", "")
        headers = _credentials(token, as_agent)
        defaults = {
            "timeout": _TIMEOUT,
            "verify": address.scheme == "https",  # loading certificates is slow, and HTTP uses none
            "trust_env": address.host not in ("127.0.0.1", "::1", "localhost"),  # no proxy
        }
        self.session_id: str | None = None  # if `session` made this client
        self._requester = Requester(
            type(self)._wire(**defaults | http_options), url, headers, retries
        )

    @property
    def mcp_url(self) -> str:
        return f"{self._requester.url}/mcp"

    @property
    def headers(self) -> dict[str, str]:
        """For an MCP client that is to act as this one. They hold the token."""
        return dict(self._requester.headers)

    def _in_session(self, session: Session) -> Self:
        other, headers = copy.copy(self), _credentials(session.token, as_agent=False)
        other._requester, other.session_id = replace(self._requester, headers=headers), session.id
        return other


class Client(_Base):
    """The blocking client. Threads may share one."""

    _wire = BlockingWire

    submit = _blocking(Operations.submit)
    tool = _blocking(Operations.tool)
    tools = _blocking(Operations.tools)
    search = _blocking(Operations.search)
    definitions = _blocking(Operations.definitions)
    dispatch = _blocking(Operations.dispatch)
    call = _blocking(Operations.call)
    run = _blocking(Operations.run)
    resume = _blocking(Operations.resume)
    start = _blocking(Operations.start)
    start_run = _blocking(Operations.start_run)
    start_approved = _blocking(Operations.start_approved)
    wait = _blocking(Operations.wait)
    cancel = _blocking(Operations.cancel)
    wait_for_approval = _blocking(Operations.wait_for_approval)
    cancel_approval = _blocking(Operations.cancel_approval)
    record = _blocking(Operations.record)
    value = _blocking(Operations.value)
    endorse = _blocking(Operations.endorse)
    upload = _blocking(Operations.upload)
    file = _blocking(Operations.file)
    files = _blocking(Operations.files)
    folder = _blocking(Operations.folder)
    delete_file = _blocking(Operations.delete_file)
    download = _blocking(Operations.download)
    open_session = _blocking(Operations.open_session)
    end_session = _blocking(Operations.end_session)
    pending_approvals = _blocking(Operations.pending_approvals)
    approval = _blocking(Operations.approval)
    approve = _blocking(Operations.approve)
    deny = _blocking(Operations.deny)
    ask_user = _blocking(Operations.ask_user)
    set_rule = _blocking(Operations.set_rule)
    rules = _blocking(Operations.rules)
    delete_rule = _blocking(Operations.delete_rule)
    request = _blocking(Operations.request)
    items = _blocking(Operations.items)

    @contextmanager
    def session(self, bind: Mapping[str, Any] | None = None, **options: Any) -> Iterator[Self]:
        """A client for a new session, which ends with the block. It shares these connections.

        `options` are those of `open_session`, such as `allow`, `trusted_text` and `ask`.
        """
        session = self.open_session(bind, **options)
        try:
            yield self._in_session(session)
        finally:
            self.end_session(session.id)

    def close(self) -> None:
        self._requester.wire.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base, Operations):
    """`Client` for asyncio. Cancelling a read-only call stops the tool."""

    _wire = AsyncWire

    @asynccontextmanager
    async def session(
        self, bind: Mapping[str, Any] | None = None, **options: Any
    ) -> AsyncIterator[Self]:
        session = await self.open_session(bind, **options)
        try:
            yield self._in_session(session)
        finally:
            await self.end_session(session.id)

    async def close(self) -> None:
        await self._requester.wire.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _credentials(token: str, as_agent: bool) -> dict[str, str]:
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise ValueError("Pass a token, or set TOOLCELL_TOKEN; `toolcell token create` makes one.")
    return {"Authorization": f"Bearer {token}"} | ({"Toolcell-As": "agent"} if as_agent else {})
