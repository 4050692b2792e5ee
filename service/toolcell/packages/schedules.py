"""When scheduled tools are due. A run is claimed by compare-and-set, so one replica makes it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from sqlalchemy import Connection, delete, select, update

from toolcell import jsontext
from toolcell.auth.tokens import live_token_of
from toolcell.caller import is_agent
from toolcell.gate.approvals import open_approvals
from toolcell.packages.folder import PackageSource
from toolcell.store.database import Database, upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import packages, schedules
from toolcell.tools.version import live_tools

_KEY_PREFIX: Final = "schedule:"
RUNS_AT_ONCE: Final = 16  # of one owner, on one replica


@dataclass(frozen=True, slots=True)
class ScheduledCall:
    workspace: str
    owner: str
    tool: str
    arguments: dict[str, Any]
    fluid: bool  # they came with jailed code, so they are not its owner's own words
    token_id: str  # a live one of the package's owner
    as_agent: bool
    key: str
    next_at: int
    held_until: int


def replace_schedules(connection: Connection, workspace: str, folder: PackageSource) -> None:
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


def claim_due(
    database: Database, spare_ms: int, running: list[ScheduledCall]
) -> list[ScheduledCall]:
    """A claim holds until `finish`, so runs never overlap; if its process dies, it lapses."""
    with database.read() as connection:
        due = list(_due(connection, spare_ms, running))
    claimed = []
    for run, due_at in due:
        with database.write() as connection:
            if _change(connection, run, due_at, due_at=run.held_until):
                claimed.append(run)
    return claimed


def finish(database: Database, run: ScheduledCall, call_id: str | None) -> None:
    noted = {"last_call_id": call_id} if call_id else {}
    with database.write() as connection:
        _change(connection, run, run.held_until, due_at=run.next_at, **noted)


def _change(connection: Connection, run: ScheduledCall, seen_due_at: int, **changes: Any) -> bool:
    change = update(schedules).filter_by(workspace=run.workspace, tool=run.tool, due_at=seen_due_at)
    return connection.execute(change.values(changes)).rowcount == 1


def _due(
    connection: Connection, spare_ms: int, running: list[ScheduledCall]
) -> Iterator[tuple[ScheduledCall, int]]:
    """Each run that may start, oldest first, with the time at which it was due."""
    now, waiting = now_ms(), defaultdict(list)
    for each in open_approvals(connection, _KEY_PREFIX):
        waiting[each.workspace, each.actor, each.tool].append(each)
    started = Counter((run.workspace, run.owner) for run in running)
    columns = schedules.c["workspace", "tool", "every_seconds", "due_at"]
    query = select(*columns, packages.c.owner).where(
        packages.c.workspace == schedules.c.workspace,
        packages.c.name == schedules.c.package,
        packages.c.enabled,
        (schedules.c.due_at <= now) | schedules.c.tool.in_({tool for *_, tool in waiting}),
    )
    for row in connection.execute(query.order_by(schedules.c.due_at)).all():
        if started[row.workspace, row.owner] >= RUNS_AT_ONCE:
            continue
        own, interval = waiting[row.workspace, row.owner, row.tool], row.every_seconds * 1000
        # An approval could expire before the next run, so one that came since the last starts it.
        approved_at = max((each.decided_at for each in own if each.state == "approved"), default=0)
        if row.due_at > now and approved_at <= row.due_at - interval:
            continue
        token_id = live_token_of(connection, row.workspace, row.owner)
        version = live_tools(connection, row.workspace, name=[row.tool]).get(row.tool)
        given = select(schedules.c.arguments).filter_by(workspace=row.workspace, tool=row.tool)
        if token_id is None or version is None or (arguments := connection.scalar(given)) is None:
            continue
        started[row.workspace, row.owner] += 1
        digest = jsontext.digest(jsontext.canonical([row.tool, arguments]))
        series = f"{_KEY_PREFIX}{digest[-16:]}:"
        # While an approval is open, each run repeats its key, so approvers are asked only once.
        open_keys = (each.key for each in own if each.key.startswith(series))
        run = ScheduledCall(
            workspace=row.workspace,
            owner=row.owner,
            tool=row.tool,
            arguments=arguments,
            fluid=version.authored_by != "human",
            token_id=token_id,
            as_agent=is_agent(row.owner),
            key=next(open_keys, f"{series}{now}"),
            next_at=now + interval,
            held_until=now + max(interval, version.contract["timeout_ms"] + spare_ms),
        )
        yield run, row.due_at
