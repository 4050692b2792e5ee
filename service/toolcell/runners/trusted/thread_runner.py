"""Trusted tools on threads of the service's own process. Nothing here can contain a tool."""

import asyncio
import contextlib
import ctypes
import io
import queue
import sys
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, Final

from toolcell.policy import Policy
from toolcell.runners.frames import Frame
from toolcell.runners.trusted.base import Logs, TrustedRunner, Worker, WorkerKey, remove
from toolcell_jail import activity, guest, protocol
from toolcell_jail.guest import library_defaults

_STREAMS: Final = ("stdin", "stdout", "stderr")
_tool_stream: Final[ContextVar[Any]] = ContextVar("tool_stream")


class ThreadRunner(TrustedRunner):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        library_defaults.install()
        self._originals = {name: getattr(sys, name) for name in _STREAMS}
        for name, original in self._originals.items():
            setattr(sys, name, _Switch(original))

    async def close(self) -> None:
        await super().close()
        for name, original in self._originals.items():
            setattr(sys, name, original)

    async def _start(self, key: WorkerKey) -> Worker:
        return _Thread(self._policy)


class _Switch:
    """A standard stream that is the call's own on a tool's thread, and the real one elsewhere."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(_tool_stream.get(self._original), name)


class _ToolStream(io.TextIOBase):
    def __init__(self, logs: Logs) -> None:
        self._logs = logs

    def write(self, text: str) -> int:
        self._logs.add(text.encode(errors="backslashreplace"))
        return len(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return ""

    def read(self, size: int | None = -1, /) -> str:
        return ""


class _Channel:
    """The guest's end of the conversation. The other end is on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.to_guest: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.from_guest: asyncio.Queue[Frame] = asyncio.Queue()
        self.closed = False

    def send(self, kind: int, head: dict[str, Any], body: bytes = b"") -> None:
        if self.closed:
            raise SystemExit
        self._loop.call_soon_threadsafe(self.from_guest.put_nowait, (kind, head, body))

    def receive(self) -> Frame:
        if self.closed or not (frame := self.to_guest.get()):
            raise SystemExit
        return frame[0], *protocol.unpack(frame)


class _Thread(Worker):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._channel = _Channel()
        self._activity = activity.Activity(activity.THREAD)
        self._thread = threading.Thread(target=self._serve, name="trusted tool", daemon=True)
        self._thread.start()

    def is_asleep(self) -> bool:
        return self._activity.is_asleep([self._thread.native_id or 0])

    def send(self, frame: bytes) -> None:
        self._channel.to_guest.put(frame)

    def receive(self) -> Awaitable[Frame]:
        return self._channel.from_guest.get()

    async def close(self) -> None:
        if not self._channel.closed and not self.sound and self._thread.is_alive():
            # This stops Python code at once, and a call into C only when it returns.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
            )
        self._channel.closed = True
        self._channel.to_guest.put(b"")
        await remove(self.home)

    def _serve(self) -> None:
        _tool_stream.set(_ToolStream(self.logs))
        with contextlib.closing(guest.LoadedToolCache()) as tool_cache:
            while True:
                kind, head, body = self._channel.receive()
                if kind == protocol.JOB:
                    guest.run(head, body, self._channel, tool_cache)
