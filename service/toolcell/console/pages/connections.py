"""Connections: defining one, granting it, and logging in to its provider."""

from typing import Any, Final

from pydantic import TypeAdapter
from starlette.responses import Response

from toolcell.connections.definition import ConnectionView, NewConnection, NewGrant
from toolcell.console.rendering import ROOT
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import as_editable
from toolcell.errors import ToolcellError
from toolcell.models import Name

pages = PageRouter()

_CALLBACK: Final = "/oauth/callback"
_GRANTEES: Final = ("tool", "agent", "sessions_of")
_CREDENTIALS: Final = {
    "none": (),
    "bearer": ("token",),
    "header": ("name", "value"),
    "query": ("name", "value"),
    "aws_sigv4": ("access_key_id", "secret_access_key", "session_token", "region", "service"),
    "basic": ("username", "password"),
    "oauth2": ("token_url", "authorize_url", "client_id", "client_secret", "client_auth", "scopes"),
}


@pages.get("/settings/connections")
def connections_page(request: PageRequest) -> Response:
    return request.render(
        "settings/connections.html", all=request.service.connections.all(request.caller)
    )


@pages.get("/settings/new-connection")
def new_connection_page(request: PageRequest) -> Response:
    request.form = request.form or {"reads": "GET /**\nHEAD /**", "auth": "bearer"}
    return request.render(
        "settings/connection.html", connection=None, callback=callback_of(request)
    )


@pages.get("/settings/connections/{subject}")
def connection_page(request: PageRequest) -> Response:
    try:
        connection = request.service.connections.show(request.caller, request.subject)
    except ToolcellError as error:
        if error.code != "not_found" or "base_url" not in request.form:
            raise
        request.form["name"] = request.subject  # deleted meanwhile; what was typed is kept
        return new_connection_page(request)
    if "base_url" not in request.form:
        request.form = _as_form(connection) | request.form
    return request.render(
        "settings/connection.html", connection=connection, callback=callback_of(request)
    )


@pages.post("/settings/new-connection", back=new_connection_page)
def create(request: PageRequest) -> Response:
    name = TypeAdapter[str](Name).validate_python(request.field("name"))
    return _define(request, name, replace=False)


@pages.post("/settings/connections/{subject}", back=connection_page)
def change(request: PageRequest) -> Response:
    return _define(request, request.subject, replace=True)


@pages.post("/settings/connections/{subject}/delete", back=connection_page)
def delete(request: PageRequest) -> Response:
    request.service.connections.delete(request.caller, request.subject)
    return request.redirect(
        "/settings/connections", f"{request.subject} is deleted, with its grants."
    )


@pages.post("/settings/connections/{subject}/grant", back=connection_page)
def grant(request: PageRequest) -> Response:
    kind, _, name = request.field("to").partition(":")
    if kind not in _GRANTEES or not name:  # else it is written as the list of grants shows it
        kind, name = request.field("kind"), request.field("to")
    new = {kind: name, "writes": request.field("may") == "write"}
    new["owner"] = request.field("owner") or None
    request.service.connections.grant(request.caller, request.subject, NewGrant.model_validate(new))
    return request.redirect(f"/settings/connections/{request.subject}", "The grant is made.")


@pages.post("/settings/connections/{subject}/revoke", back=connection_page)
def revoke(request: PageRequest) -> Response:
    request.service.connections.revoke(request.caller, request.subject, request.field("grantee"))
    return request.redirect(f"/settings/connections/{request.subject}", "The grant is revoked.")


@pages.post("/settings/connections/{subject}/log-in", back=connection_page)
def begin_login(request: PageRequest) -> Response:
    """Answers with a link, since no form of the console may lead to another site."""
    url = request.service.connections.oauth.begin_login(
        request.caller, request.subject, callback_of(request)
    )
    return request.render("settings/log_in.html", url=url)


@pages.get(_CALLBACK)
async def finish_login(request: PageRequest) -> Response:
    if refusal := request.query("error"):
        raise ToolcellError("invalid_request", f"The provider refused the login: {refusal[:100]}")
    oauth = request.service.connections.oauth
    name = await oauth.finish_login(request.caller, request.query("state"), request.query("code"))
    return request.redirect(f"/settings/connections/{name}", f"{name} is logged in.")


def callback_of(request: PageRequest) -> str:
    return f"{request.origin}{ROOT}{_CALLBACK}"


def _define(request: PageRequest, name: str, *, replace: bool) -> Response:
    fields: dict[str, Any] = {
        "base_url": request.field("base_url"),
        "description": request.field("description"),
        "allow_private": bool(request.field("allow_private")),
        "reads": request.lines("reads"),
        "writes": request.json_field("writes", "Writes") if request.field("writes") else [],
        "headers": request.lines("headers"),
    }
    new = NewConnection.model_validate(fields | typed_auth(request))
    seen_at = TypeAdapter(int).validate_python(request.field("seen_at")) if replace else None
    request.service.connections.define(request.caller, name, new, replace=replace, seen_at=seen_at)
    return request.redirect(f"/settings/connections/{name}", f"{name} is saved.")


def typed_auth(request: PageRequest) -> dict[str, Any]:
    """The `auth` of a definition, from the fields of settings/credential.html."""
    fields: dict[str, Any] = {}
    if (kind := request.field("auth")) in _CREDENTIALS:  # else the stored credential stays
        typed = {part: request.form.get(f"auth-{part}") for part in _CREDENTIALS[kind]}
        given = {k: v.split() if k == "scopes" else v for k, v in typed.items() if v}
        if kind == "basic":  # some APIs take a key as one of the two, and nothing as the other
            if not given:
                raise ToolcellError("invalid_request", "Fill in the user name or the password.")
            given = {"username": "", "password": ""} | given
        fields["auth"] = {"type": kind, **given}
        if kind == "oauth2":
            pairs = (line.partition("=") for line in request.lines("auth-token_params"))
            fields["auth"]["token_params"] = {key: value for key, _, value in pairs}
        if kind == "oauth2" and request.field("remove_secret"):
            fields["auth"].setdefault("client_secret", None)
    return fields


def _as_form(connection: ConnectionView) -> dict[str, str]:
    writes = ",\n ".join(as_editable(each.model_dump()) for each in connection.writes)
    credential = {}
    if oauth := connection.oauth:
        shown = oauth.model_dump(exclude={"has_secret"}) | {"scopes": " ".join(oauth.scopes)}
        shown["token_params"] = "\n".join(map("=".join, oauth.token_params.items()))
        credential = {"auth": "oauth2"} | {f"auth-{k}": v or "" for k, v in shown.items()}
    return credential | {
        "base_url": connection.base_url,
        "description": connection.description,
        "allow_private": "on" if connection.allow_private else "",
        "reads": "\n".join(connection.reads),
        "writes": writes and f"[{writes}]",
        "headers": "\n".join(connection.headers),
    }
