"""Submitting a tool: work out who wrote it, compile it where it will run, and register it."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import Policy
from toolcell.runners.job import Job, JobFile, Outcome, Program, Runner
from toolcell.runners.record_outcome import note_outcome
from toolcell.schema import cpu_limit
from toolcell.store.ids import new_id
from toolcell.submit import authorship
from toolcell.submit.build_contract import PackageOptions, make_contract, timeout_for
from toolcell.submit.compile_result import read_signature
from toolcell.submit.dependency_approval import DependencyApprovals
from toolcell.submit.draft_files import DraftFile, draft_files
from toolcell.submit.manifest.model import Manifest, read_manifest
from toolcell.submit.manifest.run_tests import run_tests
from toolcell.submit.register import Draft, register, tool_to_replace
from toolcell.submit.request import Submission
from toolcell.submit.secret_scan import refuse_credentials
from toolcell.submit.source import imported_modules
from toolcell.tools.contract import Contract
from toolcell.tools.version import Authorship, Build, Tested, Version

# A compile must have time to import a large library, however quick the tool's calls must be.
_LEAST_COMPILE_MS = 5000


class SubmitPipeline:
    def __init__(
        self,
        record: RecordWriter,
        policy: Policy,
        requirements: DependencyApprovals,
        jail: Runner,
        trusted: Runner,
    ) -> None:
        self._record = record
        self._limits = policy.limits
        self._requirements = requirements
        self._jail, self._trusted = jail, trusted

    async def submit(self, caller: Caller, submission: Submission) -> tuple[Version, bool]:
        """The version that is now current, and whether it was not already."""
        draft = await self.compile(caller, submission)

        def commit() -> tuple[Version, bool]:
            with self._record.transaction() as transaction:
                return register(transaction, caller, draft)

        try:
            return await asyncio.to_thread(commit)
        except ToolcellError as error:
            await self.abandon(draft, error)
            raise

    async def compile(
        self, caller: Caller, submission: Submission, options: PackageOptions | None = None
    ) -> Draft:
        """Everything short of registering."""
        caller.require("submit tools")
        started, options = time.perf_counter_ns(), options or PackageOptions(submission.name)
        name = options.name
        files, manifest, authored_by = await cpu_limit.in_thread(
            caller.actor, self._read, caller, submission, name
        )
        timeout_ms = timeout_for(submission, manifest, self._limits)
        entry = Entry("submit", caller.workspace, caller.actor, {"authored_by": authored_by}, name)
        trusted = authored_by == "human"
        if trusted and submission.connections:  # nothing would keep it from acting before the gate
            message = 'Connections are for jailed tools. Submit it with "authored_by": "agent".'
            raise ToolcellError("invalid_request", message)
        runner = self._trusted if trusted else self._jail
        hooks = _DraftHooks(files)
        outcome = Outcome()  # of the latest job, whose logs explain a refusal

        async def run(do: Literal["compile", "call"], arguments: bytes = b"{}") -> Outcome:
            nonlocal outcome
            limit_ms = timeout_ms if do == "call" else max(timeout_ms, _LEAST_COMPILE_MS)
            outcome = await runner.run(Job(do, program, hooks, limit_ms, caller.actor, arguments))
            return outcome

        try:
            program = await asyncio.to_thread(self._program, caller, submission, files, trusted)
            if failure := (await run("compile")).error:
                raise failure
            note_outcome(entry, outcome, None)
            _note_reads(files, hooks.opened, trusted)
            signature = await cpu_limit.inline_or_thread(
                caller.actor, read_signature, outcome.result
            )
            contract, warnings = await cpu_limit.in_thread(
                caller.actor,
                make_contract,
                submission,
                signature,
                manifest,
                options,
                timeout_ms,
                trusted,
            )
            imports = tuple(sorted({*program.imports, *signature.needs}))
            tests: tuple[Tested, ...] = ()
            if manifest:
                program = replace(program, imports=imports, plan=signature.plan)
                call, total_ms = partial(run, "call"), self._limits.max_timeout_ms
                tests = await run_tests(
                    manifest,
                    contract,
                    call,
                    caller=caller.actor,
                    trusted=trusted,
                    total_ms=total_ms,
                )
                entry.detail["tests"] = {"ran": sum(t.ran for t in tests), "of": len(tests)}
        except ToolcellError as error:
            note_outcome(entry, outcome, error)
            await self._refuse(entry, error, files)
            raise

        warnings += [
            f"The test {test.name!r} was only checked against the schema, not run: {test.note}."
            for test in tests
            if not test.ran
        ]
        build = Build(
            function=submission.name,
            imports=imports,
            requirements=program.requirements,
            warnings=(
                *signature.warnings,
                *warnings,
                *_trust_warnings(caller, submission, contract, authored_by),
            ),
            plan=signature.plan,
            tests=tests,
        )
        entry.duration_us = (time.perf_counter_ns() - started) // 1000
        return Draft(name, authored_by, files, contract, build, entry, options.package)

    async def abandon(self, draft: Draft, error: ToolcellError) -> None:
        """Record a draft that compiled, but will not be registered."""
        await self._refuse(draft.entry, error, draft.files)

    def _read(
        self, caller: Caller, submission: Submission, name: str
    ) -> tuple[list[DraftFile], Manifest | None, Authorship]:
        """What is refused here leaves no entry, so a credential never reaches the record."""
        files = draft_files(submission, self._limits)
        # Before any refusal, since a person may later be asked to submit what was refused.
        if untrusted := authorship.untrusted_author(caller, submission):
            with self._record.database.write() as connection:
                authorship.remember_author(connection, caller.workspace, files, untrusted)
        for file in files:
            if file.is_code:
                refuse_credentials(file.content, file.path)
        manifest = read_manifest(submission.manifest) if submission.manifest else None
        files[0].read_by_compile = True
        with self._record.database.read() as connection:
            tool = tool_to_replace(connection, caller, name)
            authorship.inherit(connection, caller, submission, files, tool)
            return files, manifest, authorship.authorship(connection, caller, submission, files)

    def _program(
        self, caller: Caller, submission: Submission, files: list[DraftFile], trusted: bool
    ) -> Program:
        sources = {file.path: file.content.decode() for file in files if file.is_code}
        own_modules = {path.partition("/")[0].removesuffix(".py") for path in sources}
        imports = {m for text in sources.values() for m in imported_modules(text)} - own_modules
        return Program(
            name=submission.name,
            key=new_id("draft"),
            source=files[0].content,
            files=tuple(JobFile(file.id, file.path, len(file.content)) for file in files[1:]),
            imports=tuple(sorted(imports)),
            requirements=(
                () if trusted else self._requirements.pin(caller, submission.name, sources, imports)
            ),
        )

    async def _refuse(self, entry: Entry, error: ToolcellError, files: list[DraftFile]) -> None:
        """Nothing is registered, but the record keeps the attempt and its code for admins."""
        if entry.outcome == "ok":
            note_outcome(entry, Outcome(), error)
        code = {file.path: file.content.decode() for file in files if file.is_code}
        entry.arguments, entry.version_id = jsontext.dumps(code), None
        error.details["record_id"] = entry.id
        await self._record.append(entry)


class _DraftHooks:
    """A draft may read the submitted files, and nothing else that it does reaches the service."""

    def __init__(self, files: list[DraftFile]) -> None:
        self._files = {file.id: file for file in files}
        self.opened: set[str] = set()

    async def read(self, file: JobFile) -> AsyncIterator[bytes]:
        self.opened.add(file.id)
        yield self._files[file.id].content

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        async for _ in chunks:
            pass

    def progress(self, message: str, percent: float | None) -> None:
        pass

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        raise ToolcellError("definition_load_error", "A compile or a test has no connections.")


def _note_reads(files: list[DraftFile], opened: set[str], trusted: bool) -> None:
    for file in files[1:]:
        file.read_by_compile = trusted or file.id in opened  # nothing watches a trusted tool
        if file.read_by_compile:
            files[0].derive_from(file.id, file.labels)


def _trust_warnings(
    caller: Caller, submission: Submission, contract: Contract, authored_by: Authorship
) -> tuple[str, ...]:
    if authored_by == "human":
        if contract.states_mode or contract.people_only:
            return ()
        return ("Agents cannot call this trusted tool until you state its `mode`.",)
    if "submit trusted tools" in caller.rights and submission.authored_by in (None, "human"):
        return ("This code is tainted or was first submitted by an agent, so it runs jailed.",)
    return ()
