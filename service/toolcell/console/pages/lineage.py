"""Where something came from and what it reached, drawn."""

from functools import partial

from starlette.responses import Response

from toolcell.console.lineage_layout import HEIGHT, WIDTH, draw
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages

pages = Pages()


@pages.get("/lineage/{subject}")
def lineage_page(request: PageRequest) -> Response:
    trace = partial(request.service.lineage.trace, request.caller, request.subject)
    graph = trace(limit=24, fan_out=4)
    node = next(each for each in graph.nodes if each.id == graph.root)
    # What does not fit in a readable drawing is listed beneath it.
    up = trace("up", limit=1000) if node.more else None
    down = trace("down", limit=51, fan_out=50, after=request.query("after")) if node.more else None
    return request.render(
        "lineage.html",
        node=node,
        sources=[each for each in up.nodes if each.depth == -1] if up else [],
        reached=[each for each in down.nodes if each.depth == 1] if down else [],
        down=down,
        drawing=draw(graph),
        box_size=(WIDTH, HEIGHT),
    )


@pages.post("/lineage/{subject}/taint", back=lineage_page)
def taint(request: PageRequest) -> Response:
    request.service.values.taint(request.caller, request.subject, request.reason)
    notice = "It is marked as fluid, with all that was or will be derived from it."
    return request.redirect(f"/lineage/{request.subject}", notice)
