"""The requests that one call makes through its connections."""

import asyncio
from typing import Any

from toolcell import jsontext
from toolcell.calls.call import Call, Message
from toolcell.calls.effects import Passage
from toolcell.connections.definition import Offer
from toolcell.connections.registry import Connections, Granted
from toolcell.connections.request import CheckedRequest, admit, read_head
from toolcell.connections.targets import check_targets
from toolcell.connections.transport import NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB
from toolcell.provenance import labels


class DryRunEnded(ToolcellError):
    """Stops the tool at its first request, which is in the details."""


class Outbound:
    """Answers the call's REQUEST frames. What it raises ends the call, whatever the tool catches.

    A write call meets the gate at its write request: until then the jailed tool has changed
    nothing, and only then is there a request to show to an approver.
    """

    def __init__(
        self,
        connections: Connections,
        granted: dict[str, Granted],
        call: Call,
        slots: list[Any],
        passage: Passage | None,
        *,
        may_write: bool,
    ) -> None:
        self._connections = connections
        self._limits = connections.network.limits
        self._granted = granted
        self._call = call
        self._slots = slots
        self._passage = passage
        self._may_write = may_write
        self._noted: list[dict[str, Any]] = []

    async def request(self, head: dict[str, Any], body: bytes) -> Message:
        asked = read_head(head)
        self._check_limits(body)
        if (granted := self._granted.get(asked.connection)) is None:
            raise ToolcellError("grant_required", "The tool asked for a connection it never named.")
        outgoing = admit(asked, body, granted.stored.definition)
        if outgoing.writes:
            await self._check_write(granted, outgoing)
        if self._call.sent.dry_run:
            raise DryRunEnded("cancelled", "A dry run sends nothing.", self._preview(outgoing))
        if outgoing.dropped_headers:
            self._call.warnings[
                f"The connection {outgoing.connection!r} does not pass on these headers: "
                + ", ".join(outgoing.dropped_headers)
            ] = None
        try:
            if self._passage and outgoing.writes:
                response = await self._write(granted, outgoing, self._passage)
            else:
                response = await self._send(granted, outgoing, asked.timeout)
        except NoResponse as error:
            message = f"The connection {outgoing.connection!r} gave no response: {error}."
            if outgoing.writes:  # not the tool's to retry
                raise ToolcellError("execution_failed", message, retryable=True) from error
            return {"error": message, "timed_out": error.timed_out}, b""
        headers = [[part.decode("latin-1") for part in pair] for pair in response.headers]
        return {"status": response.status, "headers": headers}, response.body

    def _check_limits(self, body: bytes) -> None:
        limits = self._limits
        if len(self._noted) >= limits.requests_per_call:
            message = f"The tool passed its limit of {limits.requests_per_call} requests a call."
            raise ToolcellError("resource_limit", message, {"limit": "requests_per_call"})
        if len(body) > limits.body_mb * MB:
            message = f"The request is larger than the limit of {limits.body_mb} MB."
            raise ToolcellError("resource_limit", message, {"limit": "body_mb"})

    async def _check_write(self, granted: Granted, outgoing: CheckedRequest) -> None:
        details = {"connection": outgoing.connection}
        if not self._may_write:
            message = f"{outgoing.route} is a write, and this call is read_only. It was not sent."
            raise ToolcellError("forbidden", message, details)
        if not granted.writes:
            message = f"{outgoing.route} is a write, and this tool is granted only reads."
            raise ToolcellError("grant_required", message, details)
        if self._call.approval_id:
            message = "One approval permits one write request. The second was not sent."
            raise ToolcellError("forbidden", message, details)
        if len(outgoing.body) > 16 * KB:
            outgoing.targets = await asyncio.to_thread(check_targets, outgoing, self._slots)
        else:
            outgoing.targets = check_targets(outgoing, self._slots)

    async def _write(
        self, granted: Granted, outgoing: CheckedRequest, passage: Passage
    ) -> Response:
        call = self._call
        outgoing.headers["idempotency-key"] = passage.key_to_pass_on
        await passage.enter_running(outgoing.shown())
        call.write = "in_doubt"  # stands if the call is cancelled or times out
        try:
            response = await self._send(granted, outgoing, None)
        except (NoResponse, ToolcellError) as error:
            if isinstance(error, ToolcellError) and "status" in error.details:
                call.write = "answered"
            elif not (isinstance(error, NoResponse) and error.sent):
                call.write = None
                await passage.give_back()
            raise
        call.write = "answered"
        return response

    async def _send(
        self, granted: Granted, outgoing: CheckedRequest, patience: float | None
    ) -> Response:
        call, url = self._call, outgoing.url.raw_path
        # Noted first, so that one which never returns is there too. The entry's detail outlives
        # retention, so the query and the bodies are in it only by digest.
        note: dict[str, Any] = {
            "connection": outgoing.connection,
            "method": outgoing.method,
            "path": url.partition(b"?")[0][:500].decode(),
            "status": None,
            "request_digest": jsontext.digest(url + b"\n" + outgoing.body),
        }
        self._noted.append(note)
        call.entry.detail["requests"] = self._noted
        call.labels = labels.join(call.labels, labels.FLUID)
        response = await self._connections.send(granted.stored, outgoing, patience)
        note |= {"status": response.status, "response_digest": jsontext.digest(response.body)}
        return response

    def _preview(self, outgoing: CheckedRequest) -> dict[str, Any]:
        call = self._call
        preview = {"route": outgoing.route, "write": bool(outgoing.writes)}
        # It may hold bound and referenced values, which only the tool's author could get at.
        unseen = call.sent.refs or call.version.bindings(call.caller) or call.settings.held
        if unseen and not call.caller.oversees(call.version.owner):
            return preview | {"connection": outgoing.connection, "method": outgoing.method}
        return preview | outgoing.shown()


def egress_advice(offers: list[Offer], named: tuple[str, ...]) -> str:
    """How a tool that reached for the network could get what it wanted."""
    if not offers:
        return " An API is reached through a connection, and no admin has defined one yet."
    first_its_own = sorted(offers, key=lambda offer: offer.name not in named)
    listed = ", ".join(f"{offer.name} ({offer.base_url})" for offer in first_its_own[:20])
    return (
        f" An API is reached through a connection. These exist: {listed}. Submit the tool with "
        '"connections": ["NAME"], and call a URL under that base URL with requests, httpx or '
        "urllib. The service adds the credential, once an admin has granted it."
    )
