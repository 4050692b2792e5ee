"""Trusted tools in warm worker processes, which can crash or be killed without harm."""

import asyncio
import contextlib
import logging
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Final

from toolcell.errors import ToolcellError
from toolcell.policy import Policy
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.target import Platform
from toolcell.runners.exchange import max_body
from toolcell.runners.frames import Frame, FrameStream
from toolcell.runners.job import Job, Outcome
from toolcell.runners.trusted.base import TrustedRunner, Worker, WorkerKey, remove, stopped
from toolcell_jail import protocol
from toolcell_jail.activity import Activity

START_SECONDS: Final = 60
DATABASE_VARIABLES: Final = frozenset(
    {"DATABASE_URL", "PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY", "PGSSLPASSWORD"}
)
_WORKER: Final = (sys.executable, "-P", "-B", "-m", "toolcell.runners.trusted.worker_main")
# Leads the worker's process group, and ends it once the service's end of its stdin closes. That
# holds after `kill -9`, and whatever the tool is doing.
KEEPER: Final = 'read -r line; rm -rf -- "$0"; kill -s KILL 0'

log = logging.getLogger(__name__)


class ProcessRunner(TrustedRunner):
    def __init__(self, policy: Policy, data_dir: Path, files: Sequence[Path] = ()) -> None:
        """Workers are kept out of `data_dir`, and away from `files`."""
        super().__init__(policy, Environments(data_dir, Platform.of_service(), policy))
        folder = data_dir.resolve()
        self._hidden = [folder, *(file for file in files if not file.is_relative_to(folder))]

    async def _start(self, key: WorkerKey) -> Worker:
        worker = None
        try:
            worker = _Process(self._policy)
            await worker.start(key, self._hidden)
        except BaseException as error:
            outcome = Outcome()
            if worker:
                await worker.close()
                worker.logs.attach_to(outcome)
            if not isinstance(error, OSError | EOFError):
                raise
            log.error("A worker did not start: %r %s", error, outcome.logs)
            message = "A worker could not be started. The service's log says why."
            raise ToolcellError("jail_unavailable", message) from error
        return worker


class _Process(Worker):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.work = self.home / "work"
        self.work.mkdir()
        self._group: list[subprocess.Popen[bytes]] = []  # the keeper, then the worker
        self._undo = contextlib.ExitStack()
        self._activity = Activity()
        self._has_pydantic = False
        self._log_pipe, self._log_poll = -1, select.poll()
        self._closing: asyncio.Future[None] | None = None

    async def start(self, key: WorkerKey, hidden: list[Path]) -> None:
        environment = str(key.environment.path) if key.environment else ""
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER, self.home], stdin=subprocess.PIPE, process_group=0, env={}
        )
        self._group.append(keeper)
        ours, theirs = socket.socketpair()
        with ours, theirs, open(self._open_log_pipe(), "wb") as logs:
            arguments = (str(theirs.fileno()), str(self.work), environment)
            worker = subprocess.Popen(
                [*_WORKER, *arguments, " ".join(key.hidden_modules), *hidden],
                stdin=subprocess.DEVNULL,
                stdout=logs,
                stderr=logs,
                pass_fds=[theirs.fileno()],
                process_group=keeper.pid,
                env=_environment(),
            )
            self._group.append(worker)
            self._stream = await FrameStream.open(ours.dup(), max_body(self.policy))
        self._undo.callback(self._stream.close)
        async with asyncio.timeout(START_SECONDS):
            await self._stream.receive()

    @property
    def reusable(self) -> bool:
        return self.sound and self._stream.is_open

    def is_asleep(self) -> bool:
        return self._activity.is_asleep([self._group[-1].pid])

    def send(self, frame: bytes) -> None:
        self._stream.write(frame)

    def receive(self) -> Awaitable[Frame]:
        return self._stream.receive()

    async def exchange_frames(self, job: Job, folder: str, inputs: dict[str, str]) -> Outcome:
        try:
            if not self._has_pydantic and _needs_pydantic(job):
                await self._load_pydantic()
            outcome = await super().exchange_frames(job, folder, inputs)
        except (EOFError, OSError):
            await self.close()
            return stopped(ToolcellError("execution_failed", _death(self._group[-1].returncode)))
        if not outcome.finished:
            await self.close()  # before the reply, so that nothing is left running
            return outcome
        if self._log_poll.poll(0):  # quicker than a read that fails
            self._read_logs()
        return outcome

    async def close(self) -> None:
        if self._closing is None:
            if self._group:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._group[0].pid, signal.SIGKILL)
                self._read_logs()
            self._undo.close()
            self._closing = asyncio.ensure_future(self._reap())
        await asyncio.shield(self._closing)

    async def _load_pydantic(self) -> None:
        """Not on a tool's clock, nor when the worker starts, which it would make twice as slow."""
        self._stream.write(protocol.pack(protocol.SETUP, {}))
        async with asyncio.timeout(START_SECONDS):
            while (await self._stream.receive())[0] != protocol.READY:
                pass
        self._has_pydantic = True

    async def _reap(self) -> None:
        for process in self._group:
            await asyncio.to_thread(process.communicate)
        await remove(self.home)

    def _open_log_pipe(self) -> int:
        self._log_pipe, writing_end = os.pipe()
        os.set_blocking(self._log_pipe, False)
        self._log_poll.register(self._log_pipe, select.POLLIN)
        loop = asyncio.get_running_loop()
        loop.add_reader(self._log_pipe, self._read_logs)
        self._undo.callback(self._close_log_pipe)
        return writing_end

    def _close_log_pipe(self) -> None:
        if self._log_pipe >= 0:
            asyncio.get_running_loop().remove_reader(self._log_pipe)
            self._log_poll.unregister(self._log_pipe)
            os.close(self._log_pipe)
            self._log_pipe = -1

    def _read_logs(self) -> None:
        try:
            data = os.read(self._log_pipe, 1 << 16)  # all that a pipe holds
        except OSError:  # nothing was printed
            return
        self.logs.add(data)
        if not data:
            self._close_log_pipe()


def _needs_pydantic(job: Job) -> bool:
    program = job.program
    return job.do == "compile" or "pydantic" in program.imports or bool(program.plan["adapted"])


def _environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TOOLCELL_") and name not in DATABASE_VARIABLES
    }


def _death(status: int) -> str:
    if status >= 0:
        return f"The tool exited with status {status} and no result, as `os._exit()` does."
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"The tool crashed: it was ended by {name}."
