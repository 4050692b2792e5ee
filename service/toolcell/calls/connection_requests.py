"""The requests that one call makes through its connections."""

import asyncio
from functools import partial
from typing import Any

from toolcell import jsontext
from toolcell.calls.call import Call, Message
from toolcell.calls.impatience import WriteRetries, read_while_wanted
from toolcell.connections.definition import Offer
from toolcell.connections.registry import Connections, Granted
from toolcell.connections.request import CheckedRequest, admit, read_head
from toolcell.connections.targets import check_targets
from toolcell.connections.transport import NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB
from toolcell.provenance import labels
from toolcell.schema import cpu_limit
from toolcell.store.ids import now_ms
from toolcell.tools.version import RUN, Version


class DryRunEnded(ToolcellError):
    """Stops the tool at its first request, which is in the details."""


class ConnectionRequests:
    """Answers a call's REQUEST frames. What it raises ends the call, whatever the tool catches."""

    def __init__(
        self,
        connections: Connections,
        grants: dict[str, Granted],
        call: Call,
        *,
        writes: bool,
    ) -> None:
        self.base_urls = {name: each.stored.definition.base_url for name, each in grants.items()}
        self._connections = connections
        self._limits = connections.transport.limits
        self._call = call
        self._may_write = writes
        self._asked = 0
        self._retries = WriteRetries(call.warnings)
        self._noted: list[dict[str, Any]] = []

    async def answer(self, head: dict[str, Any], body: bytes) -> Message:
        wanted = read_head(head)
        self._check_limits(body)
        grants = await self._connections.granted(self._call.version)  # one may have been revoked
        if (granted := grants.get(wanted.connection)) is None:
            raise ToolcellError("grant_required", "The tool asked for a connection it never named.")
        rules = granted.stored.definition, granted.stored.credential.headers
        request = await cpu_limit.inline_or_thread(admit, wanted, body, *rules)
        if request.writes:
            await self._check_write(granted, request)
        if self._call.sent.dry_run:
            raise DryRunEnded("cancelled", "A dry run sends nothing.", self._preview(request))
        try:
            if request.writes:
                response = await self._retries.once(
                    request, wanted.headers, lambda: self._write(granted, request)
                )
            else:
                response = await read_while_wanted(self._send(granted, request, wanted.timeout))
        except NoResponse as error:
            message = f"The connection {request.connection!r} gave no response: {error}."
            if request.writes:  # not the tool's to retry
                raise ToolcellError("execution_failed", message, retryable=True) from error
            return {"error": message, "timed_out": error.timed_out, "sent": error.sent}, b""
        headers = [[part.decode("latin-1") for part in pair] for pair in response.headers]
        reply = {"status": response.status, "headers": headers, "write": bool(request.writes)}
        return reply, response.body

    def _check_limits(self, body: bytes) -> None:
        limits = self._limits
        self._asked += 1
        if self._asked > limits.requests_per_call:
            message = f"The tool passed its limit of {limits.requests_per_call} requests a call."
            raise ToolcellError("resource_limit", message, {"limit": "requests_per_call"})
        if len(body) > limits.body_mb * MB:
            message = f"The request is larger than the limit of {limits.body_mb} MB."
            raise ToolcellError("resource_limit", message, {"limit": "body_mb"})

    async def _check_write(self, granted: Granted, request: CheckedRequest) -> None:
        details = {"connection": request.connection}
        if not self._may_write:
            message = f"{request.route} is a write, and this call is read_only. It was not sent."
            raise ToolcellError("forbidden", message, details)
        if not granted.writes:
            message = f"{request.route} is a write, and this tool is granted only reads."
            raise ToolcellError("grant_required", message, details)
        check = partial(check_targets, request, self._call.caller, self._call.slots)
        large = len(request.body) > 16 * KB
        request.targets, request.fluid = await asyncio.to_thread(check) if large else check()

    async def _write(self, granted: Granted, request: CheckedRequest) -> Response:
        def shown(key: str) -> dict[str, Any]:
            request.headers["idempotency-key"] = key
            return request.shown()

        effects = self._call.effects
        return await effects.send_request(shown, lambda: self._send(granted, request, None))

    async def _send(
        self, granted: Granted, request: CheckedRequest, patience: float | None
    ) -> Response:
        call, url = self._call, request.url.raw_path
        # Noted first, so that one which never returns is there too. The entry's detail outlives
        # retention, so the query and the bodies are in it only by digest.
        note: dict[str, Any] = {
            "connection": request.connection,
            "method": request.method,
            "path": url.partition(b"?")[0][:500].decode(),
            "status": None,
            "at": now_ms(),
            "request_digest": jsontext.digest(url + b"\n" + request.body),
        }
        self._noted.append(note)
        call.entry.detail["requests"] = self._noted
        call.labels = labels.join(call.labels, labels.FLUID)
        response = await self._connections.send(granted.stored, request, patience)
        note |= {"status": response.status, "response_digest": jsontext.digest(response.body)}
        note["duration_ms"] = now_ms() - note["at"]
        return response

    def _preview(self, request: CheckedRequest) -> dict[str, Any]:
        call = self._call
        preview = {"route": request.route, "write": bool(request.writes)}
        # It may hold bound and referenced values, which only the tool's author could get at.
        unseen = call.sent.refs or call.version.bindings(call.caller) or call.settings.values
        if unseen and not call.caller.oversees(call.version.owner):
            return preview | {"connection": request.connection, "method": request.method}
        return preview | request.shown()


def egress_advice(offers: list[Offer], version: Version) -> str:
    """How code that reached for the network could get what it wanted."""
    named = version.contract.connections
    if not offers:
        return " An API is reached through a connection, and no admin has defined one yet."
    first_its_own = sorted(offers, key=lambda offer: offer.name not in named)
    listed = ", ".join(f"{offer.name} ({offer.base_url})" for offer in first_its_own[:20])
    if version.name == RUN:
        return (
            f" An API is reached through a connection. These exist: {listed}. An admin has granted "
            f"you {', '.join(named) or 'none'}. Call a URL under its base URL with requests."
        )
    return (
        f" An API is reached through a connection. These exist: {listed}. Submit the tool with "
        '"connections": ["NAME"], and call a URL under that base URL with requests, httpx or '
        "urllib. The service adds the credential, once an admin has granted it."
    )
