"""Mounting the servers in the JSON that Claude Desktop, Claude Code, Cursor and VS Code keep."""

import asyncio
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Final

from pydantic import Field, StringConstraints

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Request, Success, View
from toolcell.mounts.definition import NewServer, Word
from toolcell.mounts.registry import Mounts

_MOST_SERVERS: Final = 100
_AT_ONCE: Final = 4
_MOST_FILLED: Final = 1_000_000  # characters that variables may add to one server
_REFERENCE: Final = re.compile(r"\$\{(?:env:|input:)?([^{}:]*)(?::-([^{}]*))?\}")
_ADDRESSES: Final = ("url", "serverUrl", "httpUrl")
_INHERITED: Final = ("PATH", "HOME")  # as those programs pass them on, and `npx` needs them


class Import(Request):
    text: Annotated[str, StringConstraints(max_length=4_000_000)] = Field(repr=False)
    """The file's contents. Comments and trailing commas are fine."""
    variables: dict[str, Word] = Field(default_factory=dict, max_length=200, repr=False)
    """For `${NAME}`, `${env:NAME}` and `${input:NAME}`."""
    only: list[str] = Field(default_factory=list, max_length=_MOST_SERVERS)
    """The servers to take; by default all."""
    allow_private: bool = False


class Imported(View):
    name: str
    mounted: bool
    tools: int = 0
    problem: str | None = None


class ImportReply(Success):
    servers: list[Imported]


async def import_servers(mounts: Mounts, caller: Caller, sent: Import) -> ImportReply:
    """Each server stands or falls alone. None of their tools is offered until it has a mode."""
    caller.require("administer")
    entries = await asyncio.to_thread(entries_in, sent.text)
    if stray := set(sent.only) - entries.keys():
        message = f"The file has no server {min(stray)[:100]!r}. It has: {', '.join(entries)}."
        raise ToolcellError("invalid_request", message)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def mount(title: str) -> Imported:
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", title).strip("_.-")[:64] or "server"
        try:
            new = server_from(entries[title], sent.variables, sent.allow_private)
            async with turns:
                view = await mounts.mount(caller, name, new, replace=False)
        except ToolcellError as error:
            return Imported(name=name, mounted=False, problem=error.message)
        return Imported(name=name, mounted=True, tools=len(view.tools))

    return ImportReply(
        servers=await asyncio.gather(*map(mount, dict.fromkeys(sent.only or entries)))
    )


def entries_in(text: str) -> dict[str, Any]:
    """The servers of a whole file, or of the piece of one that a README shows, by name."""
    import pyjson5

    text = re.sub(r"(?m)^ *```\w*[ \r]*$", "", text.removeprefix("\ufeff")).rstrip()
    if not text:
        raise ToolcellError("invalid_request", "The file is empty.")
    whole = f"{{{text}\n}}" if text.lstrip().startswith('"') else text
    try:
        document = pyjson5.decode(whole, maxdepth=100)
    except pyjson5.Json5Exception as error:  # whose own message may quote a secret
        near = re.search(r"near (\d+)", error.message or "")
        line = f" near line {whole.count(chr(10), 0, int(near[1]) - 1) + 1}" if near else ""
        raise ToolcellError("invalid_request", f"The file is not valid JSON{line}.") from None
    match document:
        case {"mcpServers": dict(found)} | {"servers": dict(found)} if found:
            pass
        case {"mcp": {"servers": dict(found)}} | {"mcp.servers": dict(found)}:
            pass
        case dict():
            found = {name: each for name, each in document.items() if _is_server(each)}
        case _:
            found = {}
    if not found:
        message = "The file has no servers. They go under `mcpServers` or `servers`."
        raise ToolcellError("invalid_request", message)
    if len(found) > _MOST_SERVERS:
        message = f"The file has more than the limit of {_MOST_SERVERS} servers."
        raise ToolcellError("invalid_request", message)
    return found


def server_from(entry: Any, variables: Mapping[str, str], allow_private: bool) -> NewServer:
    if not _is_server(entry):
        raise ToolcellError("invalid_request", "It has neither a `command` nor a `url`.")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise ToolcellError("invalid_request", "It is disabled in the file.")
    if entry.get("envFile"):
        raise ToolcellError("invalid_request", "`envFile` is not read. Put its variables in `env`.")
    if "sse" in (entry.get("type"), entry.get("transport"), entry.get("transportType")):
        message = "It uses the older SSE transport. Give its Streamable HTTP URL, often /mcp."
        raise ToolcellError("invalid_request", message)

    filler = _Filler(variables)

    def filled(key: str) -> Any:
        return filler.fill(entry.get(key))

    if not entry.get("command"):
        url = next(filled(key) for key in _ADDRESSES if entry.get(key))
        headers = filled("headers")
        for name, value in headers.items() if isinstance(headers, dict) else ():
            if not re.fullmatch("[ -~]+", str(value).strip()):
                message = f"The header {name[:100]!r} is empty, or is not printable ASCII."
                raise ToolcellError("invalid_request", message)
        fields = {"url": url, "headers": headers, "allow_private": allow_private}
        return NewServer.parse(fields, "server")
    command, arguments, env = filled("command"), filled("args") or [], filled("env") or {}
    if not (isinstance(arguments, list) and isinstance(env, dict)):
        raise ToolcellError("invalid_request", "`args` must be a list, and `env` an object.")
    if isinstance(command, str) and " " in command and not (arguments or os.path.exists(command)):
        with suppress(ValueError):  # Cursor takes a whole command line here
            command = shlex.split(command)
    words = [*(command if isinstance(command, list) else [command]), *arguments]
    if words[:2] == ["cmd", "/c"]:  # how `npx` is started on Windows
        del words[:2]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    fields = {"command": words, "env": inherited | env, "cwd": filled("cwd")}
    return NewServer.parse(fields, "server")


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and any(entry.get(key) for key in ("command", *_ADDRESSES))


class _Filler:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables, self._room = variables, _MOST_FILLED

    def fill(self, value: Any) -> Any:
        """The value with each reference filled in, and with text for each number or boolean."""
        match value:
            case dict():
                return {key: self.fill(each) for key, each in value.items() if each is not None}
            case list():
                return [self.fill(each) for each in value]
            case str():
                return _REFERENCE.sub(self._look_up, value)
        try:
            return None if value is None else str(value).lower()
        except ValueError:
            raise ToolcellError("invalid_request", "It holds a number that is too long.") from None

    def _look_up(self, found: re.Match[str]) -> str:
        if (filling := self._variables.get(found[1], found[2])) is None:
            message = f"It needs a value for the variable {found[1][:100]!r}."
            raise ToolcellError("invalid_request", message)
        self._room -= len(filling)
        if self._room < 0:
            message = f"Its variables add more than the limit of {_MOST_FILLED:,} characters."
            raise ToolcellError("invalid_request", message)
        return filling
