"""Reading what was written, and deciding about it."""

from typing import Any, get_args

import msgspec
from starlette.responses import Response, StreamingResponse

from toolcell.console.highlight import diff_listing, source_listing
from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.schema_form import fields_of
from toolcell.console.text import as_text
from toolcell.errors import ToolcellError
from toolcell.provenance.files import File
from toolcell.schema.explain import annotation
from toolcell.schema.tree import Schema
from toolcell.tools.diffs import unified_diff
from toolcell.tools.review import ReviewState, as_seen
from toolcell.tools.version import Version

pages = Pages()


@pages.get("/tools")
def tools_page(visit: PageRequest) -> Response:
    state, text = visit.choice("standing", get_args(ReviewState)), visit.query("q")[:200]
    page = visit.core.review.page(visit.who, state, visit.query("after"), 50, text)
    return visit.render("tools.html", page=page, state=state)


@pages.get("/versions/{subject}")
def source_page(visit: PageRequest) -> Response:
    version = shown_version(visit)
    sources = visit.core.review.sources(visit.who, version)
    file = _chosen_file(visit, version)
    listing = source_listing(file.path, sources[file.path], visit.number("part"))
    return render_tab(visit, "source", version, file=file, listing=listing)


@pages.get("/versions/{subject}/download")
def download_file(visit: PageRequest) -> Response:
    """The only way to read data that is large or binary."""
    file = _chosen_file(visit, shown_version(visit))
    saved = {"Content-Disposition": f'attachment; filename="{file.id}"'}
    return StreamingResponse(
        visit.core.files.contents(file), 200, saved, "application/octet-stream"
    )


@pages.get("/versions/{subject}/changes")
def changes_page(visit: PageRequest) -> Response:
    core, who, version = visit.core, visit.who, shown_version(visit)
    earlier = core.review.history(who, version, version.id, 1).items
    against_id = visit.query("against") or (earlier[0].id if earlier else None)
    against = core.review.version(who, against_id) if against_id else None
    unified = core.review.diff(who, version.id, against_id)
    if against:
        before, after = ({"The contract": as_text(_terms(each))} for each in (against, version))
        unified += unified_diff(before, after)
    return render_tab(
        visit,
        "changes",
        version,
        against=against,
        others=core.review.history(who, version).items,
        listing=diff_listing(unified, visit.number("part")),
    )


@pages.get("/versions/{subject}/contract")
def contract_page(visit: PageRequest) -> Response:
    version = shown_version(visit)
    contract = version.contract
    return render_tab(
        visit,
        "contract",
        version,
        fields=fields_of(contract.input_schema),
        returns=annotation(Schema(contract.output_schema).start()),
        terms=_terms(version),
    )


@pages.get("/versions/{subject}/whole")
def whole_contract(visit: PageRequest) -> Response:
    version = shown_version(visit)
    values = {"contract": (f"The contract of {version.name}", _terms(version))}
    return read_whole(visit, values, f"/versions/{version.id}/contract")


@pages.get("/versions/{subject}/history")
def history_page(visit: PageRequest) -> Response:
    version = shown_version(visit)
    page = visit.core.review.history(visit.who, version, visit.query("after"), 50)
    return render_tab(visit, "history", version, page=page)


@pages.post("/versions/{subject}/decide", back=source_page)
def decide(visit: PageRequest) -> Response:
    review, who = visit.core.review, visit.who
    version = as_seen(shown_version(visit), visit.field("digest"))
    match visit.field("decision"):
        case "endorse":
            review.endorse(who, version.id)
            outcome = "is endorsed"
        case "quarantine":
            review.quarantine(who, version.id, visit.reason)
            outcome = "is quarantined"
        case "release":
            review.release(who, version.id, visit.reason)
            outcome = "is released"
        case "roll-back":
            review.roll_back(who, version.id)
            outcome = "is now the current version"
        case "pin" | "unpin" as decision:
            review.pin(who, version.id, pinned=decision == "pin")
            outcome = f"is {decision}ned"
        case _:
            raise ToolcellError("invalid_request", "There is no such decision.")
    return visit.redirect(f"/versions/{version.id}", f"{version.name} v{version.number} {outcome}.")


def shown_version(visit: PageRequest) -> Version:
    return visit.core.review.version(visit.who, visit.subject)


def render_tab(visit: PageRequest, tab: str, version: Version, **context: Any) -> Response:
    violations = (
        visit.core.entries.page(
            visit.who, None, outcome="jail_violation", tool=version.name, limit=3
        ).items
        if version.flagged or version.quarantine_reason
        else []
    )
    return visit.render(
        f"version/{tab}.html", tab=tab, version=version, violations=violations, **context
    )


def _chosen_file(visit: PageRequest, version: Version) -> File:
    return version.files[min(visit.number("file", 0), len(version.files) - 1)]


def _terms(version: Version) -> dict[str, Any]:
    """All that the digest covers besides the files."""
    terms: dict[str, Any] = msgspec.to_builtins(version.contract)
    return terms | {"requirements": list(version.build.requirements)}
