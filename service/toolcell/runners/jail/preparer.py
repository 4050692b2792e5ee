"""Which snapshot a job starts from, and making it if the cell has none.

Imports get a snapshot at once, since the job would do them anyway. A version gets one when it is
hot, that is, when it has been called again lately.
"""

import logging
import time
from collections.abc import Hashable
from typing import Any, Final, NamedTuple

import msgspec
from cachetools import LRUCache, TTLCache

from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB, Policy
from toolcell.runners.exchange import BytecodeCache
from toolcell.runners.fair_queue import workspace_of
from toolcell.runners.jail import imports, rehearsal
from toolcell.runners.jail.cell import Cell, NeverStarted, Process
from toolcell.runners.jail.hooks import LoadingHooks, RehearsalHooks, count_as_read
from toolcell.runners.jail.imports import Imports
from toolcell.runners.jail.rehearsal import NO_FINDINGS, Findings
from toolcell.runners.jail.snapshots import Snapshot, Snapshots
from toolcell.runners.job import Job, Outcome, Program
from toolcell_jail.outputs import cut_logs

# A call adds one to its version's heat, and one more for each SLOW seconds. Only RECENT versions
# have any, so calls that are spread over many tools make no snapshots that they would not use.
HOT: Final = 3
SLOW: Final = 0.01
RECENT: Final = 128
IMPORT_MS: Final = 30_000  # for one snapshot of libraries; it is not on the tool's clock
RETRY_SECONDS: Final = 600  # after a snapshot was refused
MAX_TRIED_ALONE: Final = 8
NOTHING: Final = Program("snapshot", "", b"")

log = logging.getLogger(__name__)


class _Ended(Exception):
    """The making of a snapshot has ended the job that it was for."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Reason(NamedTuple):
    """Why a version's top-level code runs on every call."""

    text: str
    files_read: frozenset[str] = frozenset()  # of the tool's own, from which it may derive


