"""Calls, errors and latency over time, and whether the record verifies."""

from starlette.responses import Response

from toolcell.audit.call_stats import SPANS, Span
from toolcell.console.charts import Plot
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter

pages = PageRouter()


@pages.get("/overview")
def overview_page(request: PageRequest) -> Response:
    service, spans = request.service, tuple[Span, ...](("day", *SPANS))
    span = request.choice("span", spans)
    timeline = service.call_stats.timeline(request.caller, span)
    verdict = service.audit.latest(request.caller)
    response = request.render(
        "overview.html",
        span=span,
        timeline=timeline,
        plots={name: Plot.of(timeline.periods, name) for name in ("calls", "errors", "p95_ms")},
        violations=service.entries.page(
            request.caller, None, outcome="jail_violation", limit=5
        ).items,
        verdict=verdict,
        launcher=service.jail.launcher.name,
        pool=service.jail.stats(),
    )
    if verdict is None or not timeline.complete:
        response.headers["Refresh"] = "3"
    return response
