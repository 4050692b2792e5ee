"""Calls, errors and latency over time, and whether the record verifies."""

from starlette.responses import Response

from toolcell.audit.call_stats import SPANS, Span
from toolcell.console.charts import Plot
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages

pages = Pages()


@pages.get("/overview")
def overview_page(visit: PageRequest) -> Response:
    core, spans = visit.core, tuple[Span, ...](("day", *SPANS))
    span = visit.choice("span", spans)
    timeline = core.activity.timeline(visit.who, span)
    verdict = core.audit.latest()
    response = visit.render(
        "overview.html",
        span=span,
        timeline=timeline,
        plots={name: Plot.of(timeline.periods, name) for name in ("calls", "errors", "p95_ms")},
        violations=core.entries.page(visit.who, None, outcome="jail_violation", limit=5).items,
        verdict=verdict,
        launcher=core.jail.launcher.name,
        pool=core.jail.stats(),
    )
    if verdict is None or not timeline.complete:
        response.headers["Refresh"] = "3"
    return response
