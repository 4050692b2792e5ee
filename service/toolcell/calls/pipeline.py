"""The pipeline: authorize, resolve, validate, check slots, gate, run, check, label, record."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from toolcell import admission
from toolcell.audit.writer import RecordWriter
from toolcell.caller import Caller
from toolcell.calls import arguments
from toolcell.calls.call import Call
from toolcell.calls.connection_requests import ConnectionRequests
from toolcell.calls.draft_tests import DraftTests
from toolcell.calls.effects import key_required
from toolcell.calls.execution import Executor, as_step, checked_result
from toolcell.calls.inner.requests import Pipeline
from toolcell.calls.progress import OnProgress
from toolcell.calls.recording import Recorder
from toolcell.calls.request import CallRequest, RunCall
from toolcell.calls.run import Run
from toolcell.calls.running import RunningCalls
from toolcell.calls.settings import CallSettings
from toolcell.calls.static_slots import (
    add_static,
    check_slots,
    describe_arguments,
    may_meet_approver,
)
from toolcell.connections.registry import Connections
from toolcell.errors import ToolcellError, internal_error
from toolcell.gate.approvals import Approvals
from toolcell.gate.gate import Gate
from toolcell.gate.types import Action, KeyedRequest
from toolcell.models import EncodedReply
from toolcell.policy import Policy
from toolcell.provenance.file_store import Files
from toolcell.runners.fair_queue import Loan
from toolcell.runners.job import Runner
from toolcell.schema import cpu_limit
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.ids import new_id
from toolcell.store.quotas import DiskIsLow
from toolcell.tools.access import check_may_call
from toolcell.tools.catalog import Catalog
from toolcell.tools.version import RUN, Version

log = logging.getLogger("toolcell")

_KEY = re.compile(r"[ -~]{1,255}")
_NO_REQUEST = CallRequest()  # an inner call is given its arguments with their labels


class CallPipeline:
    def __init__(
        self,
        record: RecordWriter,
        policy: Policy,
        blob_writer: BlobWriter,
        catalog: Catalog,
        gate: Gate,
        approvals: Approvals,
        running: RunningCalls,
        runners: Mapping[str, Runner],
        connections: Connections,
        files: Files,
        settings_for: Callable[[Version], Awaitable[CallSettings]],
        check_dependencies: Callable[[Version], Awaitable[tuple[str, ...]]],
        prepare_run: Callable[[Caller, RunCall], Awaitable[Run]],
    ) -> None:
        self._database = record.database
        self._quotas, self._blob_writer = record.quotas, blob_writer
        self._catalog = catalog
        self._gate, self._approvals = gate, approvals
        self._runners = runners
        self._connections, self._settings_for = connections, settings_for
        self._check_dependencies, self._prepare_run = check_dependencies, prepare_run
        self._recorder = Recorder(record, policy)
        self.running = running
        attend, database = self._attend_inner, self._database
        for_inner_calls = Pipeline(
            policy.limits, catalog, files, record.quotas, self._new_inner_call, attend, database
        )
        self._executor = Executor(connections, for_inner_calls)
        self.tests = DraftTests(blob_writer, gate, runners, check_dependencies)

    async def call(
        self,
        caller: Caller,
        name: str,
        request: CallRequest,
        key: str | None = None,
        on_progress: OnProgress | None = None,
        *,
        make_key: bool = False,
        wait: float | None = None,
    ) -> EncodedReply:
        """Returns the recorded reply, good or bad. Raises only where there is no call to record.

        Cancelling stops a read, but a write runs to its end, so that a repeat finds the reply.
        `make_key` is for a model, which holds no key and resumes by the approval's id.
        After `wait` seconds the reply is a 202, and the call goes on in the background.
        """
        caller.require("call tools")
        admission.count_against_rate()
        keyed = None if key is None or request.dry_run else _keyed(caller, key, name, request)
        # First, so that a repeat gets its answer whatever has become of the tool since.
        if keyed and (replay := await asyncio.to_thread(self._gate.recall, keyed)):
            return replay
        self._quotas.admit(caller)

        run = await self._prepare_run(caller, request) if isinstance(request, RunCall) else None
        version = run.version if run else await self._catalog.current(caller, name)
        runner = self._runners[version.runner]
        call = Call(self._blob_writer, self._gate, caller, version, runner, request, on_progress)
        if run:
            call.begin_run(run)
        # An action that is bound or sent by reference is not known yet, and counts as a write.
        mode = version.contract.guards_for(request.arguments.get("action")).mode
        only_reads = mode == "read_only" and not may_meet_approver(version, caller)
        is_keyless = not (keyed or make_key)
        if request.dry_run or only_reads or (is_keyless and (run or mode == "read_only")):
            return await self.running.attend(call, self._attend(call, None), wait)
        if make_key:
            keyed = KeyedRequest(caller, new_id("key"), name, dict(request), is_new=True)
        return await self.running.attend(call, self._attend(call, keyed), wait, writes=True)

    async def resume(
        self,
        caller: Caller,
        approval_id: str,
        on_progress: OnProgress | None = None,
        *,
        wait: float | None = None,
    ) -> EncodedReply:
        """Send the request behind an approval again. It passes every check again."""
        keyed = await self._approvals.request_behind(caller, approval_id)
        request = (RunCall if keyed.tool == RUN else CallRequest).model_validate(keyed.request)
        return await self.call(caller, keyed.tool, request, keyed.key, on_progress, wait=wait)

    async def _attend(self, call: Call, keyed: KeyedRequest | None) -> EncodedReply:
        """However the steps end, the record gets an entry."""
        self._gate.attended.add(call_id := call.id)
        try:
            return await self._steps(call, keyed)
        except asyncio.CancelledError:
            call.outcome.logs = ""  # they may lack their labels yet, or tell of planned writes
            task = asyncio.current_task()
            if call.stopped and task and not task.uncancel():  # someone may want the reply
                return await self._recorder.failure(call, call.stopped)
            await self._recorder.cancellation(call)
            raise
        except ToolcellError as error:
            has_room = isinstance(error, DiskIsLow) and not call.effects.claimed
            if call.recorded or (error.code == "store_unavailable" and not has_room):
                await call.discard_outputs()
                raise
            return await self._recorder.failure(call, error)
        except Exception:
            if call.recorded:
                raise
            log.exception("The call %s met a fault in the service.", call.id)
            return await self._recorder.failure(call, internal_error())
        finally:
            self._gate.attended.discard(call_id)

    async def _steps(self, call: Call, keyed: KeyedRequest | None) -> EncodedReply:
        caller, version, contract = call.caller, call.version, call.version.contract
        check_may_call(caller, version)
        call.hidden_modules = await self._check_dependencies(version)
        grants = await self._connections.granted(version) if contract.connections else {}
        await arguments.resolve(call, self._database)
        values = await cpu_limit.inline_or_thread(arguments.validate, call)
        guards = check_slots(call)
        if contract.settings:
            call.settings = await self._settings_for(version)
            add_static(call.slots, call.settings.values.values())

        writes = guards.mode != "read_only"
        gated = writes or bool(call.slots.fluid)
        described = describe_arguments(call, values, guards) if gated or call.sent.dry_run else []
        if grants:
            requests = ConnectionRequests(self._connections, grants, call, writes=writes)
            call.on_request, call.base_urls = requests.answer, requests.base_urls
        if version.program.calls_tools and call.runner.traits.watched:
            call.loan = Loan()
        if call.sent.dry_run:
            would = await self._executor.dry_run(call, guards.mode, described)
            return await self._recorder.dry_run(call, would)
        if gated and call.outer:
            call.effects.allow_inner(version, guards.mode, described)
            call.inherit_parents()
        elif gated:
            if keyed is None and not call.run:  # a run is a write only if it reaches one
                what = (
                    f"This is a {guards.mode} call"
                    if writes
                    else "An approver must endorse its target"
                )
                raise key_required(what)
            action = Action(keyed, version, guards.mode, described) if keyed else None
            await call.effects.allow(action)

        may_reach_a_write = call.outer or call.loan or any(each.writes for each in grants.values())
        if may_reach_a_write and call.runner.traits.watched and not call.settings.secret:
            await call.make_repeatable()

        # Jailed code can only read until it reaches a write, so the gate is there.
        gated_within = call.run or grants or call.loan or (call.outer and not call.slots.fluid)
        if gated and (call.runner.traits.acts_at_once or not gated_within):
            run = partial(self._executor.run, call)
            await call.effects.run_tool(as_step(call, described), run, call.runner.traits)
        elif call.slots.fluid:
            await self._executor.run_if_endorsed(call, as_step(call, described))
        else:
            outcome = await self._executor.run(call)
            if writes:
                await call.effects.conclude(outcome)

        result = await cpu_limit.inline_or_thread(checked_result, call)
        return await self._recorder.success(call, result)

    def _new_inner_call(self, outer: Call, version: Version) -> Call:
        """It acts as an agent, so that whoever calls an agent's code lends it nothing."""
        caller, runner = outer.caller.as_code(), self._runners[version.runner]
        return Call(
            self._blob_writer, self._gate, caller, version, runner, _NO_REQUEST, None, outer
        )

    def _attend_inner(self, call: Call) -> Awaitable[EncodedReply]:
        return self.running.attend(call, self._attend(call, None), None)


def _keyed(caller: Caller, key: str, name: str, request: CallRequest) -> KeyedRequest:
    if not _KEY.fullmatch(key):
        message = "An Idempotency-Key is 1 to 255 printable ASCII characters."
        raise ToolcellError("invalid_request", message)
    return KeyedRequest(caller, key, name, dict(request))
