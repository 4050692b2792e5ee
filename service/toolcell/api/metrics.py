"""Prometheus metrics."""

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST

from toolcell.api.routing import CallerDep, ServiceDep, guarded_router

router = guarded_router("health")


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
async def show_metrics(service: ServiceDep, caller: CallerDep) -> Response:
    """This replica's figures, for any token but an agent's."""
    return Response(service.metrics.render(caller), media_type=CONTENT_TYPE_LATEST)
