"""Mounted MCP servers."""

from toolcell.api.routing import CallerDep, Done, ServiceDep, guarded_router
from toolcell.models import Name, Page
from toolcell.mounts.definition import NewServer, ServerSummary, ServerView, ToolChoices
from toolcell.mounts.importing import Import, ImportReply, import_servers

router = guarded_router("mcp-servers")


@router.get("/admin/mcp-servers")
def list_servers(service: ServiceDep, caller: CallerDep) -> Page[ServerSummary]:
    return Page(items=service.mounts.all(caller))


@router.post("/admin/mcp-servers")
async def import_file(service: ServiceDep, caller: CallerDep, file: Import) -> ImportReply:
    """Mount the servers of an `mcpServers` file. A name that is mounted already is left alone."""
    return await import_servers(service.mounts, caller, file)


@router.get("/admin/mcp-servers/{name}")
def show_server(service: ServiceDep, caller: CallerDep, name: Name) -> ServerView:
    return service.mounts.show(caller, name)


@router.put("/admin/mcp-servers/{name}")
async def mount_server(
    service: ServiceDep, caller: CallerDep, name: Name, new: NewServer
) -> ServerView:
    """Connects, reads the listing, and offers each tool that has a mode as `NAME_TOOL`."""
    return await service.mounts.mount(caller, name, new)


@router.post("/admin/mcp-servers/{name}/tools")
def choose_tools(
    service: ServiceDep, caller: CallerDep, name: Name, chosen: ToolChoices
) -> ServerView:
    """Set some tools' modes and slots, or accept their new definitions."""
    return service.mounts.choose(caller, name, chosen)


@router.post("/admin/mcp-servers/{name}/refresh")
async def refresh_server(service: ServiceDep, caller: CallerDep, name: Name) -> ServerView:
    """Read the server's listing now, and hold each tool whose definition has changed."""
    return await service.mounts.refresh(caller, name)


@router.delete("/admin/mcp-servers/{name}")
async def unmount_server(service: ServiceDep, caller: CallerDep, name: Name) -> Done:
    await service.mounts.unmount(caller, name)
    return Done()
