"""What the two trusted runners share: a tool's files on disk, and one job's conversation."""

import asyncio
import logging
import os
import shutil
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from pathlib import Path
from typing import Final, NamedTuple

from toolcell.errors import ToolcellError
from toolcell.policy import KB, Policy
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.disk_cache import Lease
from toolcell.runners.exchange import Exchange, garbled, timed_out
from toolcell.runners.frames import BadFrame, Frame
from toolcell.runners.job import Job, Outcome, Traits
from toolcell.runners.pool import Pool
from toolcell.runners.time_limit import TimeLimit
from toolcell.runners.trusted.files import (
    FileCopies,
    Links,
    Stamp,
    backdate,
    chunks_of,
    find_outputs,
    stamp_of,
)
from toolcell.runners.usage import NO_USAGE, Usage
from toolcell_jail.guest import LoadedToolCache
from toolcell_jail.outputs import is_link_to

_LOOK_SECONDS: Final = 0.02

log = logging.getLogger(__name__)


class Logs:
    def __init__(self, policy: Policy) -> None:
        self._limit = policy.limits.log_kb * KB
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self._kept += data[: self._limit + 1 - len(self._kept)]

    def clear(self) -> None:
        self._kept.clear()

    def attach_to(self, outcome: Outcome) -> None:
        if self._kept:
            outcome.logs = self._kept[: self._limit].decode(errors="replace")
            outcome.logs_cut = len(self._kept) > self._limit


class Worker(ABC):
    """A warm guest, in a process or a thread, that does one job at a time."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.home = Path(tempfile.mkdtemp(prefix="toolcell-worker-")).resolve()
        self.work: Path | None = None  # its working directory, if it has one of its own
        self._when_empty: Stamp | None = None  # of that folder
        self.logs = Logs(policy)
        self.sound = True
        self._usage, self._next_look = NO_USAGE, 0.0
        self._time_limit = TimeLimit()
        self._has_shut_down = False  # to finish what its last tool left open
        self._folders: dict[str, FileCopies] = {}  # by Program.key, least recently used first

    @property
    def reusable(self) -> bool:
        return self.sound

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def send(self, frame: bytes) -> None: ...

    @abstractmethod
    def receive(self) -> Awaitable[Frame]: ...

    @abstractmethod
    def is_asleep(self) -> bool: ...

    def usage(self) -> Usage:
        """A trusted tool has no limit on memory, and is neither slowed nor stopped for others."""
        if sys.platform == "linux" and (now := time.monotonic()) >= self._next_look:
            self._usage = Usage(asleep=self.is_asleep())
            self._next_look = now + _LOOK_SECONDS * (5 if self._usage.asleep else 1)
        return self._usage

    def slow_down(self) -> None:
        return

    def stop(self, error: ToolcellError) -> None:
        return

    async def run(self, job: Job) -> Outcome:
        self._usage, self._next_look = NO_USAGE, 0.0
        self.sound = False  # until the guest answers
        own = await self._tool_files(job)
        inputs, paths = await self._fetch_inputs(job) if job.inputs else (None, {})
        links = self._link_tool_files(job, own) if self.work and job.program.files else {}
        self.logs.clear()
        outcome = await self.exchange_frames(job, str(own.folder), paths)
        try:
            if outcome.datasets or outcome.error:
                await self._keep_datasets(job, outcome)
            if outcome.finished and (inputs or not own.untouched or self._has_written(links)):
                await self._finish_files(job, outcome, own, inputs, links)
            elif outcome.finished:
                for link in links:
                    os.unlink(link)
        except ToolcellError as error:
            outcome = stopped(error)
        except OSError as error:
            message = f"The tool ran, but its files cannot be read: {error.strerror}."
            outcome = stopped(ToolcellError("execution_failed", message))
        self.logs.attach_to(outcome)
        self.sound = outcome.finished and not self._has_shut_down
        return outcome

    async def exchange_frames(self, job: Job, folder: str, inputs: dict[str, str]) -> Outcome:
        """Must not raise once the job is sent: to the pipeline, an error means that nothing ran.

        So a worker whose guest can die turns the EOFError or OSError into an outcome.
        """
        exchange = Exchange(job, self.policy, {})  # no bytecode: a worker keeps tools loaded
        self.send(exchange.job_frame(folder, inputs, str(self.home)))
        try:
            with self._time_limit.after(job.timeout_ms / 1000):
                while exchange.outcome is None:
                    kind, head, body = await self.receive()
                    self._has_shut_down = "last" in head
                    if answer := await exchange.accept(kind, head, body):
                        self.send(answer)
        except TimeoutError:
            return stopped(timed_out(job))
        except BadFrame as error:
            return stopped(garbled(error))
        except ToolcellError as error:
            return stopped(error)
        return exchange.outcome

    async def _keep_datasets(self, job: Job, outcome: Outcome) -> None:
        for name in filter(None, (each.file for each in outcome.datasets)):
            await job.hooks.keep(name, chunks_of(str(self.home / name)))
        for path in self.home.glob("dataset-*"):
            path.unlink()

    async def _tool_files(self, job: Job) -> FileCopies:
        program = job.program
        if not (own := self._folders.pop(program.key, None)):
            if len(self._folders) >= LoadedToolCache.SIZE:
                await remove(self._folders.pop(next(iter(self._folders))).folder)
            own = FileCopies(Path(tempfile.mkdtemp(prefix="tool-", dir=self.home)))
            (own.folder / f"{program.name}.py").write_bytes(program.source)
            await own.save(job, {file.path: file for file in program.files})
        self._folders[program.key] = own
        return own

    async def _fetch_inputs(self, job: Job) -> tuple[FileCopies, dict[str, str]]:
        inputs = FileCopies(self.home / "inputs")
        await inputs.save(job, job.input_files())
        return inputs, job.input_paths(str(inputs.folder))

    def _link_tool_files(self, job: Job, own: FileCopies) -> Links:
        """As in a cell, a relative path finds the tool's own files."""
        links = {f"{self.work}/{f.path}": f"{own.folder}/{f.path}" for f in job.program.files}
        for link, target in links.items():
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(target, link)
        return links

    def _has_written(self, links: Links) -> bool:
        """With links in subfolders it says yes, and the slower way finds out."""
        if not self.work or (self._when_empty and stamp_of(str(self.work)) == self._when_empty):
            return False
        stamp = backdate(str(self.work))  # first, so that whatever the listing misses changes it
        left = {f"{self.work}/{name}" for name in os.listdir(self.work)}
        self._when_empty = None if left else stamp
        return left != links.keys() or not all(map(is_link_to, links, links.values()))

    async def _finish_files(
        self,
        job: Job,
        outcome: Outcome,
        own: FileCopies,
        inputs: FileCopies | None,
        links: Links,
    ) -> None:
        """Return what the job wrote, and leave none of it for the next."""
        if job.do == "call" and outcome.error is None:
            given = [inputs, own] if inputs else [own]
            most = self.policy.limits.output_files
            paths = job.input_paths(str(inputs.folder)).values() if inputs else ()
            found = await asyncio.to_thread(
                find_outputs, most, self.home, self.work, given, links, paths
            )
            for name, path in found.paths.items():
                await job.hooks.keep(name, chunks_of(path))
            outcome.warnings += found.warnings
            outcome.root = root = str(self.home)
            outcome.output_folders = {
                name: path.removeprefix(root).removesuffix(f"/{name}")
                for name, path in found.paths.items()
            }
            there = f"{root}/inputs"
            outcome.removed_inputs = [e for e in job.input_files() if not stamp_of(f"{there}/{e}")]
        if not own.untouched and await asyncio.to_thread(own.has_changed):
            await remove(self._folders.pop(job.program.key).folder)  # the tool is loaded again
        if inputs:
            await remove(inputs.folder)
        if self.work:
            await remove(self.work)
            self.work.mkdir(exist_ok=True)


