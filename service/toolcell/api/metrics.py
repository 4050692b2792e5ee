"""Prometheus metrics, and usage."""

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST

from toolcell.api.routing import CallerDep, ServiceDep, guarded_router
from toolcell.audit.call_stats import Span, Timeline

router = guarded_router("health")


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
async def show_metrics(service: ServiceDep, caller: CallerDep) -> Response:
    """This replica's figures, for any token but an agent's."""
    return Response(service.metrics.render(caller), media_type=CONTENT_TYPE_LATEST)


@router.get("/admin/usage")
def show_usage(service: ServiceDep, caller: CallerDep, span: Span = "day") -> Timeline:
    """The calls of this workspace on all replicas, by period and by tool."""
    return service.call_stats.timeline(caller, span)
