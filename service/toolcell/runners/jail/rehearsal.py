"""Finding what a version imports and compiles only once it runs, for its snapshot to do ahead.

Its real calls would show that best, but one could then leave a message for the next. So it is
called once with arguments that are made up from its contract, in a process that is thrown away.
"""

from typing import Final

import msgspec

from toolcell import admission, jsontext
from toolcell.policy import KB
from toolcell.runners.jail import imports
from toolcell.runners.jail.hooks import RehearsalHooks
from toolcell.runners.job import Job, Outcome

HEAD: Final = {"snapshot": "rehearsal"}
TIMEOUT_MS: Final = 3000  # the guest stops sooner, unless the tool keeps it from that
MAX_FINDINGS: Final = 256 * KB
MAX_MODULES: Final = 2000


class Findings(msgspec.Struct, frozen=True):
    """The tool could have written them, so they are only ever handed back to a cell."""

    modules: imports.Imports = ()
    patterns: tuple[str, ...] = ()  # regular expressions, as the guest spells them
    files_read: frozenset[str] = frozenset()  # of the tool's own, from which they may derive

    @property
    def size(self) -> int:
        return KB + sum(100 + len(each) for each in (*self.modules, *self.patterns))


NO_FINDINGS: Final = Findings()


async def job_for(job: Job, hooks: RehearsalHooks) -> Job | None:
    """The rehearsal of a job's tool. None if it can have none."""
    program = job.program
    # Such code would soon ask the service for something that belongs to one call.
    if job.connections or program.calls_tools or job.folder is not None:
        return None
    if program.sample_arguments is None:
        return None
    if (arguments := await admission.in_thread(program.sample_arguments)) is None:
        return None
    # A new job, so that nothing of the call can reach the findings.
    return Job("call", program, hooks, TIMEOUT_MS, arguments=jsontext.dumps(arguments))


def findings_in(outcome: Outcome, job: Job, hooks: RehearsalHooks) -> Findings:
    try:
        found = msgspec.json.decode(outcome.result[:MAX_FINDINGS], type=Findings)
    except (msgspec.DecodeError, UnicodeError, RecursionError):  # it failed, or the tool wrote this
        return NO_FINDINGS
    modules = () if imports.are_changed_by(job.program) else found.modules[:MAX_MODULES]
    if not (modules or found.patterns):
        return NO_FINDINGS
    return Findings(modules, found.patterns, frozenset(hooks.paths))
