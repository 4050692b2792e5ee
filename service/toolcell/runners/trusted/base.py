"""What the two trusted runners share: a tool's files on disk, and one job's conversation."""

import asyncio
import logging
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from pathlib import Path

from toolcell.errors import ToolcellError
from toolcell.policy import KB, Policy
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.disk_cache import Lease
from toolcell.runners.exchange import Exchange, garbled, timed_out
from toolcell.runners.frames import BadFrame, Frame
from toolcell.runners.job import Job, Outcome, Traits
from toolcell.runners.pool import Pool
from toolcell_jail.guest import LoadedToolCache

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
        self.logs = Logs(policy)
        self.sound = True
        self._has_shut_down = False  # to finish what its last tool left open
        self._folders: dict[str, str] = {}  # by Program.key, least recently used first

    @property
    def reusable(self) -> bool:
        return self.sound

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def send(self, frame: bytes) -> None: ...

    @abstractmethod
    async def receive(self) -> Frame: ...

    @abstractmethod
    async def run_job(self, job: Job, folder: str, inputs: dict[str, str]) -> Outcome:
        """Call `follow`, with what this kind of worker does before and after.

        Never raises once the job is sent: to the pipeline, an error means that nothing ran.
        """

    async def run(self, job: Job) -> Outcome:
        self.sound = False  # until the guest answers
        folder = await self._folder(job)
        inputs = await self._fetch_inputs(job) if job.inputs else {}
        self.logs.clear()
        outcome = await self.run_job(job, folder, inputs)
        self.logs.attach_to(outcome)
        if inputs:
            await remove(self.home / "inputs")
        self.sound = outcome.finished and not self._has_shut_down
        return outcome

    async def exchange_frames(self, job: Job, folder: str, inputs: dict[str, str]) -> Outcome:
        """Raises EOFError or ConnectionError if the guest died."""
        exchange = Exchange(job, self.policy, {})  # no bytecode: a worker keeps tools loaded
        self.send(exchange.job_frame(folder, inputs))
        try:
            async with asyncio.timeout(job.timeout_ms / 1000):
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

    async def _folder(self, job: Job) -> str:
        program = job.program
        if not (folder := self._folders.pop(program.key, None)):
            if len(self._folders) >= LoadedToolCache.SIZE:
                await remove(Path(self._folders.pop(next(iter(self._folders)))))
            folder = tempfile.mkdtemp(prefix="tool-", dir=self.home)
            Path(folder, f"{program.name}.py").write_bytes(program.source)
            for file in program.files:
                await _save(job.hooks.read(file), Path(folder, file.path))
        self._folders[program.key] = folder
        return folder

    async def _fetch_inputs(self, job: Job) -> dict[str, str]:
        paths = {name: self.home / "inputs" / name / file.path for name, file in job.inputs.items()}
        for name, file in job.inputs.items():
            await _save(job.hooks.read(file), paths[name])
        return {name: str(path) for name, path in paths.items()}


class TrustedRunner(ABC):
    traits = Traits(watched=False, acts_at_once=True, hides_errors=True)

    def __init__(self, policy: Policy, environments: Environments | None = None) -> None:
        self.environments = environments
        self._policy = policy
        self._pool: Pool[Lease | None, Worker] = Pool(self._start, policy.pool.workers, policy.pool)

    async def run(self, job: Job) -> Outcome:
        environment = await self._environment(job) if job.program.requirements else None
        try:
            worker = await self._pool.acquire(environment, job.caller)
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
    async def _start(self, environment: Lease | None) -> Worker: ...


def stopped(error: ToolcellError) -> Outcome:
    return Outcome(error=error, finished=False)


async def remove(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


async def _save(chunks: AsyncIterator[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        async for chunk in chunks:
            await asyncio.to_thread(file.write, chunk)
    path.chmod(0o400)
