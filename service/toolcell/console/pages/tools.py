"""Reading what was written, and deciding about it."""

from typing import Any, get_args

from starlette.responses import Response

from toolcell.console.highlight import diff_listing, source_listing
from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.schema_form import fields_of
from toolcell.errors import ToolcellError
from toolcell.provenance.files import File
from toolcell.schema.explain import annotation
from toolcell.schema.tree import Schema
from toolcell.tools.diffs import terms_of
from toolcell.tools.review import ReviewState, as_seen
from toolcell.tools.version import Version

pages = PageRouter()


@pages.get("/tools")
def tools_page(request: PageRequest) -> Response:
    state, text = request.choice("standing", get_args(ReviewState)), request.query("q")[:200]
    page = request.service.review.page(request.caller, state, request.query("after"), 50, text)
    return request.render("tools.html", page=page, state=state)


@pages.get("/versions/{subject}")
def source_page(request: PageRequest) -> Response:
    version = shown_version(request)
    sources = request.service.review.sources(request.caller, version)
    file = _chosen_file(request, version)
    listing = source_listing(file.path, sources[file.path], request.number("part"))
    return render_tab(request, "source", version, file=file, listing=listing)


@pages.get("/versions/{subject}/changes")
def changes_page(request: PageRequest) -> Response:
    service, caller, version = request.service, request.caller, shown_version(request)
    earlier = service.review.history(caller, version, version.id, 1).items
    # Against the one before, a harmless change could hide an unreviewed one behind it.
    baseline = service.review.last_endorsed(caller, version) or next(iter(earlier), None)
    against_id = request.query("against") or (baseline.id if baseline else None)
    against = service.review.version(caller, against_id) if against_id else None
    unified = service.review.diff(caller, version.id, against_id)
    return render_tab(
        request,
        "changes",
        version,
        against=against,
        others=service.review.history(caller, version).items,
        listing=diff_listing(unified, request.number("part")),
    )


@pages.get("/versions/{subject}/contract")
def contract_page(request: PageRequest) -> Response:
    version = shown_version(request)
    contract = version.contract
    return render_tab(
        request,
        "contract",
        version,
        fields=fields_of(contract.input_schema),
        returns=annotation(Schema(contract.output_schema).start()),
        terms=terms_of(version),
    )


@pages.get("/versions/{subject}/whole")
def whole_contract(request: PageRequest) -> Response:
    version = shown_version(request)
    values = {"contract": (f"The contract of {version.name}", terms_of(version))}
    return read_whole(request, values, f"/versions/{version.id}/contract")


@pages.get("/versions/{subject}/history")
def history_page(request: PageRequest) -> Response:
    version = shown_version(request)
    page = request.service.review.history(request.caller, version, request.query("after"), 50)
    return render_tab(request, "history", version, page=page)


@pages.post("/versions/{subject}/decide", back=source_page)
def decide(request: PageRequest) -> Response:
    review, caller = request.service.review, request.caller
    version = as_seen(shown_version(request), request.field("digest"))
    match request.field("decision"):
        case "endorse":
            review.endorse(caller, version.id)
            outcome = "is endorsed"
        case "quarantine":
            review.quarantine(caller, version.id, request.reason)
            outcome = "is quarantined"
        case "release":
            review.release(caller, version.id, request.reason)
            outcome = "is released"
        case "roll-back":
            review.roll_back(caller, version.id)
            outcome = "is now the current version"
        case "pin" | "unpin" as decision:
            review.pin(caller, version.id, pinned=decision == "pin")
            outcome = f"is {decision}ned"
        case _:
            raise ToolcellError("invalid_request", "There is no such decision.")
    return request.redirect(
        f"/versions/{version.id}", f"{version.name} v{version.number} {outcome}."
    )


def shown_version(request: PageRequest) -> Version:
    return request.service.review.version(request.caller, request.subject)


def render_tab(request: PageRequest, tab: str, version: Version, **context: Any) -> Response:
    violations = (
        request.service.entries.page(
            request.caller, None, outcome="jail_violation", tool=version.name, limit=100
        ).items
        if version.flagged or version.quarantine_reason
        else []
    )
    violations = [each for each in violations if each.version_id == version.id][:3]
    return request.render(
        f"version/{tab}.html", tab=tab, version=version, violations=violations, **context
    )


def _chosen_file(request: PageRequest, version: Version) -> File:
    return version.files[min(request.number("file", 0), len(version.files) - 1)]
