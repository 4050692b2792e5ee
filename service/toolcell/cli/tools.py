"""Submitting tools, and looking at them."""

import re
from pathlib import Path
from typing import Annotated, Any, Final

from typer import Argument, Context, Option

from toolcell.cli import hints, output
from toolcell.cli.failures import usage
from toolcell.cli.options import Limit
from toolcell.cli.remote import Remote, route
from toolcell.cli.sources import tool_body
from toolcell.cli.submit_options import submit_options
from toolcell.enums import ExportFormat

NameArgument = Annotated[str, Argument(metavar="NAME", help="The tool's name.")]
VersionArgument = Annotated[
    str, Argument(metavar="TOOL", help="NAME for its current version, NAME@3, or a version's id.")
]

_VERSION_ID: Final = re.compile(r"ver_[0-9a-f]{34}")
_STATES: Final = ("quarantined", "flagged", "retired", "endorsed", "pinned")


def state_of(tool: dict[str, Any]) -> list[str]:
    return [state for state in _STATES if tool[state]]


def label_of(tool: dict[str, Any]) -> str:
    return f"{tool['name']}@{tool['version']}"


def summary_of(tool: dict[str, Any]) -> str:
    return str(tool["description"] or tool["title"]).partition("\n")[0]


def find_version(remote: Remote, named: str, *, exact: bool = False) -> dict[str, Any]:
    """A decision about code must be `exact`, since its author can replace it at any moment."""
    name, at, number = named.partition("@")
    if _VERSION_ID.fullmatch(named):
        return dict(remote.get(route("/admin/versions/{}", named)))
    if at:
        return dict(remote.get(route("/tools/{}/versions/{}", name, number)))
    found = dict(remote.get(route("/tools/{}", name)))
    if exact:
        raise usage(
            f"Name the version that you read; the current one is {label_of(found['tool'])}."
        )
    return found


@submit_options()
def submit(
    remote: Remote,
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE.py", help="Defines a function of its own name.")],
    beside: Annotated[
        list[Path] | None,
        Option("--with", metavar="PATH", help="A data file; imported _*.py come along."),
    ] = None,
    fluid: Annotated[bool, Option("--fluid", help="It came from somewhere untrusted.")] = False,
) -> None:
    """Compile a Python file in the jail, and make it a tool."""
    body = tool_body(file, beside or ()) | context.obj | {"flow": "fluid" if fluid else "static"}
    if remote.role in ("host", "approver"):  # a remote token may be stronger than that role
        body["authored_by"] = "unknown"
    answer = remote.send("POST", "/tools", body)

    def readably() -> None:
        tool = answer["tool"]
        output.done(output.line(tool["signature"]))
        where = "runs in the jail" if tool["runner"] == "jail" else "trusted: runs on the host"
        facts = [f"version {tool['version']}", tool["mode"], where, *state_of(tool)]
        output.say("  " + " · ".join(facts), "dim")
        output.warn(answer["warnings"])

    remote.show(answer, readably)


def list_(remote: Remote, limit: Limit = 1000) -> None:
    """List the tools."""
    columns: dict[str, output.Column] = {
        "tool": label_of,
        "mode": "mode",
        "runner": "runner",
        "state": state_of,
        "description": summary_of,
    }
    empty = f"No tools yet. Add one: {hints.command('submit FILE.py', 'agent')}"
    remote.table("/tools", columns, empty, limit)


def search(remote: Remote, words: list[str], limit: Limit = 10) -> None:
    """Find tools by what they do."""
    found = remote.get("/search", q=" ".join(words), limit=limit)
    columns: dict[str, output.Column] = {"tool": "name", "mode": "mode", "description": summary_of}
    remote.show(found, lambda: output.table(found["items"], columns, "No tool matches."))


def show(remote: Remote, named: VersionArgument) -> None:
    """Show a tool's signature, rules and state."""
    answer = find_version(remote, named)
    tool = answer["tool"]

    def readably() -> None:
        output.say(output.line(tool["signature"]), "bold")
        output.fields(_parameter_notes(tool))
        output.block("description", tool["description"])
        output.say("version", "bold")
        output.fields(
            {
                "number": tool["version"],
                "id": tool["id"],
                "digest": tool["digest"],
                "author": f"{tool['author']} at {output.when(tool['created_at'])}",
                "runner": tool["runner"],
                "mode": tool["mode"],
                "static slots": tool["static_params"],
                "connections": tool["connections"],
                "uses": tool["uses"],
                "requirements": tool["requirements"],
                "files": [file["path"] for file in tool["files"]],
                "labels": tool["labels"],
                "state": state_of(tool),
            }
        )
        output.warn(answer["warnings"])

    remote.show(answer, readably)


def source(remote: Remote, named: VersionArgument) -> None:
    """Show a version's files, to its author or an admin."""
    tool = find_version(remote, named)["tool"]
    if remote.role == "admin":
        answer = remote.get(route("/admin/versions/{}/source", tool["id"]))
    else:
        answer = remote.get(route("/tools/{}/versions/{}/source", tool["name"], tool["version"]))

    def readably() -> None:
        for path, text in answer["files"].items():
            output.block(f"{label_of(tool)} {path}", text)

    remote.show(answer, readably)


def versions(remote: Remote, name: NameArgument, limit: Limit = 50) -> None:
    """List a tool's versions."""
    columns: dict[str, output.Column] = {
        "version": label_of,
        "submitted": lambda tool: output.when(tool["created_at"]),
        "author": "author",
        "digest": lambda tool: tool["digest"][:19],
        "state": lambda tool: ["current"] * tool["current"] + state_of(tool),
    }
    remote.table(route("/tools/{}/versions", name), columns, "No versions.", limit)


def rollback(
    remote: Remote,
    name: NameArgument,
    version: Annotated[str, Argument(help="Its number or digest.")],
) -> None:
    """Make an earlier version the current one."""
    path, done = route("/tools/{}/rollback", name), f"{name} is back at version {version}."
    remote.change("POST", path, {"version": version}, done=done)


def retire(remote: Remote, name: NameArgument) -> None:
    """Take a tool out of use. Its versions and its record stay."""
    remote.change("DELETE", route("/tools/{}", name), done=f"Retired {name}.")


def definitions(
    remote: Remote,
    names: Annotated[list[str] | None, Argument(help="Else the short list that MCP shows.")] = None,
    provider: Annotated[ExportFormat, Option("--format")] = "neutral",
) -> None:
    """Print tool definitions, ready for a model provider's API."""
    answer = remote.get("/definitions", format=provider, name=names)
    remote.show(answer, lambda: output.show_json(answer["tools"]))
    output.warn(answer["warnings"])


def _parameter_notes(tool: dict[str, Any]) -> dict[str, object]:
    from toolcell.schema.tree import parameters_of

    parameters = parameters_of(tool["input_schema"])
    return {name: part.keywords.get("description") for name, part in parameters.items()}