class Preparer:
    def __init__(self, policy: Policy) -> None:
        self.snapshots = Snapshots(policy.pool.snapshots_mb * MB)
        self.hot = HOT
        self._enabled = policy.pool.snapshots_mb > 0
        self._rewinds = policy.pool.rewind
        self._most_logs = policy.limits.log_kb * KB
        self._bytecode: BytecodeCache = LRUCache(64 * MB, len)
        self._heat: LRUCache[Hashable, float] = LRUCache(RECENT)
        self._findings: LRUCache[Hashable, Findings] = LRUCache(16 * MB, lambda each: each.size)
        # Of rehearsals. Each waits for its version's next outcome, to be recorded with it.
        self._violations: LRUCache[Hashable, ToolcellError] = LRUCache(1024)
        self._refused: TTLCache[Hashable, bool] = TTLCache(4096, RETRY_SECONDS)
        self._reasons: LRUCache[Hashable, _Reason] = LRUCache(1024)
        self._told: LRUCache[Hashable, bool] = LRUCache(4096)

    async def run(self, cell: Cell, job: Job, plainly: bool = False) -> Outcome:
        """With `plainly`, the job gets a fork of the zygote."""
        version = version_key(job.caller, job.program.key)
        is_call = job.do == "call"
        cell.is_slowed = cell.is_stopped = False
        snapshot = found = cell.shelf.by_key.get(version) if is_call and not plainly else None
        findings = None  # those that a new snapshot of the version was made with
        if snapshot is None and self._enabled and not plainly:
            try:
                snapshot = await self._with_imports(cell, job)
                if is_call and self._heat.get(version, 0) >= self.hot:
                    findings = self._findings.get(version, NO_FINDINGS)
                    snapshot = await self._with_version(cell, job, snapshot, version, findings)
            except _Ended as ended:
                return ended.outcome
        # Other cells may have needed the room meanwhile.
        if snapshot is None or not self.snapshots.holds(snapshot):
            snapshot = cell.shelf.zygote
        is_hot = snapshot.key == version
        self.snapshots.touch(snapshot)
        if snapshot.files_read:
            count_as_read(job, snapshot.files_read)
        owner = f"{job.caller}." if is_hot and self._rewinds else ""
        if owner:
            self.snapshots.offer_large_room(cell.shelf)
        began = time.monotonic()
        process = Process(snapshot.number, owner, has_tool=snapshot.has_tool)
        try:
            outcome = await cell.run(job, self._bytecode, process)
        except NeverStarted:
            if snapshot.has_tool and not found:  # it cannot be copied, and would break more cells
                self._refused[version] = True
            raise
        finally:
            # The next call makes it anew, so that this one need not wait for a second loading.
            if findings and self._findings.get(version, findings) is not findings:
                self.snapshots.drop_version(version)
        if is_call and self._violations:
            outcome.rehearsal_violation = self._violations.pop(version, None)
        if outcome.loading_ms:
            self._tell_of_slow_loading(job, version, outcome)
        if is_call and not is_hot and outcome.finished:
            self._heat[version] = self._heat.get(version, 0) + 1 + (time.monotonic() - began) / SLOW
        elif outcome.error and outcome.error.code == "jail_violation":
            self.drop_version(version)
        return self._after(snapshot.loading, outcome, is_run=job.folder is not None)

    def drop_version(self, version: Hashable) -> None:
        self._heat.pop(version, None)
        self.snapshots.drop_version(version)

    def _tell_of_slow_loading(self, job: Job, version: Hashable, outcome: Outcome) -> None:
        if version not in self._told and (reason := self._reasons.pop(version, None)):
            self._told[version] = True
            count_as_read(job, reason.files_read)
            outcome.warnings.append(
                f"The tool's top-level code took {outcome.loading_ms} ms. It runs on every call, "
                f"and not just once, since {reason.text}."
            )

    async def _with_imports(self, cell: Cell, job: Job) -> Snapshot:
        shelf = cell.shelf
        stages = imports.stages(job)
        if not stages[-1]:
            return shelf.zygote
        wanted = frozenset(stages[-1])
        snapshot = shelf.by_key.get(wanted) or shelf.nearest(wanted)
        if not all(map(snapshot.has, stages[0])):  # so that other jobs can share the common one
            snapshot = shelf.zygote
        for stage in stages:
            snapshot = await self._extend(cell, job, snapshot, stage)
        return snapshot

    async def _extend(
        self, cell: Cell, job: Job, parent: Snapshot, names: Imports, only_for: Hashable = None
    ) -> Snapshot:
        """A snapshot that has done these imports too, or as many of them as it can.

        Any job with those imports may use it, unless it is `only_for` one version.
        """
        missing = tuple(name for name in names if not parent.has(name))
        if not missing or job.program.key in self._refused:
            return parent
        done = parent.imports.union(missing)
        child = parent.child((only_for, done) if only_for else done, missing)
        if found := cell.shelf.by_key.get(child.key):
            return found
        trial = Job("call", NOTHING, LoadingHooks(job.hooks), IMPORT_MS)
        head = {"snapshot": "libraries", "modules": missing}
        reason = job.program.requirements, job.hidden_modules, child.key
        outcome = await self._make(cell, child, trial, head, reason)
        if not cell.reusable:  # the tool may never make that import, so it is not to blame
            raise NeverStarted
        if outcome and self.snapshots.holds(child):
            child.modules = _modules_in(outcome.result)
            return child
        if outcome and outcome.error and outcome.error.code == "timeout":
            self._refused[job.program.key] = True  # so that it waits that long only once
        # One library that starts a thread should not cost the tool its others.
        groups = imports.by_package(missing, MAX_TRIED_ALONE)
        for group in groups if len(groups) > 1 else ():
            parent = await self._extend(cell, job, parent, group, only_for)
        return parent

    async def _with_version(
        self, cell: Cell, job: Job, parent: Snapshot, version: Hashable, found: Findings
    ) -> Snapshot:
        count_as_read(job, found.files_read)  # since the findings may derive from them
        further = await self._extend(cell, job, parent, found.modules, only_for=version)
        snapshot = await self._with_tool(cell, job, further, version, found)
        await self._rehearse(cell, job, snapshot, version)
        return snapshot

    async def _rehearse(self, cell: Cell, job: Job, snapshot: Snapshot, version: Hashable) -> None:
        if version in self._findings or cell.is_slowed:
            return
        self._findings[version] = NO_FINDINGS  # so that no other cell rehearses it too
        hooks = RehearsalHooks(job.hooks, snapshot.files_read, is_loading=not snapshot.has_tool)
        trial = await rehearsal.job_for(job, hooks)
        if not (trial and self.snapshots.holds(snapshot)):
            return
        process = Process(snapshot.number, has_tool=snapshot.has_tool, head=rehearsal.HEAD)
        outcome = await cell.run(trial, {}, process)
        if outcome.error and outcome.error.code == "jail_violation":
            self._violations[version] = outcome.error
        if cell.is_stopped or not cell.reusable:
            raise NeverStarted  # no caller sent those arguments, so the call is not to blame
        self._findings[version] = found = rehearsal.findings_in(outcome, job, hooks)
        if found.modules:  # one of those imports may be all that its loading was refused for
            self._refused.pop(version, None)
            self._reasons.pop(version, None)

    async def _with_tool(
        self, cell: Cell, job: Job, parent: Snapshot, version: Hashable, found: Findings
    ) -> Snapshot:
        is_run = job.folder is not None  # which has no loading to keep
        # These two are put in place for one call, before the tool loads.
        if not (job.connections or job.program.calls_tools or is_run):
            child, hooks = parent.child(version), LoadingHooks(job.hooks)
            # A new job, so that nothing of the call can reach the snapshot.
            trial = Job("call", job.program, hooks, job.timeout_ms)
            head: dict[str, Any] = {"snapshot": "tool", "patterns": found.patterns}
            head["uses_gc"] = "gc" in job.program.imports
            outcome = await self._make(cell, child, trial, head, version)
            if outcome and outcome.error and outcome.error.code == "jail_violation":
                self.drop_version(version)
                raise _Ended(self._after(parent.loading, outcome))
            if self.snapshots.holds(child):
                child.has_tool, child.files_read = True, found.files_read.union(hooks.paths)
                return child
            if outcome and version in self._refused and (text := _why_refused(outcome)):
                self._reasons[version] = _Reason(text, found.files_read.union(hooks.paths))
        elif not is_run:
            self._reasons[version] = _Reason("the tool has a connection or makes inner calls")
        if self._rewinds and cell.reusable:  # then each call loads the tool, and is rewound
            child = parent.child(version)
            trial = Job("call", NOTHING, LoadingHooks(job.hooks), IMPORT_MS)
            head = {"snapshot": "room", "for_run": is_run, "patterns": found.patterns}
            await self._make(cell, child, trial, head, (version, "room"))
            if self.snapshots.holds(child):
                child.files_read = found.files_read
                return child
        if not cell.reusable:
            raise NeverStarted
        return parent

    async def _make(
        self, cell: Cell, child: Snapshot, trial: Job, head: dict[str, Any], reason: Hashable
    ) -> Outcome | None:
        """Add the snapshot, if it can be made. A refusal is remembered under `reason`."""
        parent = child.parent
        if parent is None or reason in self._refused or not self.snapshots.holds(parent):
            return None
        if cell.is_slowed:  # the warden would refuse it, since every copy would be slow
            return None
        self.snapshots.touch(parent)
        process = Process(parent.number, keep_as=child.number, head=head)
        outcome = await cell.run(trial, self._bytecode if trial.program.key else {}, process)
        child.size = process.size
        if cell.is_stopped:  # by the pool, which does that only once
            cell.shelf.drop(child.number)
            raise _Ended(Outcome(error=outcome.error, finished=False))
        if outcome.error or not (child.size and self.snapshots.fits(child)):
            what = ", ".join(head.get("modules", ())) or trial.program.name
            log.info("No snapshot of %.200s: %.200s", what, outcome.error or "It is too large.")
            if not cell.is_slowed:  # which is no reason to refuse other callers
                self._refused[reason] = True
        elif cell.reusable and self.snapshots.holds(parent):
            loading = Outcome(logs=outcome.logs, logs_cut=outcome.logs_cut, probes=outcome.probes)
            child.loading = self._after(parent.loading, loading)
            for gone in self.snapshots.add(cell.shelf, child):
                self._heat.pop(gone.key, None)  # it must earn its place again
            return outcome
        cell.shelf.drop(child.number)
        return outcome

    def _after(self, loading: Outcome, outcome: Outcome, is_run: bool = False) -> Outcome:
        if loading.logs:
            logs = (loading.logs + outcome.logs).encode()
            outcome.logs = cut_logs(logs, self._most_logs, is_run=is_run).decode(errors="ignore")
            outcome.logs_cut |= loading.logs_cut or len(logs) > self._most_logs
        if loading.probes:
            outcome.probes = list(dict.fromkeys(loading.probes + outcome.probes))
        return outcome


def version_key(caller: str, program_key: str) -> Hashable:
    return workspace_of(caller), program_key


def _why_refused(outcome: Outcome) -> str:
    """Nothing if the loading failed in some other way."""
    if outcome.error is None:
        return "what it makes is too large to keep"
    return str(outcome.error.details.get("since", ""))[:200]


def _modules_in(result: bytes) -> dict[str, bool]:
    try:
        return msgspec.json.decode(result[:MB], type=dict[str, bool])
    except msgspec.DecodeError:  # a library wrote it
        return {}
