"""When scheduled tools are due. A run is claimed by compare-and-set, so one replica makes it."""

from dataclasses import dataclass
from typing import Any, Final

from sqlalchemy import Connection, Row, delete, exists, or_, select, update

from toolcell import jsontext
from toolcell.packages.folder import Folder
from toolcell.store.database import Database, upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import approvals, packages, schedules, tokens, tools, versions

_KEY_PREFIX: Final = "schedule:"
_INTERVAL_MS: Final = schedules.c.every_seconds.cast(schedules.c.due_at.type) * 1000


@dataclass(frozen=True, slots=True)
class Run:
    workspace: str
    tool: str
    arguments: dict[str, Any]
    fluid: bool  # they came with jailed code, so they are not its owner's own words
    token_id: str  # a live one of the package's owner
    as_agent: bool
    key: str
    next_at: int
    held_until: int


def replace_schedules(connection: Connection, workspace: str, folder: Folder) -> None:
    """A new or changed schedule is due at once, and any other keeps its time."""
    wanted = {
        t.package_options.name: dict(t.options.schedule) for t in folder.tools if t.options.schedule
    }
    own = {"workspace": workspace, "package": folder.manifest.name}
    for row in connection.execute(select(schedules).filter_by(**own)).all():
        if wanted.get(row.tool) != {"every_seconds": row.every_seconds, "arguments": row.arguments}:
            connection.execute(delete(schedules).filter_by(tool=row.tool, **own))
    for tool, schedule in wanted.items():
        upsert(connection, schedules, own | schedule | {"tool": tool, "due_at": now_ms()})


def claim_due(database: Database, longest_run_ms: int, limit: int) -> list[Run]:
    """A claim holds until `finish`, so runs never overlap; if its process dies, it lapses."""
    with database.read() as connection:
        due = [_run(connection, row, longest_run_ms) for row in _due(connection, limit)]
    claimed = []
    for run, due_at in due:
        with database.write() as connection:
            if _change(connection, run, due_at, due_at=run.held_until):
                claimed.append(run)
    return claimed


def finish(database: Database, run: Run, call_id: str | None) -> None:
    noted = {"last_call_id": call_id} if call_id else {}
    with database.write() as connection:
        _change(connection, run, run.held_until, due_at=run.next_at, **noted)


def _change(connection: Connection, run: Run, seen_due_at: int, **changes: Any) -> bool:
    change = update(schedules).filter_by(workspace=run.workspace, tool=run.tool, due_at=seen_due_at)
    return connection.execute(change.values(changes)).rowcount == 1


def _due(connection: Connection, limit: int) -> list[Row[Any]]:
    now = now_ms()
    actor = tokens.c.role + ":" + tokens.c.name
    owners_token = select(tokens.c.id).where(
        tokens.c.workspace == packages.c.workspace,
        or_(actor == packages.c.owner, "agent:" + actor == packages.c.owner),
        tokens.c.opened_by.is_(None),
        tokens.c.revoked_at.is_(None),
        or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > now),
    )
    token_id = owners_token.limit(1).correlate(packages).scalar_subquery()
    # An approval could expire before the next run, so one that came since the last starts it now.
    newly_approved = exists().where(
        approvals.c.state == "approved",
        approvals.c.workspace == schedules.c.workspace,
        approvals.c.tool == schedules.c.tool,
        approvals.c.actor == packages.c.owner,
        approvals.c.key.startswith(_KEY_PREFIX),
        approvals.c.decided_at > schedules.c.due_at - _INTERVAL_MS,
    )
    columns = (schedules, packages.c.owner, versions.c.authored_by, token_id.label("token_id"))
    query = select(*columns).where(
        tools.c.workspace == schedules.c.workspace,
        tools.c.session == "",
        tools.c.name == schedules.c.tool,
        ~tools.c.retired,
        versions.c.id == tools.c.version_id,
        packages.c.workspace == schedules.c.workspace,
        packages.c.name == schedules.c.package,
        packages.c.enabled,
        or_(schedules.c.due_at <= now, newly_approved),
        token_id.is_not(None),
    )
    return list(connection.execute(query.order_by(schedules.c.due_at).limit(limit)))


def _run(connection: Connection, row: Row[Any], longest_run_ms: int) -> tuple[Run, int]:
    now = now_ms()
    series = f"{_KEY_PREFIX}{jsontext.digest(jsontext.canonical([row.tool, row.arguments]))[-16:]}:"
    # While an approval is open, each run repeats its key, so approvers are asked only once.
    open_key = select(approvals.c.key).where(
        approvals.c.state.in_(("pending", "approved")),
        approvals.c.workspace == row.workspace,
        approvals.c.actor == row.owner,
        approvals.c.key.startswith(series),
        approvals.c.expires_at > now,
    )
    next_at = now + row.every_seconds * 1000
    run = Run(
        workspace=row.workspace,
        tool=row.tool,
        arguments=row.arguments,
        fluid=row.authored_by != "human",
        token_id=row.token_id,
        as_agent=row.owner.startswith("agent:"),
        key=connection.scalar(open_key.limit(1)) or f"{series}{now}",
        next_at=next_at,
        held_until=max(next_at, now + longest_run_ms),
    )
    return run, row.due_at
