"""The record: calls, violations and everything else."""

import asyncio
import re
from functools import partial
from typing import Any, Final, get_args

from starlette.responses import Response

from toolcell.api.values import download_file
from toolcell.audit.writer import EntryKind
from toolcell.console.call_tree import MOST_STEPS, steps_of
from toolcell.console.highlight import source_listing
from toolcell.console.pages.reader import read_whole
from toolcell.console.previews import previews_of
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.errors import STATUS

pages = PageRouter()

_ID: Final = re.compile(r"(call|rec|val|file|ver|apr)_[0-9a-f]{34}")
_PAGE_OF: Final = {"call": "calls", "rec": "calls", "ver": "versions", "apr": "approvals"}
_NEVER_RECORDED: Final = ("unauthorized", "store_unavailable", "internal_error")
_OUTCOMES: Final = ("ok", "failed", "dry_run", *sorted(STATUS.keys() - _NEVER_RECORDED))
_MOST_FILES: Final = 50
_KINDS: Final = get_args(EntryKind)
_CANCELLED: Final = {
    "cancelled": "You cancelled the call.",
    "ended": "The call has already ended.",
    "running": "Its write is on its way, so the call is left to end.",
}


@pages.get("/calls")
def calls_page(request: PageRequest) -> Response:
    kind, outcome = request.query("kind") or "call", request.query("outcome")
    if kind == "call" and outcome == "approval_denied":  # the denial itself is not a call
        return _search(request, "calls.html", None, outcome)
    return _search(request, "calls.html", kind, outcome)


@pages.post("/calls/{subject}/cancel", back=calls_page)
async def cancel(request: PageRequest) -> Response:
    state = (await request.service.background.cancel(request.caller, request.subject)).state
    return request.redirect("/calls", _CANCELLED[state])


@pages.get("/violations")
def violations_page(request: PageRequest) -> Response:
    return _search(request, "violations.html", None, "jail_violation")


@pages.get("/calls/{subject}")
async def entry_page(request: PageRequest) -> Response:
    service, caller = request.service, request.caller
    entry = await asyncio.to_thread(service.entries.show, caller, request.subject)
    is_about_file = entry.kind in ("upload", "delete_file")
    ids = [entry.detail["file"]] if is_about_file else list(entry.detail.get("outputs", ()))
    if entry.outcome == "interrupted" and not entry.arguments:  # a lost run's code is in a file
        ids = list(entry.detail.get("source", ()))
    files = await asyncio.to_thread(
        lambda: [service.files.find(caller, each) for each in ids[:_MOST_FILES]]
    )
    previews = await previews_of(request, files)

    def render() -> Response:
        code = entry.arguments["code"] if "source" in entry.detail and entry.arguments else None
        return request.render(
            "entry.html",
            entry=entry,
            listing=code and source_listing("run.py", code, request.number("part")),
            labels=service.values.labels_now(caller, {entry.id: entry.labels})[entry.id],
            mark=service.values.mark_behind(caller, entry.id),
            steps=steps_of(request, entry) if entry.kind == "call" else [],
            most_steps=MOST_STEPS,
            files=files,
            more_files=len(ids) - len(files),
            previews=previews,
        )

    return await asyncio.to_thread(render)


@pages.get("/calls/{subject}/whole")
def whole_payload(request: PageRequest) -> Response:
    entry = request.service.entries.show(request.caller, request.subject)
    parts = ("arguments", "result", "error", "trace", "logs", "detail")
    values: dict[str, tuple[str, Any]] = {name: (name, getattr(entry, name)) for name in parts}
    if "source" in entry.detail and entry.arguments:
        values["code"] = ("code", entry.arguments["code"])
    return read_whole(request, values, f"/calls/{entry.id}")


def _search(request: PageRequest, template: str, kind: str | None, outcome: str) -> Response:
    text = request.query("q")[:500]
    if found := _ID.fullmatch(text):
        return request.redirect(f"/{_PAGE_OF.get(found[1], 'lineage')}/{text}")
    search = partial(
        request.service.entries.page,
        request.caller,
        kind,
        tool=request.query("tool"),
        actor=request.query("actor"),
        outcome=outcome,
        containing=text,
        after=request.query("after"),
        limit=50,
    )
    page = search()
    if not (page.items or page.next) and (request.query("tool") or request.query("actor")):
        page = search(partial_names=True)
    labels = request.service.values.labels_now(
        request.caller, {each.id: each.labels for each in page.items}
    )
    running = (
        [] if request.http.query_params else request.service.background.page(request.caller).items
    )
    return request.render(
        template,
        page=page,
        labels=labels,
        running=running,
        kind=kind,
        kinds=_KINDS,
        outcomes=_OUTCOMES,
    )


@pages.get("/files/{subject}")
async def download(request: PageRequest) -> Response:
    return await download_file(request.service, request.caller, request.subject)
