"""Admin review: what waits, decisions about code and values, and the record."""

from typing import Annotated, Any, Final, Literal

from typer import Argument, Option

from toolcell.cli import output
from toolcell.cli.approvals import APPROVAL_COLUMNS
from toolcell.cli.options import Limit, Reason
from toolcell.cli.remote import Remote, route
from toolcell.cli.settings import DEPENDENCY_COLUMNS
from toolcell.cli.tools import VersionArgument, find_version, label_of, summary_of

Exact = Annotated[str, Argument(metavar="VERSION", help="NAME@3, or a version's id.")]
OfTool = Annotated[str | None, Option("--tool", metavar="NAME", help="Only this tool's.")]

_VERSION_COLUMNS: Final[dict[str, output.Column]] = {
    "version": label_of,
    "id": "id",
    "author": "author",
    "description": summary_of,
}
_INBOX: Final = {
    "approvals": ("Awaiting approval", APPROVAL_COLUMNS, "approvals ID, approve, deny"),
    "unknown_outcomes": ("Unknown outcomes", APPROVAL_COLUMNS, "settle"),
    "quarantined": ("Quarantined", _VERSION_COLUMNS, "violations, source, release"),
    "flagged": ("Flagged by a violation", _VERSION_COLUMNS, "violations, diff, release"),
    "dependencies": ("Dependencies", DEPENDENCY_COLUMNS, "dependency allow, dependency deny"),
    "unreviewed": ("Unreviewed code", _VERSION_COLUMNS, "source, diff, endorse"),
}
_ENTRY_COLUMNS: Final[dict[str, output.Column]] = {
    "id": "id",
    "at": lambda entry: output.when(entry["at"]),
    "by": "actor",
    "tool": "tool",
}


def review(remote: Remote, limit: Limit = 20) -> None:
    """Show all that awaits a decision."""
    inbox = remote.get("/admin/inbox", limit=limit)

    def readably() -> None:
        waiting = [kind for kind in _INBOX if inbox.get(kind)]
        if not waiting:
            output.done("Nothing awaits a decision.")
        for kind in waiting:
            title, columns, commands = _INBOX[kind]
            newest = f", the newest {limit}" if len(inbox[kind]) == limit else ""
            output.say(f"{title}{newest} (see: {commands})", "bold")
            output.table(inbox[kind], columns)
            output.say()

    remote.show(inbox, readably)


def diff(
    remote: Remote,
    named: VersionArgument,
    against: Annotated[str | None, Option(metavar="TOOL", help="Else the one before.")] = None,
) -> None:
    """Show what a version changed."""
    tool = find_version(remote, named)["tool"]
    other = against and find_version(remote, against)["tool"]["id"]
    answer = remote.get(route("/admin/versions/{}/diff", tool["id"]), against=other)
    text = answer["diff"] or "No change."
    remote.show(answer, lambda: output.block(label_of(tool), text, diff=True))


def endorse(
    remote: Remote,
    named: Annotated[
        str, Argument(metavar="WHAT", help="NAME@3, or the id of a version or value.")
    ],
    slot: Annotated[
        str | None, Option(metavar="TOOL.PARAM", help="For a value: where it becomes static.")
    ] = None,
) -> None:
    """Vouch for a version's code, or for a value in one static slot."""
    if slot is None:
        return _decide(remote, named, "endorse", "Endorsed {}. It still runs in the jail.")
    answer = remote.send("POST", route("/values/{}/endorse", named), {"slot": slot})
    return remote.show(answer, lambda: output.say(answer["provenance"]["value_id"]))


def quarantine(remote: Remote, named: VersionArgument, reason: Reason = "") -> None:
    """Stop a version from running."""
    _decide(remote, named, "quarantine", "Quarantined {}.", reason=reason)


def release(remote: Remote, named: Exact, reason: Reason = "") -> None:
    """Let a quarantined version run again, and clear its tool's flag."""
    _decide(remote, named, "release", "Released {}.", reason=reason)


def pin(remote: Remote, named: VersionArgument) -> None:
    """Keep a tool among the few that MCP lists."""
    _decide(remote, named, "pin", "Pinned {}.")


def unpin(remote: Remote, named: VersionArgument) -> None:
    """Leave a tool to be found by search."""
    _decide(remote, named, "unpin", "Unpinned {}.")


def taint(
    remote: Remote,
    node_id: Annotated[str, Argument(metavar="ID", help="Of a value or file.")],
    reason: Reason = "",
) -> None:
    """Mark a value or file as fluid, with all that was derived from it."""
    done = f"Tainted {node_id} and all that it reached."
    remote.change("POST", route("/admin/taint/{}", node_id), {"reason": reason}, done=done)


def violations(remote: Remote, tool: OfTool = None, limit: Limit = 50) -> None:
    """List attempts to leave the jail, with their targets."""
    columns: dict[str, output.Column] = _ENTRY_COLUMNS | {
        "kind": lambda entry: entry["detail"].get("violation", {}).get("kind"),
        "target": lambda entry: entry["detail"].get("violation", {}).get("target"),
    }
    remote.table("/admin/violations", columns, "No violations.", limit, tool=tool)


def calls(
    remote: Remote,
    tool: OfTool = None,
    actor: Annotated[str | None, Option(help="Only this caller's, as in agent:NAME.")] = None,
    outcome: Annotated[str | None, Option(help="ok, failed, or an error's code.")] = None,
    limit: Limit = 50,
) -> None:
    """List calls, newest first."""
    columns: dict[str, output.Column] = _ENTRY_COLUMNS | {
        "ms": lambda entry: f"{entry['duration_ms']:.1f}",
        "outcome": "outcome",
    }
    wanted = {"tool": tool, "actor": actor, "outcome": outcome}
    remote.table("/admin/calls", columns, "No calls.", limit, **wanted)


def usage(
    remote: Remote,
    span: Annotated[Literal["hour", "day", "month"], Option(help="How far back.")] = "day",
) -> None:
    """List the calls, errors and time of each tool, the busiest first."""
    columns: dict[str, output.Column] = {
        "calls": "calls",
        "errors": "errors",
        "seconds": lambda used: f"{used['seconds']:.1f}",
        "tool": "tool",
    }
    answer = remote.get("/admin/usage", span=span)
    remote.show(answer, lambda: output.table(answer["tools"], columns, "No calls."))
    if not answer["complete"]:
        output.note("Some calls are still being counted, so these figures are too low.")


def record(
    remote: Remote,
    kind: Annotated[str, Argument(help="Such as submit, approval, token or slot.")],
    limit: Limit = 50,
) -> None:
    """List other entries of the record, newest first."""
    columns: dict[str, output.Column] = _ENTRY_COLUMNS | {"outcome": "outcome", "detail": "detail"}
    remote.table("/admin/record", columns, f"No entry is a {kind}.", limit, kind=kind)


def _decide(remote: Remote, named: str, decision: str, done: str, **body: Any) -> None:
    tool = find_version(remote, named, exact=decision in ("endorse", "release"))["tool"]
    path = route("/admin/versions/{}/{}", tool["id"], decision)
    remote.change("POST", path, body or None, done=done.format(label_of(tool)))
