"""The pipeline: authorize, resolve, validate, check flow, gate, run, check, label, record."""

import asyncio
import re
from typing import Any

from toolcell import jsontext
from toolcell.audit.writer import RecordWriter
from toolcell.caller import Caller
from toolcell.calls import arguments
from toolcell.calls.call import Call, OnProgress
from toolcell.calls.connection_requests import DryRunEnded, Outbound, egress_advice
from toolcell.calls.effects import Passage
from toolcell.calls.rate import RateLimit
from toolcell.calls.recording import Recorder
from toolcell.calls.request import CallRequest
from toolcell.calls.static_slots import check_flow, describe_arguments
from toolcell.connections.registry import Connections, Granted
from toolcell.errors import ToolcellError
from toolcell.gate.approvals import Approvals
from toolcell.gate.gate import Gate
from toolcell.gate.types import KeyedRequest, Reply
from toolcell.packages.settings import PackageSettings
from toolcell.policy import Policy
from toolcell.runners.job import Job, JobFile, Outcome, Runner
from toolcell.schema import cpu_limit
from toolcell.tools.catalog import Catalog
from toolcell.tools.contract import Rules

_KEY = re.compile(r"[ -~]{1,255}")
_NEVER_STARTED = ("overloaded", "jail_unavailable")


class CallPipeline:
    def __init__(
        self,
        record: RecordWriter,
        policy: Policy,
        catalog: Catalog,
        gate: Gate,
        approvals: Approvals,
        jail: Runner,
        trusted: Runner,
        connections: Connections,
        settings: PackageSettings,
    ) -> None:
        self._database = record.database
        self._catalog = catalog
        self._gate, self._approvals = gate, approvals
        self._jail, self._trusted = jail, trusted
        self._connections, self._settings = connections, settings
        self._rate = RateLimit(policy.pool.calls_per_minute)
        self._recorder = Recorder(record, policy, gate)

    async def call(
        self,
        caller: Caller,
        name: str,
        request: CallRequest,
        key: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Returns the recorded reply, good or bad. Raises only where there is no call to record."""
        caller.require("call tools")
        self._rate.check(caller)
        attempt = None if key is None or request.dry_run else _attempt(caller, key, name, request)
        # First, so that a repeat gets its answer whatever has become of the tool since.
        if attempt and (replay := await asyncio.to_thread(self._gate.recall, attempt)):
            return replay

        version = await self._catalog.current(caller, name)
        call = Call(self._database, caller, version, request, on_progress)
        with self._gate.attending(call.id):
            try:
                return await self._proceed(call, attempt)
            except ToolcellError as error:
                if error.code == "store_unavailable":
                    raise
                return await self._recorder.failure(call, error)
            except asyncio.CancelledError:
                await self._recorder.cancellation(call)
                raise

    async def resume(
        self, caller: Caller, approval_id: str, on_progress: OnProgress | None = None
    ) -> Reply:
        """Send the request behind an approval again. It passes every check again."""
        attempt = await asyncio.to_thread(self._approvals.attempt_behind, caller, approval_id)
        request = CallRequest.model_validate(attempt.request)
        return await self.call(caller, attempt.tool, request, attempt.key, on_progress)

    async def _proceed(self, call: Call, attempt: KeyedRequest | None) -> Reply:
        contract = call.version.contract
        _authorize(call)
        granted = await self._connections.granted(call.version) if contract.connections else {}
        await arguments.resolve(call, self._database)
        values = await cpu_limit.inline_or_thread(call.caller.actor, arguments.validate, call)
        call.entry.arguments = encoded = jsontext.dumps(values)
        rules = check_flow(call)
        if contract.settings:
            call.settings = await self._settings.for_version(call.version)
        if call.sent.dry_run:
            return await self._dry_run(call, values, rules, granted)
        passage = None
        if rules.mode != "read_only":
            described = describe_arguments(call, values, rules)
            passage = Passage(self._gate, call, attempt, rules.mode, described)
        if passage and granted:  # it meets the gate at its write request
            await passage.check_not_waiting()
        elif passage and (replay := await passage.enter()):
            return replay
        if granted:
            self._connect(call, values, rules, granted, passage)
        await self._run(call, encoded, granted, passage)
        result = await cpu_limit.inline_or_thread(call.caller.actor, _checked_result, call)
        if passage and not call.approval_id:  # it made no write request, yet it is a write call
            await passage.enter_running(None)
        return await self._recorder.success(call, result)

    def _connect(
        self,
        call: Call,
        values: dict[str, Any],
        rules: Rules,
        granted: dict[str, Granted],
        passage: Passage | None,
    ) -> None:
        may_write = rules.mode != "read_only"
        described = describe_arguments(call, values, rules) if may_write else []
        slots = [each["value"] for each in described if each["static"]]
        outbound = Outbound(self._connections, granted, call, slots, passage, may_write=may_write)
        call.on_request = outbound.request

    async def _dry_run(
        self, call: Call, values: dict[str, Any], rules: Rules, granted: dict[str, Granted]
    ) -> Reply:
        would = _would(call, values, rules)
        if granted:  # only running it, up to its first request, shows what that would be
            self._connect(call, values, rules, granted, None)
            await self._run(call, jsontext.dumps(values), granted, None)
            error = call.outcome.error
            if error and not isinstance(error, DryRunEnded):
                raise error
            would["request"] = error.details if error else None
        return await self._recorder.dry_run(call, would)

    async def _run(
        self, call: Call, encoded: bytes, granted: dict[str, Granted], passage: Passage | None
    ) -> None:
        version = call.version
        if version.trusted:  # nothing watches which files it opens
            for file in version.files[1:]:
                call.draw_on(file.id, file.labels)
        job = Job(
            "call",
            version.program,
            call,
            version.contract.timeout_ms,
            call.caller.actor,
            encoded,
            {name: JobFile(file.id, file.name, file.size) for name, file in call.inputs.items()},
            {name: each.stored.definition.base_url for name, each in granted.items()},
        )
        runner = self._trusted if version.trusted else self._jail
        call.outcome = Outcome(finished=False)  # stands if the call is cancelled
        try:
            call.outcome = await call.settings.run(runner, job)
        except ToolcellError as fault:
            # The store can also fail after a trusted tool has acted, while its files are kept.
            may_have_acted = version.trusted and fault.code not in _NEVER_STARTED
            if passage and not (may_have_acted or call.write):
                await passage.give_back()
            raise
        error = call.outcome.error
        if error and error.code == "jail_violation" and error.details["kind"] == "egress":
            offers = await self._connections.offered(call.caller)
            error.message += egress_advice(offers, version.contract.connections)


def _attempt(caller: Caller, key: str, name: str, request: CallRequest) -> KeyedRequest:
    if not _KEY.fullmatch(key):
        message = "An Idempotency-Key is 1 to 255 printable ASCII characters."
        raise ToolcellError("invalid_request", message)
    return KeyedRequest(caller, key, name, dict(request))


def _authorize(call: Call) -> None:
    version = call.version
    if version.quarantine_reason is not None:
        raise ToolcellError(
            "quarantined",
            f"Version {version.number} of {version.name} is held for review. "
            "An admin may release it, and its author may submit a repaired version.",
        )
    if version.trusted and call.caller.role == "agent" and not version.contract.states_mode:
        raise ToolcellError(
            "forbidden", "Agents may call a trusted tool only once its author has stated its mode."
        )


def _checked_result(call: Call) -> bytes:
    outcome = call.outcome
    if outcome.error is None:
        try:
            # Encoded afresh, so that no reader can see anything but what was validated.
            return jsontext.dumps(call.version.validator.result(outcome.result))
        except ToolcellError as error:
            outcome.error = error
    raise outcome.error


def _would(call: Call, values: dict[str, Any], rules: Rules) -> dict[str, Any]:
    gated = rules.mode != "read_only"
    return {
        "runner": call.version.runner,
        "mode": rules.mode,
        "needs_approval": gated,
        # Without their values, which for bindings and references are not the caller's to see.
        "arguments": [
            {key: value for key, value in described.items() if key != "value"}
            for described in describe_arguments(call, values, rules)
        ],
    }
