"""The pipeline's middle: handing a call to its runner, and checking what comes back."""

from typing import Any

from toolcell import jsontext
from toolcell.calls.arguments import warn_of_unseen_paths
from toolcell.calls.call import Call
from toolcell.calls.connection_requests import DryRunEnded, egress_advice
from toolcell.calls.inner.requests import InnerRequests, Pipeline
from toolcell.calls.recording import is_own_violation
from toolcell.connections.registry import Connections
from toolcell.errors import ToolcellError
from toolcell.gate.rules import WriteKind
from toolcell.gate.types import SUMMARY_LENGTH, Step
from toolcell.provenance import labels
from toolcell.runners.job import Outcome
from toolcell.tools.targets import members_of


class Executor:
    def __init__(self, connections: Connections, for_inner_calls: Pipeline) -> None:
        self._connections, self._for_inner_calls = connections, for_inner_calls

    async def run(self, call: Call) -> Outcome:
        if call.started and not call.started.done():
            call.started.set_result(None)
        if not call.runner.traits.watched:  # nothing sees which files it opens, so all count
            for file in call.version.files[1:]:
                call.draw_on(file.id, file.labels)
        inner = InnerRequests(self._for_inner_calls, call) if call.loan else None
        call.on_inner_request = inner.answer if inner else None
        try:
            call.outcome = outcome = await call.settings.run(call.runner, call.job())
        finally:
            if inner:
                call.on_inner_request = None  # or a cycle would keep the call in memory
                await inner.close()
            if call.inner_entries:
                await call.inner_entries.commit()
        error = outcome.error
        if call.run and outcome.folder.listed:
            call.labels = labels.join(call.labels, *await call.run.labels_of_names())
        reads_paths = call.version.contract.path_params and call.runner.traits.watched
        if reads_paths and not (error or call.outer or call.run or call.outputs):
            await warn_of_unseen_paths(call, self._for_inner_calls.database)
        if call.run and error:
            await call.run.explain(error)
        if error and error.code == "timeout" and call.caller.actor == call.version.author:
            most = self._for_inner_calls.limits.max_timeout_ms
            if call.version.contract.timeout_ms < most:
                error.message += f" Its `timeout_ms` may be up to {most}."
        if error and is_own_violation(error) and error.details["kind"] == "egress":
            offers = await self._connections.offered(call.caller)
            error.message += egress_advice(offers, call.version)
        return outcome

    async def run_if_endorsed(self, call: Call, step: Step) -> None:
        """Jailed code that makes requests, with a fluid target in one of its slots.

        A read waits for the approver before it starts. Code that may write is planned as usual, and
        each of its writes shows the target. If it makes none, its reply waits instead.
        """
        effects = call.effects
        if not effects.may_write:
            if not await effects.have_endorsed(step):
                raise await effects.wait_for_approver()
            call.slots.static += [each.value for each in call.slots.fluid]
            await self.run(call)
            return
        outcome = await self.run(call)
        effects.check_not_ended()
        if not (effects.plan and effects.plan.has_shown(effects.fluid)):
            await effects.have_endorsed(step)
        await effects.conclude(outcome)

    async def dry_run(
        self, call: Call, mode: str, described: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """What the call would do."""
        would: dict[str, Any] = {
            "runner": call.version.runner,
            "mode": mode,
            "needs_approval": mode != "read_only" or bool(call.slots.fluid),
            # Without their values, which for bindings and references are not the caller's to see.
            "arguments": [
                {k: v for k, v in each.items() if k not in ("value", "datasets")}
                for each in described
            ],
        }
        if call.slots.fluid:
            would["fluid_targets"] = call.effects.fluid
        if call.on_request:  # only running it, up to its first request, shows what that would be
            error = (await self.run(call)).error
            if error and not isinstance(error, DryRunEnded):
                raise error
            would["request"] = error.details if error else None
        return would


def as_step(call: Call, described: list[dict[str, Any]]) -> Step:
    """For a call that is itself the write."""
    step = Step(tool=call.version.name, kind=WriteKind.of_tool(call.version))
    step.targets = {e["name"]: list(members_of(e["value"])) for e in described if e["static"]}
    if call.outer and call.outermost.caller.oversees(call.outer.version.owner):
        # Only what the code gave, since bound values are not the caller's to see.
        given = {
            each["name"]: value[:SUMMARY_LENGTH]
            if isinstance(value := each["value"], str)
            else value
            for each in described
            if each["origin"].startswith("the code of ")
        }
        step.summary["data"] = jsontext.dumps(given)[:SUMMARY_LENGTH].decode(errors="ignore")
    return step


def checked_result(call: Call) -> bytes:
    outcome = call.outcome
    if outcome.error is None:
        try:
            return call.version.validator.result(outcome.result)
        except ToolcellError as error:
            outcome.error = error
    raise outcome.error
