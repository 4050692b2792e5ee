"""A manifest's tests, which take those steps of a call that need no approval and no record."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolcell.caller import Caller
from toolcell.calls import arguments
from toolcell.calls.call import Call
from toolcell.calls.execution import checked_result
from toolcell.calls.request import CallRequest
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate
from toolcell.runners.job import Hooks, Outcome, Runner
from toolcell.schema import cpu_limit
from toolcell.store.blob_writer import BlobWriter
from toolcell.tools.version import Version


class DraftTests:
    def __init__(
        self,
        blob_writer: BlobWriter,
        gate: Gate,
        runners: Mapping[str, Runner],
        check_dependencies: Callable[[Version], Awaitable[tuple[str, ...]]],
    ) -> None:
        self._blob_writer, self._database, self._gate = blob_writer, blob_writer.database, gate
        self._runners, self._check_dependencies = runners, check_dependencies

    async def prepare(self, caller: Caller, draft: Version, given: dict[str, Any]) -> Call:
        """The first half of a manifest's test: raises if a call would refuse these arguments."""
        request, runner = CallRequest(arguments=given), self._runners[draft.runner]
        call = Call(
            self._blob_writer,
            self._gate,
            replace(caller, bind={}, allow={}),
            draft,
            runner,
            request,
        )
        call.hidden_modules = await self._check_dependencies(draft)
        await arguments.resolve(call, self._database)
        await cpu_limit.inline_or_thread(arguments.validate, call)
        return call

    def why_untestable(self, version: Version, given: dict[str, Any]) -> str | None:
        """A test has no approval, grant, setting or input file. Says which this call would need."""
        contract, acts = version.contract, self._runners[version.runner].traits.acts_at_once
        if acts and not contract.states_mode:
            return "it is trusted and states no mode"
        if acts and (mode := contract.guards_for(given.get("action")).mode) != "read_only":
            return f"a trusted {mode} tool runs only after an approval"
        if contract.connections:
            return f"it needs the connection {', '.join(contract.connections)}"
        if contract.uses:
            return f"it calls the tool {', '.join(contract.uses)}"
        if contract.settings and (needed := contract.settings["required"]):
            return f"it needs the setting {', '.join(needed)}"
        if files := [name for name in contract.path_params if given.get(name) is not None]:
            return f"it needs a file for {', '.join(files)}"
        return None

    async def run(self, call: Call, draft: Hooks) -> Outcome:
        """The second half: run it and check its result. The submit's entry is its record."""
        assert self.why_untestable(call.version, call.sent.arguments) is None
        job = call.job()
        job.program = replace(job.program, sample_arguments=None)  # so it is not rehearsed
        job.hooks, job.max_json = draft, 0
        call.outcome = await call.runner.run(job)
        with suppress(ToolcellError):  # it is the outcome's error too
            await cpu_limit.inline_or_thread(checked_result, call)
        return call.outcome
