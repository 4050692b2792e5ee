"""Connections and their grants."""

import asyncio
from typing import Annotated

from fastapi import Query

from toolcell.api.routing import CallerDep, Done, Limit, ServiceDep, guarded_router
from toolcell.connections.definition import (
    ConnectionView,
    NewConnection,
    NewGrant,
    Offer,
    OfferedRoute,
)
from toolcell.connections.openapi.proposal import OpenApi, Proposal, propose
from toolcell.discovery.search import LONGEST_QUERY, best
from toolcell.models import Name, Page

router = guarded_router("connections")


@router.get("/connections")
async def offered_connections(service: ServiceDep, caller: CallerDep) -> Page[Offer]:
    """Those that a tool can name. It still needs a grant."""
    return Page(items=await service.connections.offered(caller))


@router.get("/connections/routes")
async def find_routes(
    service: ServiceDep,
    caller: CallerDep,
    query: Annotated[str, Query(max_length=LONGEST_QUERY)] = "",
    limit: Limit = 10,
) -> Page[OfferedRoute]:
    """The routes of all connections that best match some words, such as `close an issue`."""
    routes = await service.connections.routes(caller)
    return Page(items=await asyncio.to_thread(best, routes, OfferedRoute.words, query, limit))


@router.post("/admin/connection-proposals")
async def propose_connection(caller: CallerDep, given: OpenApi) -> Proposal:
    """Stores nothing. To confirm a proposal, PUT its `definition` with a credential."""
    return await propose(caller, given.document)


@router.get("/admin/connections")
def list_connections(service: ServiceDep, caller: CallerDep) -> Page[ConnectionView]:
    return Page(items=service.connections.all(caller))


@router.get("/admin/connections/{name}")
def show_connection(service: ServiceDep, caller: CallerDep, name: Name) -> ConnectionView:
    return service.connections.show(caller, name)


@router.put("/admin/connections/{name}")
def define_connection(
    service: ServiceDep, caller: CallerDep, name: Name, new: NewConnection
) -> ConnectionView:
    """By default GET and HEAD on every path are reads, and there are no writes."""
    return service.connections.define(caller, name, new)


@router.delete("/admin/connections/{name}")
def delete_connection(service: ServiceDep, caller: CallerDep, name: Name) -> Done:
    service.connections.delete(caller, name)
    return Done()


@router.post("/admin/connections/{name}/grants")
def grant_connection(
    service: ServiceDep, caller: CallerDep, name: Name, grant: NewGrant
) -> ConnectionView:
    """Grants reads, and writes if it says so. It replaces the grantee's earlier grant."""
    return service.connections.grant(caller, name, grant)


@router.delete("/admin/connections/{name}/grants/{grantee}")
def revoke_grant(service: ServiceDep, caller: CallerDep, name: Name, grantee: str) -> Done:
    service.connections.revoke(caller, name, grantee)
    return Done()
