"""One job, from its JOB frame to its RESULT or FAILURE."""

from __future__ import annotations

import marshal
import os
import sys
from _thread import allocate_lock

from toolcell_jail import protocol
from toolcell_jail.guest import calling, failures, loading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class Channel(Protocol):
        def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None: ...

        def receive(self) -> Any: ...


class JobChannel:
    """The channel as one job sees it: safe for threads, and dead in a fork or after the answer."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lock = allocate_lock()
        self._pid = os.getpid()
        self._answered = False

    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None:
        if os.getpid() == self._pid:
            with self._lock:
                if not self._answered:
                    self._channel.send(kind, head, body)

    def receive(self) -> Any:
        if self._answered or os.getpid() != self._pid:
            raise OSError("Only the tool's first process can reach the service, until it returns.")
        return self._channel.receive()

    def answer(self, kind: int, head: protocol.Head, body: bytes) -> None:
        _flush_logs()
        if os.getpid() != self._pid:  # a fork of the tool returned too
            os._exit(0)
        with self._lock:
            self._answered = True
            self._channel.send(kind, head, body)


def run(
    head: dict[str, Any],
    body: bytes,
    channel: Channel,
    tool_cache: loading.LoadedToolCache | None = None,
) -> None:
    """Do one job. A guest that does many keeps its tools loaded in a cache."""
    job_channel = JobChannel(channel)
    try:
        result, warnings = _work(head, body, job_channel, tool_cache)
    except BaseException as error:
        job_channel.answer(protocol.FAILURE, failures.describe(error, head), b"")
    else:
        job_channel.answer(protocol.RESULT, {"warnings": warnings} if warnings else {}, result)


def _work(
    head: dict[str, Any],
    body: bytes,
    channel: JobChannel,
    tool_cache: loading.LoadedToolCache | None,
) -> tuple[bytes, list[str]]:
    if head.get("connections"):
        from toolcell_jail.guest.http import carry

        carry(head["connections"], channel)
    code_size = head["code_size"]
    if tool_cache is None:
        tool = _load_once(head, body[:code_size], channel)
    else:
        tool = tool_cache.take(head, body[:code_size])
    if head["do"] == "call":
        return calling.call(tool, head, body[code_size:], channel)

    from toolcell_jail.guest.compiling import compile_tool

    return compile_tool(tool), []


def _load_once(head: dict[str, Any], text: bytes, channel: JobChannel) -> loading.Tool:
    if head.get("cached"):
        code = marshal.loads(text)
    else:
        code = loading.to_code(head, text)
        channel.send(protocol.BYTECODE, {}, marshal.dumps(code))
    helpers = loading.helpers_of(head)
    if helpers:
        sys.dont_write_bytecode = True  # the folder is read-only
        sys.path.append(head["folder"])  # for importlib and pickle, which bypass `import`
    return loading.load(head, code, helpers, "tool_" + head["name"])


def _flush_logs() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib is not worth its import here
            stream.flush()
        except Exception:  # the tool closed or replaced it
            pass
