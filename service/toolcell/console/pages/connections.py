"""Connections: defining one, granting it, and logging in to its provider."""

from typing import Any, Final

from pydantic import TypeAdapter
from starlette.responses import Response

from toolcell.connections.definition import ConnectionView, NewConnection, NewGrant
from toolcell.console.rendering import ROOT
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.text import as_editable
from toolcell.errors import ToolcellError
from toolcell.models import Name

pages = Pages()

_CALLBACK: Final = "/oauth/callback"
_CREDENTIALS: Final = {
    "none": (),
    "bearer": ("token",),
    "header": ("name", "value"),
    "basic": ("username", "password"),
    "oauth2": ("token_url", "authorize_url", "client_id", "client_secret", "scopes"),
}


@pages.get("/settings/connections")
def connections_page(visit: PageRequest) -> Response:
    return visit.render("settings/connections.html", all=visit.core.connections.all(visit.who))


@pages.get("/settings/new-connection")
def new_connection_page(visit: PageRequest) -> Response:
    visit.form = visit.form or {"reads": "GET /**\nHEAD /**", "auth": "bearer"}
    return visit.render("settings/connection.html", connection=None, callback=_callback(visit))


@pages.get("/settings/connections/{subject}")
def connection_page(visit: PageRequest) -> Response:
    connection = visit.core.connections.show(visit.who, visit.subject)
    if "base_url" not in visit.form:
        visit.form = _as_form(connection) | visit.form
    return visit.render(
        "settings/connection.html", connection=connection, callback=_callback(visit)
    )


@pages.post("/settings/new-connection", back=new_connection_page)
def create(visit: PageRequest) -> Response:
    name = TypeAdapter[str](Name).validate_python(visit.field("name"))
    if any(each.name == name for each in visit.core.connections.all(visit.who)):
        raise ToolcellError("invalid_request", f"There is already a connection named {name}.")
    return _define(visit, name)


@pages.post("/settings/connections/{subject}", back=connection_page)
def change(visit: PageRequest) -> Response:
    return _define(visit, visit.subject)


@pages.post("/settings/connections/{subject}/delete", back=connection_page)
def delete(visit: PageRequest) -> Response:
    visit.core.connections.delete(visit.who, visit.subject)
    return visit.redirect("/settings/connections", f"{visit.subject} is deleted, with its grants.")


@pages.post("/settings/connections/{subject}/grant", back=connection_page)
def grant(visit: PageRequest) -> Response:
    new = {visit.field("kind"): visit.field("to"), "writes": visit.field("may") == "write"}
    name = visit.core.connections.grant(visit.who, visit.subject, NewGrant.model_validate(new)).name
    return visit.redirect(f"/settings/connections/{name}", "The grant is made.")


@pages.post("/settings/connections/{subject}/revoke", back=connection_page)
def revoke(visit: PageRequest) -> Response:
    visit.core.connections.revoke(visit.who, visit.subject, visit.field("grantee"))
    return visit.redirect(f"/settings/connections/{visit.subject}", "The grant is revoked.")


@pages.post("/settings/connections/{subject}/log-in", back=connection_page)
def begin_login(visit: PageRequest) -> Response:
    """Answers with a link, since no form of the console may lead to another site."""
    url = visit.core.connections.oauth.begin_login(visit.who, visit.subject, _callback(visit))
    return visit.render("settings/log_in.html", url=url)


@pages.get(_CALLBACK)
async def finish_login(visit: PageRequest) -> Response:
    if refusal := visit.query("error"):
        raise ToolcellError("invalid_request", f"The provider refused the login: {refusal[:100]}")
    oauth = visit.core.connections.oauth
    name = await oauth.finish_login(visit.who, visit.query("state"), visit.query("code"))
    return visit.redirect(f"/settings/connections/{name}", f"{name} is logged in.")


def _callback(visit: PageRequest) -> str:
    return f"{visit.origin}{ROOT}{_CALLBACK}"


def _define(visit: PageRequest, name: str) -> Response:
    fields: dict[str, Any] = {
        "base_url": visit.field("base_url"),
        "description": visit.field("description"),
        "allow_private": bool(visit.field("allow_private")),
        "reads": visit.lines("reads"),
        "writes": visit.json_field("writes", "Writes") if visit.field("writes") else [],
        "headers": visit.lines("headers"),
    }
    if (kind := visit.field("auth")) in _CREDENTIALS:  # else the stored credential stays
        typed = {part: visit.form.get(f"auth-{part}") for part in _CREDENTIALS[kind]}
        given = {k: v.split() if k == "scopes" else v for k, v in typed.items() if v}
        fields["auth"] = {"type": kind, **given}
    visit.core.connections.define(visit.who, name, NewConnection.model_validate(fields))
    return visit.redirect(f"/settings/connections/{name}", f"{name} is saved.")


def _as_form(connection: ConnectionView) -> dict[str, str]:
    writes = ",\n ".join(as_editable(each.model_dump()) for each in connection.writes)
    return {
        "base_url": connection.base_url,
        "description": connection.description,
        "allow_private": "on" if connection.allow_private else "",
        "reads": "\n".join(connection.reads),
        "writes": writes and f"[{writes}]",
        "headers": "\n".join(connection.headers),
    }
