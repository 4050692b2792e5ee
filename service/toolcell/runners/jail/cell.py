"""One cell, seen from the service: starting it, and following one job at a time through it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Final, Self

import msgspec

from toolcell import admission
from toolcell.errors import ToolcellError, internal_error
from toolcell.policy import Policy
from toolcell.runners.exchange import BytecodeCache, Exchange, garbled, max_body, timed_out
from toolcell.runners.frames import BadFrame, FrameStream, pack
from toolcell.runners.jail.launchers.base import Launched, Launcher
from toolcell.runners.jail.requests import OpenRequests
from toolcell.runners.jail.snapshots import Shelf, Snapshots
from toolcell.runners.job import FolderUse, Job, JobFile, Outcome
from toolcell.runners.usage import NO_USAGE, Usage
from toolcell_jail import layout, protocol

START_SECONDS: Final = 120  # for a busy machine
GRACE_SECONDS: Final = 10  # how long past a job's time limit its warden may stay silent
STOP: Final = protocol.pack(protocol.STOP, {})
SLOW_DOWN: Final = protocol.pack(protocol.SLOW_DOWN, {})

log = logging.getLogger(__name__)


class StartFailed(Exception):
    """The message may name host paths: it is for the operator, not the caller."""


class NeverStarted(Exception):
    """The cell was dead before the job reached it, so another cell may take the job."""


class Process(msgspec.Struct):
    """The process that a job asks for, and what becomes of it."""

    copy_of: int = 0  # a snapshot's number; 0 is the zygote
    owner: str = ""  # if it has one, the process may be rewound, for the same owner's next call
    has_tool: bool = False
    keep_as: int = 0  # the number under which to keep it as a snapshot
    head: dict[str, Any] | None = None  # what to tell the guest of that
    room: int = 0  # bytes that the cell may keep in waiting copies afterwards
    size: int = 0  # set if it was kept


class Cell:
    shelf: Shelf

    def __init__(
        self, launched: Launched, stream: FrameStream, policy: Policy, snapshots: Snapshots
    ) -> None:
        self._launched = launched
        self._stream = stream
        self._policy = policy
        self._snapshots = snapshots
        self._sound = True
        self.is_slowed = self.is_stopped = False  # its present job, which may take several runs
        self._run: _JobRun | None = None
        self._destroyed: asyncio.Future[str] | None = None

    @classmethod
    async def start(
        cls,
        launcher: Launcher,
        environment: Path | None,
        setup: bytes,
        policy: Policy,
        snapshots: Snapshots,
    ) -> Self:
        launching = asyncio.ensure_future(asyncio.to_thread(launcher.launch, environment))
        try:
            launched = await asyncio.shield(launching)
            stream = await FrameStream.open(
                launched.stream.dup(), max_body(policy), launched.unwrap
            )
        except asyncio.CancelledError:  # the pool is closing, and waits until the cell is gone
            await asyncio.to_thread((await launching).destroy)
            raise
        cell = cls(launched, stream, policy, snapshots)
        try:
            stream.write(setup)
            async with asyncio.timeout(START_SECONDS):
                cell.shelf = Shelf((await stream.receive())[1]["modules"], cell._drop)
        except (EOFError, OSError, BadFrame) as error:
            raise StartFailed((await cell._destroy()).strip() or repr(error)) from error
        except asyncio.CancelledError:
            await cell._destroy()
            raise
        return cell

    @property
    def reusable(self) -> bool:
        return self._sound and self._stream.is_open

    async def close(self) -> None:
        self._snapshots.forget(self.shelf)
        if complaint := await self._destroy():
            log.warning("A cell ended with: %s", complaint.strip()[-2000:])

    async def run(self, job: Job, cache: BytecodeCache, process: Process) -> Outcome:
        self._sound = False  # until the warden says how the job ended
        process.room = self.shelf.room
        run = self._run = _JobRun(job, self._stream, Exchange(job, self._policy, cache), process)
        if job.stopper:
            job.stopper.stop = self.stop
        try:
            outcome = await run.follow(self.is_slowed)
        except (EOFError, ConnectionError, BadFrame, TimeoutError) as error:
            # A peer that closes with bytes unread resets the stream: it never had the whole job.
            # Were that wrong, a job that has sent no frame has still had no effect outside.
            if isinstance(error, ConnectionError) and not run.heard:
                raise NeverStarted from error
            return Outcome(error=_lost(job, error), finished=False)
        finally:
            self._run = None
            if job.stopper:
                job.stopper.stop = None
            await run.requests.close()
        self._sound = not run.retires_cell
        return outcome

    def usage(self) -> Usage:
        if latest := self._stream.peek(protocol.USAGE):  # a tool can keep the service from it
            return Usage(**latest)
        return self._run.usage if self._run else NO_USAGE

    def slow_down(self) -> None:
        self.is_slowed = True
        if self._run:
            self._stream.write(SLOW_DOWN)

    def stop(self, error: ToolcellError) -> None:
        if self._run:
            self.is_stopped = True
            self._run.stop(error)

    def _drop(self, snapshot: int) -> None:
        self._stream.write(protocol.pack(protocol.DROP, {"snapshots": [snapshot]}))

    def _destroy(self) -> asyncio.Future[str]:
        if self._destroyed is None:
            self._stream.close()
            loop = asyncio.get_running_loop()
            self._destroyed = loop.run_in_executor(None, self._launched.destroy)
        return asyncio.shield(self._destroyed)


def _lost(job: Job, error: Exception) -> ToolcellError:
    if isinstance(error, TimeoutError):
        return timed_out(job)
    if isinstance(error, BadFrame):
        return garbled(error)
    return ToolcellError("execution_failed", "The cell died while the tool was running.")


class _JobRun:
    """One job's frames to and from a cell."""

    def __init__(self, job: Job, stream: FrameStream, exchange: Exchange, process: Process) -> None:
        self.process = process
        self._job = job
        self._stream = stream
        self._exchange = exchange
        self._inputs = job.input_paths(layout.INPUTS) if job.inputs else {}
        self._files = {f"{layout.TOOL}/{file.path}": file for file in job.program.files}
        if job.inputs:
            self._files |= {f"{layout.INPUTS}/{at}": file for at, file in job.input_files().items()}
        if job.folder:
            self._files |= {f"{layout.FOLDER}/{file.path}": file for file in job.folder}
        self._deadline = asyncio.get_running_loop().time() + job.timeout_ms / 1000
        self._outputs: dict[str, str] = {}  # the folder of each
        self._stopped_by: ToolcellError | None = None
        self.requests = OpenRequests(stream, exchange.accept, self.stop)
        self.usage = NO_USAGE
        self.heard = False
        self.retires_cell = False

    async def follow(self, slowly: bool) -> Outcome:
        process = self.process
        job = self._exchange.job_frame(
            layout.TOOL, self._inputs, layout.SPILL, process.head, process.has_tool
        )
        self._stream.write(self._start_frame(job))
        if slowly:
            self._stream.write(SLOW_DOWN)
        with self._stream.time_limit.until(self._deadline + GRACE_SECONDS):
            while True:
                kind, head, body = await self._stream.receive(self._start_request)
                self.heard = True
                if kind == protocol.END:
                    self.retires_cell = head.get("retire", False)
                    process.size = head.get("snapshot", 0)
                    return self._outcome(head, body)
                if kind == protocol.DECLINED:
                    raise NeverStarted
                if kind == protocol.USAGE:
                    self.usage = Usage(**head)
                    continue
                if kind == protocol.OUTPUT:
                    self._stream.time_limit.lift()  # the tool is dead, and storing takes time
                try:
                    await self._handle(kind, head, body)
                except (ToolcellError, BadFrame) as error:
                    self.stop(error)

    def _start_frame(self, job_frame: bytes) -> bytes:
        job, program, process = self._job, self._job.program, self.process
        sizes = {path: file.size for path, file in self._files.items()}
        sizes[f"{layout.TOOL}/{program.name}.py"] = len(program.source)
        start: dict[str, Any] = {
            "timeout_ms": job.timeout_ms,
            "files": sizes,
            "keep": job.do == "call" and not process.head,
            "folder": job.folder and [file.written_at for file in job.folder],
            "from": process.copy_of,
            "owner": process.owner,
            "room": process.room,
        }
        if self._inputs:
            start["inputs"] = list(self._inputs.values())
        if process.head:
            start.update(keep_as=process.keep_as, libraries="modules" in process.head)
        return pack(protocol.START, start, job_frame)

    async def _handle(self, kind: int, head: dict[str, Any], body: bytes) -> None:
        if self._stopped_by:
            return
        # A tool can send frames without end. A request takes its turn in its own task.
        if kind != protocol.REQUEST and (kind != protocol.RESULT or self._exchange.outcome):
            await admission.take_turn()
        if kind == protocol.FETCH:
            await self._send_file(self._files.get(head["path"]))
        elif kind == protocol.OUTPUT:
            self._outputs[head["path"]] = head["folder"]
            await self._job.hooks.keep(head["path"], self._receive_file())
        elif kind == protocol.REQUEST:
            self._start_request(head, body)
        elif kind != protocol.CHUNK:  # which is the rest of a file that `keep` did not want
            await self._exchange.accept(kind, head, body)

    def _start_request(self, head: dict[str, Any], body: bytes) -> None:
        self.heard = True
        try:
            if not self._stopped_by:
                self.requests.start(head, body)
        except BadFrame as error:
            self.stop(error)

    async def _send_file(self, file: JobFile | None) -> None:
        if file is None:  # the tool's own source, for a traceback or `inspect`
            await self._send_chunks(self._job.program.source)
        else:
            async for data in self._job.hooks.read(file):
                await self._send_chunks(data)
        self._stream.write(protocol.pack(protocol.CHUNK, {"digest": file.digest} if file else {}))

    async def _send_chunks(self, data: bytes) -> None:
        for start in range(0, len(data), protocol.CHUNK_SIZE):
            chunk = data[start : start + protocol.CHUNK_SIZE]
            self._stream.write(protocol.pack(protocol.CHUNK, {}, chunk))
            await self._stream.drain()
            await admission.take_turn()

    async def _receive_file(self) -> AsyncIterator[bytes]:
        while chunk := (await self._stream.receive())[2]:
            yield chunk
            await admission.take_turn()

    def stop(self, error: Exception) -> None:
        if isinstance(error, BadFrame):
            error = garbled(error)
        elif not isinstance(error, ToolcellError):
            log.error("A tool's request met a fault in the service.", exc_info=error)
            error = internal_error()
        if not self._stopped_by:
            self._stopped_by = error
            self._stream.write(STOP)
            self.requests.cancel()

    def _outcome(self, report: dict[str, Any], logs: bytes) -> Outcome:
        error = ToolcellError(**report["error"]) if "error" in report else None
        if self._stopped_by and not (error and error.code == "jail_violation"):
            error = self._stopped_by
        outcome = self._exchange.outcome
        if error or outcome is None:
            outcome = Outcome(error=error or _lost(self._job, EOFError()), finished=False)
        outcome.logs = logs.decode(errors="replace")
        outcome.logs_cut = report.get("logs_cut", False)
        outcome.output_folders = self._outputs
        outcome.probes = report.get("probes", [])
        outcome.warnings += report.get("warnings", ())
        if removed := report.get("removed"):
            inputs = list(self._job.input_files())
            outcome.removed_inputs = [inputs[place] for place in removed]
        if use := report.get("folder"):
            given = self._job.folder or ()
            removed = [given[place].path for place in use.get("removed", ())]
            outcome.folder = FolderUse(
                list(self._outputs)[: use.get("written", 0)],
                removed,
                "listed" in use,
                "wrote" in use,
            )
        return outcome
