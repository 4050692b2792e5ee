"""The pipeline of a submit: read, pin, compile, make the contract, test, register."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from toolcell import admission, jsontext
from toolcell.audit.writer import RecordWriter
from toolcell.caller import Caller
from toolcell.calls.pipeline import CallPipeline
from toolcell.errors import ToolcellError
from toolcell.policy import Policy
from toolcell.runners.jail.imports import changes_imports
from toolcell.runners.job import INNER_MODULE, Job, JobFile, Outcome, Program, Runner
from toolcell.runners.long_jobs import LONG_MS
from toolcell.runners.record_outcome import note_outcome
from toolcell.store.ids import new_id
from toolcell.submit import authorship, uses
from toolcell.submit.build_contract import make_contract, timeout_for
from toolcell.submit.dependency_approval import DependencyApprovals
from toolcell.submit.draft import Draft, PackageOptions
from toolcell.submit.draft_files import draft_files
from toolcell.submit.manifest.model import read_manifest
from toolcell.submit.manifest.run_tests import run_tests
from toolcell.submit.register import register
from toolcell.submit.request import Submission
from toolcell.submit.secret_scan import refuse_credentials
from toolcell.submit.source import outside_imports, top_level_module
from toolcell.tools.catalog import Catalog
from toolcell.tools.storing import tool_to_replace
from toolcell.tools.version import Build, Version

# A compile must have time to import a large library, however quick the tool's calls must be.
_LEAST_COMPILE_MS = 5000


class SubmitPipeline:
    def __init__(
        self,
        record: RecordWriter,
        policy: Policy,
        dependencies: DependencyApprovals,
        runners: Mapping[str, Runner],
        calls: CallPipeline,
        catalog: Catalog,
    ) -> None:
        self._record = record
        self._limits = policy.limits
        self._dependencies = dependencies
        self._runners = runners
        self._calls, self._catalog = calls, catalog

    async def submit(self, caller: Caller, submission: Submission) -> tuple[Version, bool]:
        """The version that is now current, and whether it was not already."""
        admission.count_against_rate()
        draft = await self.prepare(caller, submission, PackageOptions(submission.name))
        try:
            return await asyncio.to_thread(self._register, draft)
        except ToolcellError as error:
            await self.refuse(draft, error)
            raise

    async def prepare(
        self, caller: Caller, submission: Submission, options: PackageOptions
    ) -> Draft:
        """Every step but the last, which a package takes for all of its tools at once."""
        caller.require("submit tools")
        self._record.quotas.admit(caller)
        started, draft = time.perf_counter_ns(), Draft(caller, submission, options)
        await admission.in_thread(self._read, draft)
        try:
            await self._pin(draft)
            await self._compile(draft)
            await admission.in_thread(self._make_contract, draft)
            if draft.manifest:
                total_ms = min(self._limits.max_timeout_ms, LONG_MS)
                await run_tests(draft, draft.manifest, self._calls, total_ms)
        except ToolcellError as error:
            note_outcome(draft.entry, draft.outcome, error)
            await self.refuse(draft, error)
            raise
        draft.entry.duration_us = (time.perf_counter_ns() - started) // 1000
        return draft

    async def refuse(self, draft: Draft, error: ToolcellError) -> None:
        """Nothing is registered, but the record keeps the attempt and its code for admins."""
        entry = draft.entry
        if entry.outcome == "ok":
            note_outcome(entry, Outcome(), error)
        entry.arguments, entry.version_id = jsontext.dumps(draft.sources), None
        error.details["record_id"] = entry.id
        await self._record.append(entry)

    def _read(self, draft: Draft) -> None:
        """What is refused here leaves no entry, so a credential never reaches the record."""
        caller, submission, database = draft.caller, draft.submission, self._record.database
        draft.files = files = draft_files(submission, self._limits)
        # Before any refusal, since a person may later be asked to submit what was refused.
        if untrusted := authorship.untrusted_author(draft):
            with database.write() as connection:
                authorship.remember_author(connection, draft, untrusted)
        for file in files:
            if file.is_code:
                refuse_credentials(file.content, file.path)
        helpers = (file.content for file in files if file.kind == "helper")
        draft.helpers_change_imports = any(map(changes_imports, helpers))
        draft.manifest = read_manifest(submission.manifest) if submission.manifest else None
        with database.read() as connection:
            tool = tool_to_replace(connection, caller, draft.name)
            authorship.inherit(connection, draft, tool)
            draft.authored_by = authorship.authorship(connection, draft)
        draft.entry.detail["authored_by"] = draft.authored_by
        draft.timeout_ms = timeout_for(submission.timeout_ms, draft.manifest, self._limits)
        if submission.connections:
            draft.require_jail("uses a connection")

    async def _pin(self, draft: Draft) -> None:
        imports = await asyncio.to_thread(outside_imports, draft.sources)
        own = set(map(top_level_module, draft.sources))
        if draft.submission.uses and INNER_MODULE not in own:  # it may import it by other means
            imports.add(INNER_MODULE)
        if draft.trusted and INNER_MODULE in imports:  # first, since the jail has other libraries
            await asyncio.to_thread(uses.require_jail, draft)
        wanted: set[str] = set()
        if INNER_MODULE in imports and not draft.trusted:
            called = await asyncio.to_thread(uses.named_tools, draft.sources.values())
            wanted = await uses.libraries_of_results(self._catalog, draft.caller, called) - own
        pin, needed = partial(self._dependencies.pin, draft), imports - {INNER_MODULE}
        pins, more = await self._dependencies.pin_with(draft.caller, pin, needed, wanted)
        draft.build = Build(draft.submission.name, tuple(sorted(imports | more)), pins)

    async def _compile(self, draft: Draft) -> None:
        runner, build, (own, *others) = self._runner(draft), draft.build, draft.files
        beside = tuple(JobFile(file.id, file.path, len(file.content)) for file in others)
        program = Program(
            build.function,
            new_id("draft"),
            own.content,
            beside,
            build.imports,
            build.requirements,
            helpers_change_imports=draft.helpers_change_imports,
        )
        limit_ms = min(max(draft.timeout_ms, _LEAST_COMPILE_MS), LONG_MS)
        job = Job("compile", program, draft, limit_ms, draft.caller.full_name)
        workspace = draft.caller.workspace
        job.hidden_modules = await self._dependencies.hidden_modules(workspace, draft.trusted)
        async with admission.compile_turn():
            draft.outcome = await runner.run(job)
        if draft.outcome.error:
            raise draft.outcome.error
        note_outcome(draft.entry, draft.outcome, None)
        own.read_by_compile = True
        for file in others:
            if file.id in draft.opened or not runner.traits.watched:
                file.read_by_compile = True
                own.derive_from(file.id, file.labels)

    def _make_contract(self, draft: Draft) -> None:
        make_contract(draft)
        with self._record.database.read() as connection:
            uses.add_uses(connection, draft)

    def _register(self, draft: Draft) -> tuple[Version, bool]:
        with self._record.transaction() as transaction:
            return register(transaction, draft.caller, draft)

    def _runner(self, draft: Draft) -> Runner:
        return self._runners["trusted" if draft.trusted else "jail"]
