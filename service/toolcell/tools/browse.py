"""Finding one's way among all of a workspace's code, private to a session or not. For admins."""

from typing import Any

from sqlalchemy import Select, func, or_, select

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Page, page_of
from toolcell.store.database import Database
from toolcell.store.tables import tools, versions
from toolcell.tools.review import REVIEW_STATES, ReviewState
from toolcell.tools.version import Version, select_versions
from toolcell.tools.views import VersionSummary, summary


def find(
    database: Database, caller: Caller, standing: ReviewState, text: str, after: str, limit: int
) -> Page[VersionSummary]:
    """Versions with this text in their tool's name, their author or their digest. Newest first."""
    query = _standing(caller, standing)
    if text:
        searched = (tools.c.name, versions.c.author, versions.c.digest)
        query = query.where(or_(*(each.icontains(text, autoescape=True) for each in searched)))
    return _newest(database, query, after, limit)


def history(
    database: Database, caller: Caller, version: Version, after: str, limit: int
) -> Page[VersionSummary]:
    """The versions of the same tool, newest first."""
    caller.require("administer")
    query = select_versions().where(versions.c.tool_id == version.tool_id)
    return _newest(database, query, after, limit)


def count(database: Database, caller: Caller, standing: ReviewState) -> int:
    matching = _standing(caller, standing).with_only_columns(versions.c.id).subquery()
    with database.read() as connection:
        return connection.execute(select(func.count()).select_from(matching)).scalar_one()


def as_seen(version: Version, digest: str) -> Version:
    """The version, provided that it is the code which the admin had before them."""
    if version.digest != digest:
        message = f"{version.name} is no longer the code that was on your screen. Read it again."
        raise ToolcellError("invalid_request", message, status=409)
    return version


def _standing(caller: Caller, standing: ReviewState) -> Select[Any]:
    caller.require("administer")
    return select_versions().where(
        versions.c.workspace == caller.workspace, REVIEW_STATES[standing]
    )


def _newest(database: Database, query: Select[Any], after: str, limit: int) -> Page[VersionSummary]:
    if after:
        query = query.where(versions.c.id < after)
    # Ids first: sorting whole rows would read the contract of every version that matches.
    ids = query.with_only_columns(versions.c.id).order_by(versions.c.id.desc()).limit(limit + 1)
    with database.read() as connection:
        page = select_versions().where(versions.c.id.in_(connection.scalars(ids).all()))
        rows = connection.execute(page.order_by(versions.c.id.desc()))
        return page_of([summary(row) for row in rows], limit)
