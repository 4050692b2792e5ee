"""MCP at `/mcp`. The SDK is large, so it loads when the first client arrives."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

from fastapi import FastAPI, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcell.api.routing import caller_of
from toolcell.errors import ToolcellError
from toolcell.lazy import import_in_thread
from toolcell.mcp import oauth
from toolcell.service import Service

# Over plain HTTP, any other name could be a foreign site's, pointed at us by DNS rebinding.
_CANNOT_BE_REBOUND = re.compile(r"https://.+|http://(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?")


@asynccontextmanager
async def serve_mcp(app: FastAPI, service: Service) -> AsyncIterator[None]:
    endpoint = _Endpoint(app, service)
    app.router.routes.insert(0, Route("/mcp", endpoint, include_in_schema=False))
    if service.policy.sign_on.issuer:
        app.router.routes.append(oauth.metadata_route(service.policy.sign_on))
    try:
        yield
    finally:
        await endpoint.close()


class _Endpoint:
    def __init__(self, app: FastAPI, service: Service) -> None:
        self._app, self._service = app, service
        self._running: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._transport: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if "origin" in request.headers and not _is_own_origin(request):
            raise ToolcellError("forbidden", "A page of another origin may not use MCP.")
        try:
            scope["caller"] = caller_of(request).as_agent()
        except ToolcellError as error:
            sign_on = self._service.policy.sign_on
            if error.status != 401 or not sign_on.issuer:
                raise
            return await oauth.challenge(sign_on, request, error)(scope, receive, send)
        # On no request, so that its first caller is not charged for loading the SDK.
        self._running = self._running or asyncio.create_task(self._run(), context=Context())
        await self._ready.wait()
        if self._transport is None:
            raise RuntimeError("MCP did not start.") from self._running.exception()
        return await self._transport(scope, receive, send)

    async def _run(self) -> None:
        try:
            await import_in_thread("toolcell.mcp.transport")
            from toolcell.mcp.transport import McpTransport

            transport = McpTransport(self._service, lambda: self._app.state.server.should_exit)
            async with transport.running():
                self._transport = transport
                self._ready.set()
                await asyncio.Future()
        finally:
            self._ready.set()

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])


def _is_own_origin(request: Request) -> bool:
    origin, host = request.headers["origin"].lower(), request.headers.get("host", "").lower()
    return origin.partition("://")[2] == host and bool(_CANNOT_BE_REBOUND.fullmatch(origin))
