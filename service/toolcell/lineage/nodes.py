"""Files, versions, calls, values and requests, described alike so that lineage can draw them."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection

from toolcell import jsontext
from toolcell.audit.reader import entry_rows
from toolcell.models import View
from toolcell.provenance import graph, labels
from toolcell.provenance.files import File, stored_files
from toolcell.tools.version import version_rows


class Node(View):
    id: str
    kind: Literal["file", "version", "call", "value", "request"]
    title: str
    actor: str
    at: datetime
    labels: list[str]
    """As of now, with any taint that an admin has added since."""
    marked: bool = False
    """An admin marked this very node as tainted."""
    digest: str | None = None
    tool: str | None = None
    version_id: str | None = None
    outcome: str | None = None
    depth: int = 0
    """Steps from the root: negative for sources, positive for what it reached."""
    more: int = 0
    """How many of its direct sources or results were left out."""


def describe(
    connection: Connection, workspace: str, marks: graph.Marks, ids: Collection[str]
) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for batch in graph.batches(ids):
        prefixes = {each.partition("_")[0] for each in batch}
        for load in {_LOADERS[prefix] for prefix in prefixes & _LOADERS.keys()}:
            for facts in load(connection, batch):
                if facts["workspace"] != workspace:
                    continue
                own = labels.from_text(facts["labels"])
                now = marks.apply(facts["id"], own)
                facts |= {"labels": sorted(now), "marked": facts["id"] in marks.made_at}
                found[facts["id"]] = Node.model_validate(facts)
    return found


def requests_of(connection: Connection, call: Node) -> list[Node]:
    """What a call asked of its connections. Each response is fluid."""
    detail = entry_rows(connection, [call.id], "detail")[0].detail
    return [
        Node(
            id=f"{call.id}.{number}",
            kind="request",
            title=f"{request.get('method')} {request.get('connection')} {request.get('path')}",
            actor=call.actor,
            at=call.at,
            labels=sorted(labels.FLUID),
            digest=request.get("response_digest"),
            outcome=str(request.get("status")),
        )
        for number, request in enumerate(jsontext.loads_stored(detail).get("requests", ()), 1)
    ]


def _files(connection: Connection, ids: list[str]) -> Iterator[dict[str, Any]]:
    return map(_file_facts, stored_files(connection, "id", ids))


def _versions(connection: Connection, ids: list[str]) -> Iterator[dict[str, Any]]:
    """A version has the author, the time and the labels of its tool's own file."""
    rows = version_rows(connection, ids)
    for file in stored_files(connection, "version_id", ids):
        if file.kind == "tool" and file.version_id:
            row = rows[file.version_id]
            named = {"id": row.id, "title": f"{row.name} v{row.number}", "tool": row.name}
            yield _file_facts(file) | named | {"kind": "version", "digest": row.digest}


def _entries(connection: Connection, ids: list[str]) -> Iterator[dict[str, Any]]:
    entry_ids = {*ids, *(graph.call_of(each) for each in ids if each.startswith("val_"))}
    columns = ("kind", "actor", "at", "labels", "tool", "version_id", "outcome", "hash")
    for row in entry_rows(connection, entry_ids, *columns):
        facts = row._asdict()
        if row.kind == "endorse_value":
            yield facts | {"kind": "value", "title": "endorsed value"}
        if row.kind == "call" and row.id in ids:
            yield facts | {"title": row.tool, "digest": f"sha256:{row.hash}"}
        if row.kind == "call" and row.outcome == "ok" and graph.value_of(row.id) in ids:
            value = {"id": graph.value_of(row.id), "kind": "value"}
            yield facts | value | {"title": f"result of {row.tool}"}


def _file_facts(file: File) -> dict[str, Any]:
    named = {"kind": "file", "title": file.path, "actor": file.author, "at": file.created_at}
    return file.row() | named


_LOADERS = {"file": _files, "ver": _versions, "call": _entries, "val": _entries}
