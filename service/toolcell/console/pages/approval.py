"""One approval: its single write or its plan, each step, and what they send."""

import asyncio
from typing import Any, Final

from starlette.responses import JSONResponse, Response

from toolcell.console.pages.reader import read_whole
from toolcell.console.plan.groups import groups_of
from toolcell.console.plan.uploads import uploads_of
from toolcell.console.previews import download, download_bytes, preview_of, previews_of
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import Excerpt, as_editable, decoded
from toolcell.errors import ToolcellError
from toolcell.gate.views import ApprovalView, StepView
from toolcell.tools.version import RUN

pages = PageRouter()

_ROOM: Final = 120_000  # characters for the arguments of one write, and again for helpers


@pages.get("/approvals/{subject}", right="answer approvals")
async def approval_page(request: PageRequest) -> Response:
    """With `step` in the query, that step alone."""
    service, caller = request.service, request.caller
    approval, write = await asyncio.to_thread(_shown, request)
    is_plan = write is approval and len(approval.steps) > 1
    groups = await asyncio.to_thread(groups_of, approval.steps) if is_plan else []
    shown = [file for group in groups for file in group.files]
    shown += [file for argument in write.arguments or () for file in argument.files]
    files = await asyncio.to_thread(service.approvals.files, caller, approval.id) if shown else {}
    previews = await previews_of(request, (files[each.id] for each in shown if each.id in files))

    def render() -> Response:
        excerpts = _excerpts(_values(approval, write)) | _excerpts(_helpers(approval))
        in_groups = [each for group in groups for each in group.excerpts]
        cut = sum(each.is_cut for each in (*excerpts.values(), *in_groups))
        cut += sum(each.is_preview for each in write.arguments or ())
        has_code = request.is_admin and approval.tool != RUN
        return request.render(
            "approval/page.html" if write is approval else "approval/step.html",
            approval=approval,
            write=write,
            step=write.number if isinstance(write, StepView) else "",
            groups=groups,
            excerpts=excerpts,
            cut=cut + sum(group.previews for group in groups),
            previews=previews,
            uploads=[
                (each, preview_of(each.path, each.size, each.contents))
                for each in uploads_of(write)
            ],
            version=service.review.version(caller, approval.version_id) if has_code else None,
            following=next_pending(request),
            progress=_progress(approval),
        )

    return await asyncio.to_thread(render)


@pages.get("/approvals/{subject}/progress", right="answer approvals")
def progress(request: PageRequest) -> Response:
    """An open page loads itself again when this changes."""
    approval = request.service.approvals.show(request.caller, request.subject, brief=True)
    return JSONResponse(_progress(approval))


@pages.get("/approvals/{subject}/download", right="answer approvals")
async def download_file(request: PageRequest) -> Response:
    files = await asyncio.to_thread(
        request.service.approvals.files, request.caller, request.subject
    )
    if request.query("file") not in files:
        raise ToolcellError("not_found", "This approval has no such file.")
    return await download(request, files[request.query("file")])


@pages.get("/approvals/{subject}/upload/download", right="answer approvals")
def download_upload(request: PageRequest) -> Response:
    uploads = uploads_of(_shown(request)[1])
    if not 1 <= request.number("part") <= len(uploads):
        raise ToolcellError("not_found", "This request has no such file.")
    return download_bytes(*uploads[request.number("part") - 1])


@pages.get("/approvals/{subject}/whole", right="answer approvals")
def whole_value(request: PageRequest) -> Response:
    step = f"?step={request.number('step')}" if request.query("step") else ""
    approval, write = _shown(request)
    values = _values(approval, write) | _helpers(approval)
    return read_whole(request, values, f"/approvals/{request.subject}{step}")


def next_pending(request: PageRequest) -> str | None:
    """The one that was asked for after this page's, or else the oldest."""
    for after in (request.subject, ""):
        page = request.service.approvals.page(
            request.caller, "pending", after, 1, oldest_first=True
        )
        if page.items and page.items[0].id != request.subject:
            return page.items[0].id
    return None


def _shown(request: PageRequest) -> tuple[ApprovalView, ApprovalView | StepView]:
    """The approval, and the step that the query names or else the approval again."""
    approval = request.service.approvals.show(request.caller, request.subject)
    if not request.query("step"):
        return approval, approval
    if not 1 <= (number := request.number("step")) <= len(approval.steps):
        raise ToolcellError("not_found", "This approval has no such step.")
    return approval, approval.steps[number - 1]


def _values(approval: ApprovalView, write: ApprovalView | StepView) -> dict[str, tuple[str, Any]]:
    values = {
        str(index): (argument.name, argument.value)
        for index, argument in enumerate(write.arguments or ())
    }
    for index, target in enumerate(approval.fluid_targets):
        values[f"fluid.{index}"] = (target.slot, target.value)
    outgoing = write.outgoing or {}
    for name, part in outgoing.items():
        if readable := decoded(name, outgoing):
            values[f"decoded.{name}"] = (f"{name}, decoded", readable)
        if isinstance(part, dict):
            part = "\n".join(f"{key}: {as_editable(each)}" for key, each in part.items()) or "none"
        values[f"request.{name}"] = (name, part)
    if approval.code and approval.tool != RUN and not outgoing:  # a run's is an argument
        values["code"] = ("code", approval.code)
    return values


def _helpers(approval: ApprovalView) -> dict[str, tuple[str, Any]]:
    kept = (each for each in approval.helpers if each.source is not None)
    return {each.file.id: (each.file.path, each.source) for each in kept}


def _excerpts(values: dict[str, tuple[str, Any]]) -> dict[str, Excerpt]:
    room = max(_ROOM // max(len(values), 6), 100)
    return {key: Excerpt.of(value, room) for key, (_, value) in values.items()}


def _progress(approval: ApprovalView) -> str:
    return " ".join([approval.state, *approval.warnings])
