"""The console at `/console`: plain routes, which keeps them out of the OpenAPI document."""

from fastapi import FastAPI

from toolcell.console.pages import (
    approval,
    approvals,
    calls,
    connections,
    files,
    frame,
    lineage,
    mounts,
    overview,
    packages,
    proposals,
    rules,
    running,
    settings,
    sign_in,
    tools,
)
from toolcell.console.rendering import ROOT
from toolcell.console.routing import routes_for
from toolcell.service import Service

# `frame` is last: it answers for whatever the others do not.
MODULES = (
    approvals,
    approval,
    overview,
    tools,
    running,
    calls,
    files,
    lineage,
    settings,
    rules,
    packages,
    connections,
    proposals,
    mounts,
    sign_in,
    frame,
)


def mount_console(app: FastAPI, service: Service) -> None:
    app.add_route(ROOT, frame.to_inbox, include_in_schema=False)
    app.mount(ROOT, routes_for(service, [module.pages for module in MODULES]))
