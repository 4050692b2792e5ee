"""Connections and their grants."""

from toolcell.api.routing import CallerDep, Done, ServiceDep, guarded_router
from toolcell.connections.definition import ConnectionView, NewConnection, NewGrant, Offer
from toolcell.models import Name, Page

router = guarded_router("connections")


@router.get("/connections")
async def offered_connections(service: ServiceDep, caller: CallerDep) -> Page[Offer]:
    """Those that a tool can name. It still needs a grant."""
    return Page(items=await service.connections.offered(caller))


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
