"""A stdio server's process.

The SDK's own transport would add to its environment, read a line of any length, and leave the
process behind if the service were killed.
"""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import ObjectStream
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest, JSONRPCResponse, jsonrpc_message_adapter
from pydantic import ValidationError

from toolcell.mounts import attempt
from toolcell.mounts.access import Access
from toolcell.mounts.attempt import NoAnswer
from toolcell.mounts.client.wire import Wire, mended
from toolcell.policy import KB
from toolcell.runners.trusted.process_runner import KEEPER

_LAUNCH: Final = (sys.executable, "-P", "-B", "-m", "toolcell.mounts.launch")
_KEPT_OF_STDERR: Final = 64 * KB
_SECONDS_TO_EXIT: Final = 1


class StdioWire(Wire):
    seconds_to_start = 90  # `npx` and `uvx` may have to fetch the server first

    def __init__(self, access: Access, limit: int, hidden: list[Path]) -> None:
        super().__init__(access, limit)
        self._hidden = hidden
        self._stderr = b""
        self._group: list[subprocess.Popen[bytes]] = []  # the keeper, then the server

    def last_words(self) -> str:
        printed = self.redactor.for_errors().data(self._stderr)
        return printed[-1000:].decode(errors="replace").strip()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[tuple["_Lines", "_Lines"]]:
        async with AsyncExitStack() as stack:
            ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
            for each in ours:
                stack.callback(each.close)
            home = tempfile.mkdtemp(prefix="toolcell-mcp-")
            stack.push_async_callback(self._end, home)
            with theirs[0], theirs[1], theirs[2]:
                self._start(home, *theirs)
            streams = [await asyncio.open_connection(sock=s, limit=self.limit) for s in ours]
            (_, stdin), (stdout, _), (stderr, _) = streams
            for _, writer in streams:
                stack.callback(writer.transport.abort)
            printing = asyncio.create_task(self._read_stderr(stderr))
            stack.callback(printing.cancel)
            try:
                yield (lines := _Lines(self, stdout, stdin)), lines
            finally:
                # The status of a server that we ask to exit would hide why we asked.
                hung_up = stdout.at_eof() or stdout.exception() or stdin.is_closing()
                left_first = hung_up or self._group[-1].poll() is not None
                stdin.transport.abort()  # which is how MCP asks a server to exit
                await asyncio.wait([printing], timeout=_SECONDS_TO_EXIT)
                if left_first and not self.trouble:
                    await self._note_exit_status()

    def _start(self, home: str, *streams: socket.socket) -> None:
        access = self.access
        assert access.command
        program = (
            os.path.join(access.cwd or "", name) if "/" in (name := access.command[0]) else name
        )
        if not (found := shutil.which(program, path=access.env.get("PATH"))):
            raise NoAnswer(f"there is no program {self.redactor.text(name)[:200]!r} to run")
        job = {
            "command": [os.path.abspath(found), *access.command[1:]],
            "env": access.env,
            "cwd": access.cwd or home,
            "home": home,
            "hidden": list(map(str, self._hidden)),
        }
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER, home], stdin=subprocess.PIPE, process_group=0, env={}
        )
        self._group.append(keeper)
        # Python's own variables, for it to find this package; `launch` passes none of them on.
        env = {key: value for key, value in os.environ.items() if key.startswith("PYTHON")}
        stdin, stdout, stderr = (each.fileno() for each in streams)
        self._group.append(
            subprocess.Popen(
                _LAUNCH,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=keeper.pid,
                env=env | {"TOOLCELL_LAUNCH": json.dumps(job)},
            )
        )

    async def _note_exit_status(self) -> None:
        """A process closes its streams a moment before it has a status."""
        with suppress(subprocess.TimeoutExpired):
            status = await asyncio.to_thread(self._group[-1].wait, _SECONDS_TO_EXIT)
            self.trouble = f"its process ended with status {status}"

    async def _end(self, home: str) -> None:
        if self._group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group[0].pid, signal.SIGKILL)
        for process in self._group:
            await asyncio.to_thread(process.communicate)
        await asyncio.to_thread(shutil.rmtree, home, ignore_errors=True)

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await stderr.read(_KEPT_OF_STDERR):
                self._stderr = (self._stderr + data)[-_KEPT_OF_STDERR:]
                await asyncio.sleep(0.005)  # at most 13 MB a second


class _Lines(ObjectStream[SessionMessage]):
    def __init__(
        self, wire: StdioWire, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> None:
        self._wire, self._stdout, self._stdin = wire, stdout, stdin
        self._asked = 0  # requests that have had no result

    async def receive(self) -> SessionMessage:
        while line := await self._line():
            try:
                message = jsonrpc_message_adapter.validate_json(mended(line), by_name=False)
            except ValidationError:  # many servers print a banner or a log here
                await self._wire.pace(1, len(line))
                continue
            if isinstance(message, JSONRPCResponse) and self._asked:
                self._asked -= 1
            else:
                await self._wire.pace(size=len(line))
            return SessionMessage(message)
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage) -> None:
        unread = self._stdin.transport.get_write_buffer_size()
        if self._stdin.is_closing() or self._stdout.at_eof() or unread > 4 * self._wire.limit:
            raise anyio.BrokenResourceError
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        if isinstance(item.message, JSONRPCRequest):
            self._asked += 1
            if asking := attempt.current.get():
                asking.sent = True
        self._stdin.write(line.encode() + b"\n")

    async def send_eof(self) -> None:
        pass

    async def aclose(self) -> None:
        pass  # `connect` closes the streams

    async def _line(self) -> bytes:
        """Empty at the end. A line past the limit is the end too, since its call is not known."""
        try:
            line = await self._stdout.readline()
            if self._wire.weight(line) <= self._wire.limit:
                return line
        except OSError:
            return b""
        except ValueError:
            pass
        self._wire.too_large()
        return b""
