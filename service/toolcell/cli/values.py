"""Files, values, their lineage, and sessions."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from toolcell.cli import hints, inputs, output
from toolcell.cli.failures import usage
from toolcell.cli.options import Limit
from toolcell.cli.remote import Remote, route
from toolcell.errors import ToolcellError

if TYPE_CHECKING:
    from toolcell.client import File

session = Typer(help="Open and end sessions (--as host).")


def upload(
    remote: Remote,
    path: Annotated[Path, Argument(help="- is stdin, which needs --name.")],
    name: Annotated[str | None, Option(help="The name that tools see.")] = None,
    fluid: Annotated[bool, Option("--fluid", help="It came from somewhere untrusted.")] = False,
    session: Annotated[str | None, Option(metavar="ID", help="Into this session's folder.")] = None,
) -> None:
    """Upload a file to the folder that runs work in, and print its id."""
    file = send_file(remote, path, name, fluid, session)
    remote.show({"ok": True, "file": file}, lambda: output.say(file.id))


def download(
    remote: Remote,
    wanted: Annotated[str, Argument(metavar="FILE", help="Its id, or its path in your folder.")],
    to: Annotated[Path, Argument(help="A file, a folder, or - for stdout.")] = Path(),
) -> None:
    """Download a file."""
    if re.fullmatch(r"file_[0-9a-f]+", wanted):
        file = remote.client.file(wanted)
    elif found := [each for each in remote.client.folder() if Path(each.path) == Path(wanted)]:
        [file] = found
    else:
        message = f"{wanted!r} is neither a file's id nor in your folder."
        raise ToolcellError("not_found", message)
    if str(to) == "-":
        if sys.stdout.isatty():
            raise usage("A file's bytes could control this terminal. Redirect them, or save them.")
        remote.client.download(file, sys.stdout.buffer)
        return
    saved = _fetch_into(remote, file, to) if to.is_dir() else _fetch(remote, file, to)
    about = f"Saved {output.line(saved)} ({output.size(file.size)})."
    remote.show({"ok": True, "file": file, "saved": str(saved)}, lambda: output.done(about))


def files(
    remote: Remote,
    folder: Annotated[bool, Option("--folder", help="List those that a run finds.")] = False,
    actor: Annotated[str | None, Option(help="Only this caller's, as in agent:NAME.")] = None,
    limit: Limit = 1000,
) -> None:
    """List the uploads and output files that you may delete, oldest first."""
    columns: dict[str, output.Column] = {
        "file": "id",
        "size": lambda file: output.size(file["size"]),
        "made": lambda file: output.when(file["created_at"]),
        "by": "author",
        "name": "path",
    }
    remote.table("/folder" if folder else "/files", columns, "No files.", limit, actor=actor)


def delete(remote: Remote, file_ids: Annotated[list[str], Argument(metavar="FILE_ID...")]) -> None:
    """Delete the contents of files. Their lineage stays."""
    deleted = [remote.client.delete_file(each) for each in file_ids]
    about = "\n".join(f"Deleted {output.line(f.path)} ({output.size(f.size)})." for f in deleted)
    remote.show({"ok": True, "files": deleted}, lambda: output.done(about))


def value(remote: Remote, value_id: str) -> None:
    """Print an earlier result."""
    found = remote.get(route("/values/{}", value_id))
    remote.show(found, lambda: output.show_json(found["value"]))
    for file in () if remote.as_json else found.get("files", ()):
        download = hints.command(f"download {file['id']}")
        data = f"For the data ({output.size(file['size'])}): {download}"
        output.note(f"This is a preview. {'The data was deleted.' if file['deleted'] else data}")
    if sys.stdout.isatty() and not remote.as_json:
        output.note(", ".join(found["provenance"]["labels"]) or "no labels")


def lineage(
    remote: Remote,
    node_id: Annotated[str, Argument(metavar="ID", help="Of a value, file, call or version.")],
    direction: Annotated[Literal["up", "down", "both"], Option()] = "both",
    limit: Limit = 200,
) -> None:
    """Show where something came from, and what it reached."""
    path = route("/lineage/{}", node_id)
    graph = remote.get(path, direction=direction, limit=limit, fan_out=limit)

    def readably() -> None:
        if direction != "down":
            _draw(graph, "came from", "child", "parent")
        if direction != "up":
            _draw(graph, "reached", "parent", "child")

    remote.show(graph, readably)


@session.command("open")
def open_session(
    remote: Remote,
    bind: Annotated[
        list[str] | None, Argument(metavar="TOOL.PARAM=VALUE", help="Static slots to fill.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="TOOL.PARAM=VALUE", help="One that the agent may choose. Use := for JSON."),
    ] = None,
    trusted_text: Annotated[str, Option(help="What the user typed.")] = "",
    ask: Annotated[bool, Option("--ask", help="Other targets go to the approver.")] = False,
    expires_in: Annotated[int | None, Option(metavar="SECONDS")] = None,
) -> None:
    """Print a short-lived agent token for one task."""
    body = {"bind": inputs.values(bind), "expires_in_seconds": expires_in}
    lists: dict[str, list[Any]] = {}
    for each in allow or ():
        [(slot, value)] = inputs.values([each]).items()
        lists.setdefault(slot, []).append(value)
    targets = {"allow": lists, "trusted_text": trusted_text, "ask": ask}
    opened = remote.send("POST", "/sessions", body | targets)
    remote.show(opened, lambda: output.say(opened["token"]))
    output.note(f"{opened['id']} lasts until {output.when(opened['expires_at'])}.")


@session.command("end")
def end_session(remote: Remote, session_id: str) -> None:
    """End a session now."""
    remote.change("DELETE", route("/sessions/{}", session_id), done=f"Ended {session_id}.")


def send_file(
    remote: Remote, path: Path, name: str | None, fluid: bool, session: str | None = None
) -> "File":
    piped = str(path) == "-"
    if piped and not name:
        raise usage("An upload from stdin needs --name, such as --name sales.csv.")
    with output.transfer_bar(name or path.name, None if piped else path.stat().st_size) as advance:
        file = remote.client.upload(
            sys.stdin.buffer if piped else path,
            name,
            flow="fluid" if fluid else "static",
            session=session,
            on_bytes=advance,
        )
    output.warn(file.warnings)
    return file


def fetch_all(remote: Remote, files: "Sequence[File]", folder: Path) -> Iterator[Path]:
    """With their directories, so that a page still finds its images. Each directory is new."""
    tops = {file.path.partition("/")[0] for file in files if "/" in file.path}
    if any(os.path.lexists(folder / top) for top in tops):  # or it would find another's images
        folder = _free_name(folder, "saved", "")
    places = {PurePosixPath(): folder}
    for file in files:
        parents = PurePosixPath(file.path.lstrip("/")).parents
        for parent in reversed(parents):
            if parent not in places:
                places[parent] = _free_name(places[parent.parent], parent.name, "folder")
                places[parent].mkdir()
        yield _fetch_into(remote, file, places[parents[0]])


def _fetch_into(remote: Remote, file: "File", folder: Path) -> Path:
    return _fetch(remote, file, _free_name(folder, PurePosixPath(file.path).name, file.id))


def _free_name(folder: Path, wanted: str, otherwise: str) -> Path:
    """A tool chose this name, so it may not leave the folder, hide, or replace a file."""
    name = Path(output.line(wanted).lstrip(".-") or otherwise)
    folder.mkdir(parents=True, exist_ok=True)
    target, copies = folder / name, 1
    while target.exists() or target.is_symlink():
        copies += 1
        target = folder / f"{name.stem}-{copies}{name.suffix}"
    return target


def _fetch(remote: Remote, file: "File", target: Path) -> Path:
    if not target.parent.is_dir():
        raise usage(f"There is no folder {target.parent}.")
    with output.transfer_bar(target.name, file.size) as advance:
        remote.client.download(file, target, on_bytes=advance)
    return target


def _draw(graph: dict[str, Any], title: str, start: str, end: str) -> None:
    nodes = {node["id"]: node for node in graph["nodes"]}
    following = defaultdict(list)
    for edge in graph["edges"]:
        following[edge[start]].append(edge[end])
    output.say(title, "bold")
    drawn: set[str] = set()
    stack = [(graph["root"], "", "")]
    while stack:
        node_id, branch, trunk = stack.pop()
        node, again = nodes[node_id], node_id in drawn
        facts = [
            f"{node['kind']} {output.line(node['title'])}",
            node_id,
            node["outcome"] if node["kind"] in ("call", "request") else "",
            "(as above)" if again else ", ".join(node["labels"]),
            f"(+{node['more']} more)" if node["more"] else "",
        ]
        output.say(branch + "  ".join(filter(None, facts)))
        drawn.add(node_id)
        for place, child in enumerate(() if again else reversed(following[node_id])):
            corner, below = ("├─ ", "│  ") if place else ("└─ ", "   ")
            stack.append((child, trunk + corner, trunk + below))
