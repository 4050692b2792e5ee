"""The requests that one call makes through its connections."""

import asyncio
import re
from dataclasses import replace
from functools import partial
from typing import Any

from toolcell import jsontext
from toolcell.calls.call import Call, Message
from toolcell.calls.impatience import WriteLine, WriteRetries, read_while_wanted
from toolcell.connections.aws import is_s3
from toolcell.connections.definition import AwsSigV4, Offer
from toolcell.connections.for_rules import route_for_rule
from toolcell.connections.registry import Connections, Granted
from toolcell.connections.request import CheckedRequest, admit, read_head
from toolcell.connections.targets import check_targets
from toolcell.connections.transport import REDACTED, NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.gate import stand_ins
from toolcell.gate.replay_log import Logged, request_digest
from toolcell.gate.rules import WriteKind
from toolcell.gate.types import SUMMARY_LENGTH, Step
from toolcell.policy import KB, MB
from toolcell.provenance import labels
from toolcell.schema import cpu_limit
from toolcell.store.ids import now_ms
from toolcell.tools.version import RUN, Version

_REDACTED = re.compile(rb"(?:\[|%5B)redacted(?:]|%5D)")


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
        self._reads_left = self._limits.requests_per_call
        self._retries, self._line = WriteRetries(call.warnings), WriteLine()
        self._redacted = call.outermost.redacted_connections
        self._noted: list[dict[str, Any]] = []

    async def answer(self, head: dict[str, Any], body: bytes) -> Message:
        wanted = read_head(head)
        if len(body) > self._limits.body_mb * MB:
            message = f"The request is larger than the limit of {self._limits.body_mb} MB."
            raise ToolcellError("resource_limit", message, {"limit": "body_mb"})
        grants = await self._connections.granted(self._call.version)  # one may have been revoked
        if (granted := grants.get(wanted.connection)) is None:
            raise ToolcellError("grant_required", "The tool asked for a connection it never named.")
        credential = granted.stored.credential
        rules = granted.stored.definition, credential.headers, is_s3(credential.auth)
        request = await cpu_limit.inline_or_thread(admit, wanted, body, *rules)
        if request.writes:
            await self._check_write(granted, request)
        if self._call.sent.dry_run:
            raise DryRunEnded("cancelled", "A dry run sends nothing.", self._preview(request))
        if not request.writes:
            return await self._read(granted, request)
        write = partial(self._write, granted, request, wanted.headers.get("idempotency-key"))
        try:
            with self._line.waiting():
                head, body = _message(await self._retries.once(request, wanted.headers, write))
        except NoResponse as error:  # not the tool's to retry
            message = _no_response(request, error)
            raise ToolcellError("execution_failed", message, retryable=True) from error
        return head | {"held_up": self._line.take_held_up()}, body

    async def _read(self, granted: Granted, request: CheckedRequest) -> Message:
        self._reads_left -= 1
        if self._reads_left < 0:
            message = f"The tool passed its limit of {self._limits.requests_per_call} reads a call."
            raise ToolcellError("resource_limit", message, {"limit": "requests_per_call"})
        effects = self._call.effects
        if logged := await self._replayed(request):
            return logged.head, logged.body
        is_after_stand_in = effects.planning
        try:
            response = _message(await read_while_wanted(self._send(granted, request)))
        except NoResponse as error:
            how = {"timed_out": error.timed_out, "sent": error.sent}
            response = {"error": _no_response(request, error)} | how, b""
        if effects.plan:
            logged = Logged(*response, labels.FLUID)
            effects.plan.note_read(_digest(request), logged, replayable=not is_after_stand_in)
        return response

    async def _replayed(self, request: CheckedRequest) -> Logged | None:
        plan = self._call.effects.plan
        if plan is None or (logged := await plan.log.replay(_digest(request))) is None:
            return None
        if logged.head.get("lost_credential"):
            self._redacted.add(request.connection)
        self._note(request, replayed=True, status=logged.head.get("status"))
        return logged

    async def _check_write(self, granted: Granted, request: CheckedRequest) -> None:
        details = {"connection": request.connection}
        if not self._may_write:
            message = f"{request.route} is a write, and this call is read_only. It was not sent."
            raise ToolcellError("forbidden", message, details)
        if not granted.writes:
            message = f"{request.route} is a write, and this tool is granted only reads."
            raise ToolcellError("grant_required", message, details)
        parts = request.url.raw_path, request.body
        if request.connection in self._redacted and any(map(_REDACTED.search, parts)):
            message = (
                f"{request.route} holds {REDACTED}, which stands for a credential in an earlier "
                "response. It was not sent, since the API would store that. Leave the field out."
            )
            raise ToolcellError("forbidden", message, details)
        check = partial(check_targets, request, self._call.caller, self._call.slots)
        large = len(request.body) > 16 * KB
        request.targets, request.fluid = await asyncio.to_thread(check) if large else check()

    async def _write(
        self, granted: Granted, request: CheckedRequest, own_key: str | None
    ) -> Response:
        """Its response: replayed if an earlier pass sent it, real, or a stand-in."""
        effects, step = self._call.effects, self._as_step(granted, request)
        digest = _digest(request)
        step.own_key = own_key and request_digest([own_key, digest])

        async def send(key: str) -> Logged:
            keyed = replace(request, headers=request.headers | {"idempotency-key": key})
            return Logged(*_message(await self._send(granted, keyed)), labels.FLUID)

        logged = await self._replayed(request)
        logged = logged or await effects.send_request(step, digest, send)
        if logged is None:
            self._call.labels = labels.join(self._call.labels, labels.FLUID)
            if (logged := await effects.example(step)) is None:
                logged = Logged(*_stand_in(granted, request), labels.FLUID)
        if unusable := logged.head.get("unusable"):
            raise ToolcellError(unusable["code"], unusable["message"], unusable["details"])
        pairs = logged.head["headers"]
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
        return Response(logged.head["status"], headers, logged.body)

    def _as_step(self, granted: Granted, request: CheckedRequest) -> Step:
        step = Step(connection=request.connection, route=request.route, outgoing=request.shown())
        step.targets = request.targets
        if any(write.destructive for write, _ in request.writes):
            step.mode = "destructive"
        if route := route_for_rule(request):
            base_url = granted.stored.definition.base_url
            step.kind = WriteKind.of_route(request.connection, route, base_url)
        is_own = self._call.outermost.caller.oversees(self._call.version.owner)
        step.fluid_targets = [each._replace(private=not is_own).stored() for each in request.fluid]
        if is_own:
            step.summary["path"] = request.url.raw_path[: 4 * SUMMARY_LENGTH].decode()
            step.summary["data"] = request.body[:SUMMARY_LENGTH].decode(errors="ignore")
        return step

    async def _send(self, granted: Granted, request: CheckedRequest) -> Response:
        note = self._note(request)  # first, so that one which never returns is there too
        response, digest = await self._connections.send(granted.stored, request)
        if response.lost_credential:
            self._redacted.add(request.connection)
        note |= {"status": response.status, "response_digest": digest}
        note["duration_ms"] = now_ms() - note["at"]
        return response

    def _note(self, request: CheckedRequest, **facts: Any) -> dict[str, Any]:
        """The entry's detail outlives retention, so queries and bodies are in it only by digest."""
        call, url = self._call, request.url.raw_path
        note: dict[str, Any] = {
            "connection": request.connection,
            "method": request.method,
            "path": url.partition(b"?")[0][:500].decode(),
            "status": None,
            "at": now_ms(),
            "request_digest": jsontext.digest(url + b"\n" + request.body),
            **facts,
        }
        self._noted.append(note)
        call.entry.detail["requests"] = self._noted
        call.labels = labels.join(call.labels, labels.FLUID)
        return note

    def _preview(self, request: CheckedRequest) -> dict[str, Any]:
        call = self._call
        preview = {"route": request.route, "write": bool(request.writes)}
        # It may hold bound and referenced values, which only the tool's author could get at.
        unseen = call.sent.refs or call.version.bindings(call.caller) or call.settings.values
        if unseen and not call.caller.oversees(call.version.owner):
            return preview | {"connection": request.connection, "method": request.method}
        return preview | request.shown()


def _stand_in(granted: Granted, request: CheckedRequest) -> Message:
    sample = request.writes[0][0].sample
    is_aws = isinstance(granted.stored.credential.auth, AwsSigV4)
    if is_aws and sample is None and "x-amz-target" not in request.headers:
        return stand_ins.for_aws(request.headers, request.body)
    return stand_ins.for_request(**dict(sample or ()))


def _digest(request: CheckedRequest) -> str:
    head = [request.connection, request.method, str(request.url), request.headers]
    return request_digest(head, request.body)


def _message(response: Response) -> Message:
    headers = [[part.decode("latin-1") for part in pair] for pair in response.headers]
    head = {"status": response.status, "headers": headers}
    return head | ({"lost_credential": True} if response.lost_credential else {}), response.body


def _no_response(request: CheckedRequest, error: NoResponse) -> str:
    return f"The connection {request.connection!r} gave no response: {error}."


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
        '"connections": ["NAME"], and call a URL under that base URL with any HTTP library. '
        "The service adds the credential, once an admin has granted it."
    )
