"""Where something came from and what it reached, drawn."""

import asyncio
from functools import partial

from starlette.responses import Response

from toolcell.console.lineage_layout import HEIGHT, WIDTH, draw
from toolcell.console.previews import Preview, previews_of
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.provenance.files import File

pages = PageRouter()


@pages.get("/lineage/{subject}")
async def lineage_page(request: PageRequest) -> Response:
    files = []
    if request.subject.startswith("file_"):
        files = [
            await asyncio.to_thread(request.service.files.find, request.caller, request.subject)
        ]
    return await asyncio.to_thread(_render, request, files, await previews_of(request, files))


@pages.post("/lineage/{subject}/taint", back=lineage_page)
def taint(request: PageRequest) -> Response:
    request.service.values.taint(request.caller, request.subject, request.reason)
    notice = "It is marked as fluid, with all that was or will be derived from it."
    return request.redirect(f"/lineage/{request.subject}", notice)


def _render(request: PageRequest, files: list[File], previews: dict[str, Preview]) -> Response:
    trace = partial(request.service.lineage.trace, request.caller, request.subject)
    graph = trace(limit=24, fan_out=4)
    node = next(each for each in graph.nodes if each.id == graph.root)
    # What does not fit in a readable drawing is listed beneath it.
    up = trace("up", limit=1000) if node.more else None
    down = trace("down", limit=51, fan_out=50, after=request.query("after")) if node.more else None
    return request.render(
        "lineage.html",
        node=node,
        mark=request.service.values.mark_behind(request.caller, node.id),
        files=files,
        previews=previews,
        sources=[each for each in up.nodes if each.depth == -1] if up else [],
        reached=[each for each in down.nodes if each.depth == 1] if down else [],
        down=down,
        drawing=draw(graph),
        box_size=(WIDTH, HEIGHT),
    )
