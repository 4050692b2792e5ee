"""The FastAPI application."""

import re
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from toolcell.api import (
    approvals,
    audit,
    calls,
    connections,
    definitions,
    metrics,
    mounts,
    packages,
    review,
    settings,
    tools,
    values,
)
from toolcell.api.responses import FAILURE_RESPONSES, answer_failure, handle_failures
from toolcell.api.routing import caller_of
from toolcell.errors import ToolcellError
from toolcell.models import Success
from toolcell.service import Service
from toolcell.store.readiness import Readiness
from toolcell.telemetry import Traces

_CALL_PATH = re.compile("/tools/([^/]+)/call|/run|/dispatch")
_CALL_ROUTES = {"/run": calls.run_code, "/dispatch": definitions.dispatch_function_call}
_NOT_READY: dict[int | str, dict[str, Any]] = {503: FAILURE_RESPONSES[503]}
_FOR_CALLERS = (calls, tools, values, definitions, packages)
_FOR_ADMINS = (approvals, review, audit, settings, connections, mounts, metrics)


class Health(Success):
    jail: str


class Api(FastAPI):
    service: Service
    traced = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Hand a call straight to its route: FastAPI's own layers cost as much as the pipeline."""
        found = scope.get("method") == "POST" and _CALL_PATH.fullmatch(scope["path"])
        if not found or self.traced:
            return await super().__call__(scope, receive, send)
        scope.update(app=self, path_params={"tool": found[1]})
        request = Request(scope, receive)
        try:
            scope["caller"] = caller_of(request)
            response = await _CALL_ROUTES.get(found[0], calls.call_tool)(request)
        except Exception as error:
            await (await answer_failure(request, error))(scope, receive, send)
            if not isinstance(error, ToolcellError | ClientDisconnect):
                raise  # for the log
        else:
            await response(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def make_api(service: Service, traces: Traces | None = None) -> Api:
    app = Api(
        title="toolcell",
        version=version("toolcell"),
        summary="Let an AI agent write its own tools, and run each call in a fresh, watched jail.",
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        redoc_url=None,
        telemetry={
            "tracer_provider": traces.provider if traces else None,
            "tracing": traces is not None,
            "operation_spans": False,
            "metrics": False,
            "logs": False,  # they would carry what callers sent
        },
    )
    app.service, app.traced = service, traces is not None
    handle_failures(app)
    for module in _FOR_CALLERS + _FOR_ADMINS:
        app.include_router(module.router)

    @app.get("/healthz", tags=["health"], openapi_extra={"security": []})
    async def health() -> Health:
        """The service listens only once its jail has passed the self-test."""
        return Health(jail=service.jail.launcher.name)

    readiness = Readiness(service.database)

    @app.get("/readyz", tags=["health"], responses=_NOT_READY, openapi_extra={"security": []})
    async def ready() -> Health:
        """Fails while the database takes no writes or no cell starts, since calls would fail."""
        await readiness.check()
        if not service.jail.is_working:
            raise ToolcellError("jail_unavailable", "No cell starts. The service's log says why.")
        return await health()

    return app
