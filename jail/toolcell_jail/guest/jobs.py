"""One job, from its JOB frame to its RESULT or FAILURE."""

import marshal
import sys
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest import calling, failures, loading
from toolcell_jail.guest.channel import Channel, JobChannel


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
        from toolcell_jail.guest.http_libraries import carry

        carry(head["connections"], channel)
    code_size = head["code_size"]
    if tool_cache is None:
        tool = _load_once(head, body[:code_size], channel)
    else:
        tool = tool_cache.get(head, body[:code_size])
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