class WorkerKey(NamedTuple):
    """What makes workers interchangeable."""

    environment: Lease | None
    hidden_modules: tuple[str, ...]


class TrustedRunner(ABC):
    traits = Traits(watched=False, acts_at_once=True, hides_errors=True)

    def __init__(self, policy: Policy, environments: Environments | None = None) -> None:
        self.environments = environments
        self._policy = policy
        self._pool: Pool[WorkerKey, Worker] = Pool(self._start, policy.pool.workers, policy.pool)

    async def run(self, job: Job) -> Outcome:
        environment = await self._environment(job) if job.program.requirements else None
        try:
            key = WorkerKey(environment, job.hidden_modules)
            worker = await self._pool.acquire(key, job.caller, (), job.program.key, job.kin)
            try:
                return await worker.run(job)
            finally:
                self._pool.release(worker)
        except OSError as error:
            log.error("A worker could not be given its files: %s", error)
            message = f"A worker could not be given its files: {error.strerror}. Nothing ran."
            raise ToolcellError("jail_unavailable", message) from error

    async def close(self) -> None:
        if self.environments:
            self.environments.close()
        await self._pool.close()

    async def _environment(self, job: Job) -> Lease:
        if self.environments is None:
            raise ToolcellError(
                "jail_unavailable",
                "This trusted tool has an environment of its own, which `trusted.in_process` "
                "cannot load. Switch that setting off, or install the tool's dependencies beside "
                "the service and submit it again. Nothing ran.",
                retryable=False,
            )
        return await self.environments.use(job.program.requirements, job.caller)

    @abstractmethod
    async def _start(self, key: WorkerKey) -> Worker: ...


def stopped(error: ToolcellError) -> Outcome:
    return Outcome(error=error, finished=False)


async def remove(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
