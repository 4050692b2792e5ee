"""What admins and agents are shown of a connection. None of it is secret."""

from collections.abc import Iterator

import sqlalchemy
from sqlalchemy import select

from toolcell.connections.credentials import Stored
from toolcell.connections.definition import ConnectionView, GrantView, OAuth2, Offer, OfferedRoute
from toolcell.store.tables import grants


def offered_routes(stored: Stored) -> Iterator[OfferedRoute]:
    definition = stored.definition
    reads = [(route, None) for route in definition.reads]
    for route, write in (*reads, *((each.route, each) for each in definition.writes)):
        yield OfferedRoute(
            connection=stored.name,
            base_url=definition.base_url,
            route=route,
            mode=write.mode if write else "read_only",
            targets=write.targets if write else [],
            summary=definition.summaries.get(route, definition.description),
        )


def offer(stored: Stored) -> Offer:
    definition = stored.definition
    shown = definition.model_dump(include={"base_url", "description", "reads"})
    return Offer(name=stored.name, writes=[write.route for write in definition.writes], **shown)


def view(sql: sqlalchemy.Connection, stored: Stored) -> ConnectionView:
    query = select(grants).filter_by(workspace=stored.workspace, connection=stored.name)
    rows = sql.execute(query.order_by(grants.c.grantee))
    credential, oauth = stored.credential, None
    if isinstance(auth := credential.auth, OAuth2):
        oauth = auth.model_dump(exclude={"client_secret"}) | {
            "has_secret": bool(auth.client_secret)
        }
    return ConnectionView.model_validate(
        dict(stored.definition)
        | {
            "name": stored.name,
            "auth": credential.auth.type,
            "oauth": oauth,
            "can_log_in": credential.can_log_in,
            "needs_login": credential.can_log_in and credential.token is None,
            "updated_at": stored.updated_at,
            "grants": [GrantView.model_validate(row) for row in rows],
        }
    )
