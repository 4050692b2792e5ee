"""Which write routes a rule may name, and which of them a request counts as."""

from sqlalchemy import Connection, select

from toolcell.connections.definition import Write
from toolcell.connections.request import CheckedRequest
from toolcell.connections.routes import parse_route
from toolcell.errors import ToolcellError
from toolcell.store.tables import connections


def base_url_for_rule(sql: Connection, workspace: str, name: str, route: str) -> str:
    """Raises unless the connection has this route, as a write that is not destructive."""
    query = select(connections.c.definition).filter_by(workspace=workspace, name=name)
    if (definition := sql.scalar(query)) is None:
        raise ToolcellError("not_found", f"There is no connection {name!r}.")
    writes = definition["writes"]
    if not (named := [Write.model_validate(each) for each in writes if each["route"] == route]):
        listed = ", ".join(each["route"] for each in writes[:20]) or "none"
        message = f"{name} has no write route {route!r}. Its writes are: {listed}."
        raise ToolcellError("invalid_request", message)
    if any(map(_destroys, named)):
        message = f"{route} is destructive, and a rule covers only a `write`."
        raise ToolcellError("invalid_request", message)
    return str(definition["base_url"])


def route_for_rule(request: CheckedRequest) -> str | None:
    """The narrowest route that it matches, so that a rule for `POST /**` covers no `POST /pay`."""
    if any(_destroys(write) for write, _ in request.writes):
        return None
    routes = {write.route for write, _ in request.writes}
    narrowest = (r for r in routes if all(_is_within(r, other) for other in routes - {r}))
    return next(narrowest, None)


def _is_within(one: str, other: str) -> bool:
    ours, theirs = parse_route(one), parse_route(other)
    return ours.names(theirs) and not theirs.names(ours) and not theirs.conditions


def _destroys(write: Write) -> bool:
    return write.destructive or parse_route(write.route).method == "DELETE"
