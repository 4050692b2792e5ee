"""Mounted MCP servers. A secret is never typed as an argument, where `ps` shows it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from typer import Argument, Exit, Option, Typer

from toolcell.cli import inputs, output
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote, route

mcp_server = Typer(help="Mount MCP servers, and choose which of their tools to offer.")

Tool = Annotated[str, Argument(help="The server's own name for the tool.")]
Private = Annotated[bool, Option("--allow-private", help="A URL may have a private address.")]
Slots = Annotated[
    list[str] | None, Option("--static", metavar="PARAMETER", help="A static slot; repeatable.")
]

_ALL: Final = "/admin/mcp-servers"
_ONE: Final = "/admin/mcp-servers/{}"


@mcp_server.command("list")
def list_servers(remote: Remote) -> None:
    """List the mounted servers."""
    columns: dict[str, output.Column] = {"server": "name", "tools": _counts, "address": _address}
    remote.table(_ALL, columns, "No servers are mounted.")


@mcp_server.command()
def show(remote: Remote, name: str) -> None:
    """Show a server's tools, and the diff of each that is new or changed."""
    _show(remote, remote.get(route(_ONE, name)))


@mcp_server.command()
def mount(
    remote: Remote,
    name: str,
    address: Annotated[
        list[str] | None, Argument(metavar="URL | -- COMMAND...", show_default=False)
    ] = None,
    file: Annotated[
        Path | None, Option("--input", metavar="FILE", help="The definition as JSON; - is stdin.")
    ] = None,
    bearer_env: Annotated[
        str | None, Option(metavar="VARIABLE", help="The variable that holds a bearer token.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="VARIABLE", help="One of your variables to give the command; repeatable."),
    ] = None,
    allow_private: Private = False,
) -> None:
    """Mount a server, or change how it is reached. Its tools keep their modes."""
    body = inputs.read_object(file) if file else {}
    if address and len(address) == 1 and re.match(r"(?i)https?://", address[0]):
        body["url"] = address[0]
    elif address:
        body["command"] = address
    if allow_private:
        body["allow_private"] = True
    if bearer_env:
        body["auth"] = {"type": "bearer", "token": _exported("--bearer-env", bearer_env)}
    if env:
        body["env"] = {each: _exported("--env", each) for each in env}
    _show(remote, remote.send("PUT", route(_ONE, name), body))


@mcp_server.command("import")
def import_file(
    remote: Remote,
    file: Annotated[Path, Argument(help="Of Claude Desktop, Cursor or VS Code; - is stdin.")],
    only: Annotated[list[str] | None, Argument(help="The servers to take; else all.")] = None,
    allow_private: Private = False,
) -> None:
    """Mount the servers of an mcpServers file. Each ${NAME} in it is taken from your variables."""
    text, folder = inputs.read_text(file), file.resolve().parent
    project = folder.parent if folder.name in (".vscode", ".cursor") else folder
    known = {
        "userHome": str(Path.home()),
        "workspaceFolder": str(project),
        "workspaceFolderBasename": project.name,
        "pathSeparator": "/",
        "/": "/",
        **os.environ,
    }
    variables = {}
    for name in re.findall(r"\$\{(?:env:|input:)?([^{}:]+)", text):
        if (value := known.get(name, known.get(name.upper().replace("-", "_")))) is not None:
            variables[name] = value
    body = {"text": text, "variables": variables, "only": only or []}
    answer = remote.send("POST", _ALL, body | {"allow_private": allow_private})

    def readably() -> None:
        for each in answer["servers"]:
            if each["mounted"]:
                output.done(f"Mounted {each['name']}. Tools that wait for a mode: {each['tools']}.")
            else:
                output.failed(each["name"], each["problem"])

    remote.show(answer, readably)
    if not all(each["mounted"] for each in answer["servers"]):
        raise Exit(1)


@mcp_server.command()
def offer(
    remote: Remote,
    name: str,
    tool: Tool,
    mode: Literal["read_only", "write", "destructive"],
    static: Slots = None,
) -> None:
    """Offer a tool to agents, in a mode. Without --static, it keeps the slots that it has."""
    _choose(remote, name, tool, {"mode": mode}, static)


@mcp_server.command()
def withdraw(remote: Remote, name: str, tool: Tool) -> None:
    """Stop offering a tool."""
    _choose(remote, name, tool, {"mode": None}, None)


@mcp_server.command()
def accept(
    remote: Remote,
    name: str,
    tool: Tool,
    digest: Annotated[str, Argument(help="As `show` prints it under the diff.")],
    static: Slots = None,
) -> None:
    """Accept a new or changed definition that you have read."""
    _choose(remote, name, tool, {"accept": digest}, static)


@mcp_server.command()
def refresh(remote: Remote, name: str) -> None:
    """Read a server's listing now."""
    _show(remote, remote.send("POST", route(_ONE + "/refresh", name)))


@mcp_server.command()
def remove(remote: Remote, name: str) -> None:
    """Unmount a server: retire its tools, and forget its secrets."""
    remote.change("DELETE", route(_ONE, name), done=f"Removed {name}.")


def _exported(option: str, variable: str) -> str:
    if variable not in os.environ:  # not quoted, in case it is the secret itself
        raise usage(f"{option} takes the name of an exported variable, and found no such.")
    return os.environ[variable]


def _choose(
    remote: Remote, name: str, tool: str, choice: dict[str, Any], static: list[str] | None
) -> None:
    choice |= {"static_params": static} if static else {}
    shown = remote.send("POST", route(_ONE + "/tools", name), {"tools": {tool: choice}})
    _show(remote, shown | {"tools": [each for each in shown["tools"] if each["name"] == tool]})


def _counts(shown: dict[str, Any]) -> list[str]:
    return [f"{count} {state.replace('_', ' ')}" for state, count in shown["counts"].items()]


def _address(shown: dict[str, Any]) -> str:
    return str(shown["url"] or " ".join(shown["command"]))


def _terms(tool: dict[str, Any]) -> str:
    prefix = "" if tool["mode"] else "suggested_"
    slots = ", ".join(tool[f"{prefix}static_params"])
    terms = tool[f"{prefix}mode"] + (f", static: {slots}" if slots else "")
    return str(terms if tool["mode"] else f"(suggested: {terms})")


def _show(remote: Remote, shown: dict[str, Any]) -> None:
    def readably() -> None:
        output.say(shown["name"], "bold")
        given = {key: shown[key] for key in ("connection", "headers", "env", "cwd", "problem")}
        auth = shown["auth"] if shown["auth"] != "none" else None
        output.fields({"address": _address(shown), "auth": auth, **given})
        output.say()
        columns: dict[str, output.Column] = {"tool": "name", "called": "tool_name"}
        output.table(shown["tools"], columns | {"state": "state", "mode": _terms}, "No tools.")
        for tool in shown["tools"]:
            output.warn(f"{output.line(tool['name'])}: {note}" for note in tool["notes"])
            if tool["diff"]:
                output.block(tool["name"], tool["diff"], diff=True)
                output.fields({"digest to accept": tool["digest"]})

    remote.show(shown, readably)
