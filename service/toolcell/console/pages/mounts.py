"""Mounted MCP servers: mounting one, choosing its tools, and accepting what it has changed."""

import asyncio
import shlex
from typing import Annotated, Any, Final

from pydantic import Field, TypeAdapter
from starlette.responses import Response

from toolcell.console.highlight import diff_listing
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import as_text
from toolcell.errors import ToolcellError
from toolcell.models import Name
from toolcell.mounts.definition import NewServer, ServerView, ToolChoices, ToolView
from toolcell.mounts.importing import Import, import_servers

pages = PageRouter()

_ALL: Final = "/settings/mcp-servers"
_ONE: Final = _ALL + "/{subject}"
_SECONDS: Final = TypeAdapter[float](Annotated[float, Field(gt=0, le=86_400)])


@pages.get(_ALL)
def servers_page(request: PageRequest) -> Response:
    return request.render("settings/servers.html", all=request.service.mounts.all(request.caller))


@pages.get("/settings/new-mcp-server")
def new_server_page(request: PageRequest) -> Response:
    return request.render("settings/server_form.html", server=None)


@pages.post("/settings/new-mcp-server", back=new_server_page)
async def create(request: PageRequest) -> Response:
    name = TypeAdapter[str](Name).validate_python(request.field("name"))
    await request.service.mounts.mount(request.caller, name, _server(request), replace=False)
    return request.redirect(f"{_ALL}/{name}", f"{name} is mounted. Choose the tools to offer.")


@pages.get("/settings/import-mcp-servers")
def import_page(request: PageRequest) -> Response:
    return request.render("settings/server_import.html", imported=[])


@pages.post("/settings/import-mcp-servers", back=import_page)
async def import_file(request: PageRequest) -> Response:
    sent = Import(
        text=request.field("text"),
        variables=_pairs(request, "variables", "="),
        allow_private=bool(request.field("allow_private")),
    )
    reply = await import_servers(request.service.mounts, request.caller, sent)
    return request.render("settings/server_import.html", imported=reply.servers)


@pages.get(_ONE)
def server_page(request: PageRequest) -> Response:
    server = request.service.mounts.show(request.caller, request.subject)
    waiting = [tool for tool in server.tools if tool.diff and tool.state != "unusable"]
    diffs = {tool.name: diff_listing(tool.diff, request.number("part")) for tool in waiting}
    return request.render("settings/server.html", server=server, diffs=diffs, as_text=as_text)


@pages.post(_ONE + "/tools", back=server_page)
def choose(request: PageRequest) -> Response:
    """Takes the tools whose definitions were on the page, each by its digest."""
    mounts = request.service.mounts
    shown = mounts.show(request.caller, request.subject).tools
    chosen = {t.name: _choice(request, t) for t in shown if f"digest:{t.tool_name}" in request.form}
    mounts.choose(request.caller, request.subject, ToolChoices.model_validate({"tools": chosen}))
    return request.redirect(f"{_ALL}/{request.subject}", "Your choices are saved.")


@pages.post(_ONE + "/refresh", back=server_page)
async def refresh(request: PageRequest) -> Response:
    await request.service.mounts.refresh(request.caller, request.subject)
    return request.redirect(f"{_ALL}/{request.subject}", "The listing is up to date.")


@pages.post(_ONE + "/delete", back=server_page)
async def unmount(request: PageRequest) -> Response:
    await request.service.mounts.unmount(request.caller, request.subject)
    return request.redirect(_ALL, f"{request.subject} is unmounted, and its tools are retired.")


@pages.get(_ONE + "/edit")
def edit_page(request: PageRequest) -> Response:
    server = request.service.mounts.show(request.caller, request.subject)
    request.form = request.form or _as_form(server)
    return request.render("settings/server_form.html", server=server)


@pages.post(_ONE + "/edit", back=edit_page)
async def change(request: PageRequest) -> Response:
    mounts = request.service.mounts
    await asyncio.to_thread(mounts.show, request.caller, request.subject)  # it must still be there
    await mounts.mount(request.caller, request.subject, _server(request))
    return request.redirect(f"{_ALL}/{request.subject}", f"{request.subject} is saved.")


def _choice(request: PageRequest, tool: ToolView) -> dict[str, Any]:
    key = tool.tool_name
    if not request.field(f"offer:{key}"):
        return {"mode": None}
    if not (digest := request.field(f"digest:{key}")):  # it has no definition to choose from
        return {}
    slots = [name for at, name in enumerate(tool.parameters) if request.field(f"slot:{key}:{at}")]
    return {"mode": request.field(f"mode:{key}"), "static_params": slots, "accept": digest}


def _server(request: PageRequest) -> NewServer:
    """Secrets that are left empty stay as they are, unless the form says to forget them."""
    fields: dict[str, Any] = {}
    forget = bool(request.field("forget"))
    if seconds := request.field("timeout"):
        fields["timeout_ms"] = round(1000 * _SECONDS.validate_python(seconds))
    if request.field("transport") == "stdio":
        try:
            fields["command"] = shlex.split(request.field("command"))
        except ValueError as error:
            raise ToolcellError("invalid_request", f"Check the command: {error}.") from error
        fields["cwd"] = request.field("cwd") or None
        fields["env"] = _pairs(request, "env", "=") or ({} if forget else None)
    else:
        fields["url"], fields["connection"] = request.field("url"), request.field("via") or None
        fields["allow_private"] = bool(request.field("allow_private"))
        fields["headers"] = _pairs(request, "headers", ":") or ({} if forget else None)
        if token := request.field("token"):
            fields["auth"] = {"type": "bearer", "token": token}
        elif forget:
            fields["auth"] = {"type": "none"}
    return NewServer.model_validate(fields)


def _pairs(request: PageRequest, field: str, between: str) -> dict[str, str]:
    parts = [line.partition(between) for line in request.lines(field)]
    if not all(found for _, found, _ in parts):
        message = f"Each line of the {field} must look like NAME{between}VALUE."
        raise ToolcellError("invalid_request", message)
    return {name.strip(): value.strip() for name, _, value in parts}


def _as_form(server: ServerView) -> dict[str, str]:
    return {
        "transport": "http" if server.url else "stdio",
        "url": server.url or "",
        "allow_private": "on" if server.allow_private else "",
        "via": server.connection or "",
        "command": shlex.join(server.command or ()),
        "cwd": server.cwd or "",
        "timeout": f"{server.timeout_ms / 1000:g}" if server.timeout_ms else "",
    }
