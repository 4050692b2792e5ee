"""From a document to a definition that an admin can confirm."""

from collections import defaultdict
from itertools import accumulate
from typing import Any, Final

from pydantic import TypeAdapter, ValidationError

from toolcell import admission
from toolcell.caller import Caller
from toolcell.connections.definition import MOST_ROUTES, BaseUrl, HeaderName, RouteText, Write
from toolcell.connections.openapi import access
from toolcell.connections.openapi.document import Document, text
from toolcell.connections.openapi.operation import Operation
from toolcell.connections.routes import METHODS, index_of, is_wild, parse_route
from toolcell.errors import ToolcellError
from toolcell.models import Request, Success, View
from toolcell.schema import process_pool

_SECONDS: Final = 8  # of processor time, for each 8 MB
_WITH_SAMPLES: Final = 2_000_000  # bytes of writes, past which they get no sample
_ALWAYS_SET: Final = ("accept", "authorization", "content-type")
_RISK: Final = ("read_only", "write", "destructive")
_BASE_URL: Final = TypeAdapter[str](BaseUrl)
_HEADER: Final = TypeAdapter[str](HeaderName)
_ROUTE: Final = TypeAdapter[str](RouteText)

Notes = defaultdict[str, list[str]]  # what the admin should know, with the routes that it concerns


class Proposed(View):
    """The body for `PUT /admin/connections/NAME`, but for `auth`."""

    base_url: str
    """Empty if the document does not say."""
    description: str
    reads: list[str]
    writes: list[Write]
    headers: list[str]
    summaries: dict[str, str]


class Proposal(Success):
    definition: Proposed
    auth: dict[str, Any]
    """The kind of credential, without its secrets. Empty if the document names none."""
    notes: list[str]


class OpenApi(Request):
    document: str
    """The text of an OpenAPI 3 or Swagger 2 document, in JSON or YAML."""


async def propose(caller: Caller, source: str) -> Proposal:
    caller.require("administer")

    def in_process() -> Proposal:
        return Proposal.model_validate(process_pool.run("document", _job, source, seconds=_SECONDS))

    return await admission.in_thread(in_process)


def _job(source: str) -> dict[str, Any]:
    return proposal_for(source).model_dump()


def proposal_for(source: str) -> Proposal:
    try:
        return _proposal(Document(source))
    except ValueError as error:
        message = f"This OpenAPI document cannot be used: {str(error)[:500]}."
        raise ToolcellError("invalid_request", message) from error


def _proposal(document: Document) -> Proposal:
    notes: Notes = defaultdict(list)
    base_url = next(iter(access.server_urls(document.root)), "")
    operations = _operations(document, base_url, notes)
    reads = [route for route, each in operations.items() if each.mode == "read_only"]
    writes = [_write(each, notes) for each in operations.values() if each.mode != "read_only"]
    sizes = accumulate(len(write.model_dump_json()) for write in writes)
    for write, size in zip(writes, sizes, strict=True):
        if size > _WITH_SAMPLES:
            write.sample = None
    _settle_overlaps(reads, writes, notes)
    notes["Taken for reads, though sent by POST"] = [r for r in reads if r.startswith("POST")]
    notes["Taken for writes, though sent by GET"] = [
        w.route for w in writes if w.route[:3] == "GET"
    ]
    auth = access.credential(document, [each.node for each in operations.values()])
    required = {name.lower() for each in operations.values() for name in each.required_headers}
    required -= {*_ALWAYS_SET, auth.get("name", "").lower()}
    summaries = {route: each.summary for route, each in operations.items() if each.summary}
    notes["Not in this document, so routes or targets may be missing"] = sorted(document.unresolved)
    if "{" in base_url or not _fits(_BASE_URL, base_url):
        notes["Give the base URL, since the document's is not whole"].append(base_url or "none")
        base_url = ""
    definition = Proposed(
        base_url=base_url,
        description=text(document.get(document.root, "info").get("title"), 200),
        reads=reads,
        writes=writes,
        headers=[name for name in sorted(required) if _fits(_HEADER, name)][:50],
        summaries=summaries,
    )
    said = [f"{what}: {_listed(subjects)}." for what, subjects in notes.items() if subjects]
    return Proposal(definition=definition, auth=auth, notes=said)


def _operations(document: Document, base_url: str, notes: Notes) -> dict[str, Operation]:
    paths = document.get(document.root, "paths")
    items = {path: document.get(item) for path, item in paths.items() if path[:2] != "x-"}
    listed = [(m, path) for path in items for m in map(str.lower, METHODS) if m in items[path]]
    if len(listed) > MOST_ROUTES:
        raise ValueError(f"it has {len(listed):,} operations, and the limit is {MOST_ROUTES:,}")
    found: dict[str, Operation] = {}
    for method, path in listed:
        each = Operation(document, method, path[:600], items[path])
        servers = access.server_urls(each.node) or access.server_urls(items[path])
        if not (each.route.isprintable() and _fits(_ROUTE, each.route)):
            notes["Left out, since no route can match the path"].append(text(each.route, 100))
        elif servers and base_url not in servers:
            notes["Left out, since they are on another server"].append(each.route)
        elif each.mode == "read_only" and each.may_return_a_secret:
            notes["Left out, since they may return a credential"].append(each.route)
        else:
            rivals = (found.get(each.route, each), each)
            found[each.route] = max(rivals, key=lambda rival: _RISK.index(rival.mode))
    if not found:
        why = "".join(f". {what}: {_listed(subjects)}" for what, subjects in notes.items())
        raise ValueError(f"it has no operation under `paths` that could be a route{why}")
    return found


def _write(operation: Operation, notes: Notes) -> Write:
    targets = operation.targets
    if targets and operation.is_upload:
        notes["Given no targets, since those of an upload cannot be checked"].append(
            operation.route
        )
        targets = []
    destructive, sample = operation.mode == "destructive", operation.sample
    return Write(route=operation.route, targets=targets, destructive=destructive, sample=sample)


def _settle_overlaps(reads: list[str], writes: list[Write], notes: Notes) -> None:
    """`POST /users/invite` also matches `POST /users/{id}`, whose rule then applies to it too."""
    index, is_read = index_of(tuple(write.route for write in writes)), set(reads)
    for spelt in (*reads, *(write.route for write in writes)):
        route = parse_route(spelt)
        for write in (writes[at] for at in index.near(route.parts)[:100]):
            other = parse_route(write.route)
            fields = other.match(route.method, route.parts)
            if fields is None or write.route == spelt or other.conditions:
                continue
            if spelt in is_read:
                notes["Will need approval, since a write's route matches too"].append(spelt)
            for name, value in fields:
                if name in write.targets and not is_wild(value):
                    write.allow[name] = list(dict.fromkeys([*write.allow.get(name, ()), value]))


def _fits(kind: TypeAdapter[str], value: str) -> bool:
    try:
        kind.validate_python(value)
    except ValidationError:
        return False
    return True


def _listed(subjects: list[str]) -> str:
    shown = ", ".join(text(each, 200) for each in subjects[:10])
    return shown + f" and {len(subjects) - 10} more" * (len(subjects) > 10)
