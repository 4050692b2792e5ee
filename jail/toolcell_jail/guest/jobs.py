"""One job, from its JOB frame to its RESULT or FAILURE."""

import marshal
import sys
from collections.abc import Callable
from time import process_time
from types import CodeType
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest import calling, failures, importing, loading, running
from toolcell_jail.guest.channel import FrameLink, JobChannel
from toolcell_jail.guest.ending import shutdown
from toolcell_jail.guest.inner import tools
from toolcell_jail.guest.results import pictures

SLOW_MS = 100  # of CPU time, after which a loading is worth telling of

# In a snapshot of a version: its tool, and how many exit functions there were before it loaded.
_loaded: list[tuple[loading.Tool, int]] = []


def run(
    head: dict[str, Any],
    body: bytes,
    channel: FrameLink,
    tool_cache: loading.LoadedToolCache | None = None,
    settle: Callable[[loading.Tool | None], bool] | None = None,
) -> None:
    """Do one job. A guest that does many keeps its tools loaded in a cache.

    A worker also has `settle` (see `leftovers`), which says whether the job must be its last.
    """
    job_channel, exit_functions = (
        JobChannel(channel),
        _loaded[0][1] if _loaded else shutdown.count_exit_functions(),
    )
    kind = protocol.RESULT
    reply: dict[str, Any] = {}
    last, is_pure = False, head["do"] == "call" and head["plan"].get("pure")
    try:
        try:
            result, reply = work(head, body, job_channel, tool_cache)
        finally:
            if tool_cache and settle and settle(tool_cache.peek(head)):
                last = True
                tool_cache.forget()
                shutdown.shut_down()
        if tool_cache is None and head["do"] == "call" and not is_pure:
            module = running.MODULE if "run" in head["plan"] else "tool_" + head["name"]
            needed = shutdown.is_needed(module, exit_functions)
            if needed and "warm_up" not in head:
                shutdown.shut_down()
    except BaseException as error:
        is_run = head["do"] == "call" and "run" in head["plan"]
        reply = failures.describe(error, head, None if is_run else body[head["code_size"] :])
        kind, result = protocol.FAILURE, b""
        if tool_cache is None:
            shutdown.flush_log_handlers()
    if not is_pure:
        shutdown.flush_c_streams()
    if warnings := pictures.end_job():
        reply["warnings"] = reply.get("warnings", []) + warnings
    if last:
        reply["last"] = True
    job_channel.answer(kind, reply, result)


def work(
    head: dict[str, Any],
    body: bytes,
    channel: JobChannel,
    tool_cache: loading.LoadedToolCache | None,
) -> tuple[bytes, dict[str, Any]]:
    if head.get("repeat"):
        from toolcell_jail.guest import repeatable

        repeatable.install(head.pop("repeat"), channel)
    if head.get("connections"):
        from toolcell_jail.guest.http import carry

        carry(head["connections"], channel)
    if head.get("tools") and tool_cache is None:
        tools.install(channel, head)
    if head["do"] == "call" and "run" in head["plan"]:
        return running.run(head, body, channel)
    code_size, loading_ms = head["code_size"], 0
    if _loaded:
        tool = _loaded.pop()[0]
    elif tool_cache is None:
        code, began = code_of(head, body[:code_size], channel), process_time()
        tool = load(head, code)
        loading_ms = int((process_time() - began) * 1000)
    else:
        tool = tool_cache.get(head, body[:code_size])
    if head["do"] == "call":
        result, reply = calling.call(tool, head, body[code_size:], channel)
        return result, reply | {"loading_ms": loading_ms} if loading_ms >= SLOW_MS else reply

    from toolcell_jail.guest.compiling import compile_tool

    return compile_tool(tool), {}


def has_tool() -> bool:
    return bool(_loaded)


def keep_loaded(tool: loading.Tool, exit_functions: int) -> None:
    _loaded.append((tool, exit_functions))


def code_of(head: dict[str, Any], text: bytes, channel: JobChannel) -> CodeType:
    code: CodeType = marshal.loads(text) if head.get("cached") else loading.to_code(head, text)
    if not head.get("cached"):
        channel.send(protocol.BYTECODE, {}, marshal.dumps(code))
    return code


def load(head: dict[str, Any], code: CodeType) -> loading.Tool:
    """For a process that runs no other tool."""
    helpers, package = loading.helpers_of(head), "tool_" + head["name"]
    if helpers:
        importing.claim_plain_names(package, helpers)
        sys.dont_write_bytecode = True  # the folder is read-only
        sys.path.append(head["folder"])  # for pkgutil, and for directories with no __init__
    return loading.load(head, code, helpers, package)
