"""Reading the record."""

import time
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import cache
from typing import Any, Final

from pydantic import Field
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Text,
    and_,
    bindparam,
    case,
    cast,
    func,
    or_,
    select,
    text,
    true,
)

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Page, View, page_of
from toolcell.store.database import Database
from toolcell.store.tables import entries

NOT_ERRORS: Final = ("ok", "dry_run", "approval_required")
_SEARCH_SECONDS: Final = 0.15
_STRIDE: Final = 2000  # entries between looks at the clock
_WITH_ADVICE: Final = ("approval_required", "jail_violation")  # their messages are all alike
_PAYLOAD = ("report", "arguments", "result")
_GIVEN = ("id", "tool", "actor", "arguments", "result")
_NOTED = ("detail", "report")  # JSON whose keys are the service's own
_FACTS = [column for column in entries.c if column.name not in _PAYLOAD]


class EntrySummary(View):
    id: str
    kind: str
    at: datetime
    actor: str
    tool: str | None
    version_id: str | None
    outcome: str
    """`ok`, `dry_run`, or the code of the error."""
    duration_ms: float
    labels: list[str]
    """As they were at the time."""
    detail: dict[str, Any]


class EntryView(EntrySummary):
    ok: bool = True
    arguments: Any = None
    result: Any = None
    error: dict[str, Any] | None = None
    trace: str = ""
    logs: str = ""
    logs_cut: bool = False
    payload_dropped: bool = Field(
        default=False, description="Retention has dropped all of the above."
    )


class Entries:
    def __init__(
        self, database: Database, version_column: Callable[[Any, str], ColumnElement[Any]]
    ) -> None:
        self._database = database
        self._author = version_column(entries.c.version_id, "author")

    def page(
        self,
        caller: Caller,
        kind: str | None = "call",
        *,
        tool: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        containing: str | None = None,
        partial_names: bool = False,
        after: str = "",
        limit: int = 100,
    ) -> Page[EntrySummary]:
        """Newest first. The outcome `failed` matches every error.

        No index covers `actor` or `containing`, so a search by them stops when its time is up.
        Its page may then be short, or empty, and still have a `next`.
        """
        caller.require("administer")
        query = select(*_FACTS).where(entries.c.workspace == caller.workspace)
        is_rare = bool(outcome) and outcome != "ok"
        tests = []
        for column, name in ((entries.c.tool, tool), (entries.c.actor, actor)):
            if name and partial_names:
                tests.append(column.icontains(name, autoescape=True))
        if partial_names:
            tool = actor = None
        if tool:
            query = query.where(_equals(entries.c.tool, tool, indexed=not is_rare))
        if kind:
            query = query.where(_equals(entries.c.kind, kind, indexed=not (is_rare or tool)))
        if is_rare:  # spelt out, so that the partial indexes apply
            query = query.where(text("outcome <> 'ok'"))
        if outcome == "failed":
            query = query.where(entries.c.outcome.not_in(NOT_ERRORS))
        elif outcome:
            query = query.where(entries.c.outcome == outcome)
        query = query.order_by(entries.c.id.desc())
        with self._database.read() as connection:
            tests += [entries.c.actor == actor] if actor else []
            tests += [_contains(connection, containing, *_GIVEN, *_NOTED)] if containing else []
            if tests:
                return _search(connection, query, and_(*tests), containing, after, limit)
            return page_of(_summaries(connection, _before(query, after).limit(limit + 1)), limit)

    def summaries(self, caller: Caller, ids: Collection[str]) -> list[EntrySummary]:
        caller.require("administer")
        query = select(*_FACTS).filter_by(workspace=caller.workspace).where(entries.c.id.in_(ids))
        with self._database.read() as connection:
            return _summaries(connection, query)

    def show_to_admin(self, caller: Caller, entry_id: str) -> EntryView:
        caller.require("administer")
        return self.show(caller, entry_id)

    def show(self, caller: Caller, entry_id: str) -> EntryView:
        """All of an entry for an admin; the trace and logs of a call or submit for its author."""
        query = select(entries, self._author).filter_by(id=entry_id, workspace=caller.workspace)
        with self._database.read() as connection:
            row = connection.execute(query).first()
        if row is None or not (caller.role == "admin" or _is_for_author(caller, row)):
            raise ToolcellError("not_found", f"There is no {entry_id!r} that this token may read.")
        kept = {name: getattr(row, name) for name in _PAYLOAD if getattr(row, name) is not None}
        shown = kept if caller.role == "admin" else {"report": kept.get("report", b"{}")}
        payload = {name: jsontext.loads_stored(value) for name, value in shown.items()}
        dropped = bool(row.payload_digest) and not kept
        return EntryView(
            **_facts(row), **payload.pop("report", {}), **payload, payload_dropped=dropped
        )


def entry_rows(connection: Connection, ids: Collection[str], *columns: str) -> list[Row[Any]]:
    """The id, the workspace and some more columns of these entries, whoever may read them."""
    return list(connection.execute(_by_ids(*columns), {"ids": list(ids)}))


@cache
def _by_ids(*columns: str) -> Select[Any]:
    wanted = entries.c.id.in_(bindparam("ids", expanding=True))
    return select(*entries.c[("id", "workspace", *columns)]).where(wanted)


def chain_lengths(connection: Connection) -> list[Any]:
    """Hops from chain to chain along the index, since grouping would read all of it."""
    chains = select(func.min(entries.c.chain).label("chain")).cte(recursive=True)
    following = select(func.min(entries.c.chain)).where(entries.c.chain > chains.c.chain)
    is_chain = chains.c.chain.is_not(None)
    chains = chains.union_all(select(following.scalar_subquery()).where(is_chain))
    length = select(func.max(entries.c.position)).where(entries.c.chain == chains.c.chain)
    query = select(chains.c.chain, length.scalar_subquery()).where(chains.c.chain.is_not(None))
    return list(connection.execute(query))


def actor_of(entry_id: ColumnElement[str]) -> ColumnElement[str]:
    return select(entries.c.actor).where(entries.c.id == entry_id).scalar_subquery()


def select_calls(version_id: str) -> Select[str, str]:
    """The id and actor of each call of a version."""
    is_call = entries.c.id.between("call", "calm")  # a range of the index, unlike `kind`
    return select(entries.c.id, entries.c.actor).filter_by(version_id=version_id).where(is_call)


def has_rehearsal(connection: Connection, workspace: str, version_id: str) -> bool:
    """Goes by the index of kinds, since rehearsals are few and a version's calls may be many."""
    rehearsed = select(entries.c.version_id).filter_by(workspace=workspace, kind="rehearsal")
    return version_id in connection.scalars(rehearsed).all()


def _equals(column: ColumnElement[str], value: str, *, indexed: bool) -> ColumnElement[bool]:
    """Hides a column's index where another is narrower, which SQLite cannot tell by itself."""
    return (column if indexed else column.concat("")) == value


def _search(
    connection: Connection,
    query: Select[Any],
    test: ColumnElement[bool],
    wanted: str | None,
    after: str,
    limit: int,
) -> Page[EntrySummary]:
    deadline, found = time.monotonic() + _SEARCH_SECONDS, list[EntrySummary]()
    sure = _contains(connection, wanted, *_GIVEN) if wanted else true()
    more = (sure.label("sure"), case((sure, None), else_=entries.c.report).label("report"))
    while True:
        rest = _before(query, after)
        last = connection.scalar(rest.with_only_columns(entries.c.id).offset(_STRIDE).limit(1))
        stride = rest.where(entries.c.id >= last) if last else rest
        rows = connection.execute(stride.where(test).add_columns(*more).limit(limit + 1)).all()
        found += [
            EntrySummary(**_facts(row)) for row in rows if row.sure or _notes(row, wanted or "")
        ]
        last = rows[-1].id if len(rows) > limit else last
        if len(found) > limit or last is None:
            return page_of(found[: limit + 1], limit)
        if time.monotonic() > deadline:
            return Page(items=found, next=last)
        after = last


def _notes(row: Row[Any], wanted: str) -> bool:
    """Whether the text is in what was noted of an entry, and not only in a key or in advice."""
    report = jsontext.loads_stored(row.report or b"{}")
    if row.outcome in _WITH_ADVICE:
        report.get("error", {}).pop("message", None)
    detail = jsontext.loads_stored(row.detail)
    texts = _texts([detail, report, list(detail.get("outputs", ()))])
    return any(wanted.lower() in each.lower() for each in texts)


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), dict | list):
            waiting += each.values() if isinstance(each, dict) else each
        elif each is not None:
            yield str(each)


def _contains(connection: Connection, wanted: str, *names: str) -> ColumnElement[bool]:
    is_sqlite = connection.dialect.name == "sqlite"

    def as_text(column: ColumnElement[Any]) -> ColumnElement[str]:
        return cast(column, Text) if is_sqlite else func.convert_from(column, "UTF8", type_=Text)

    searched = [as_text(entries.c[each]) if each in _PAYLOAD else entries.c[each] for each in names]
    as_stored = jsontext.dumps(wanted).decode()[1:-1]
    # SQLite's LIKE ignores case by itself; `icontains` would copy every payload to lower it.
    like = ColumnElement.contains if is_sqlite else ColumnElement.icontains
    return or_(*(like(column, as_stored, autoescape=True) for column in searched))


def _before(query: Select[Any], after: str) -> Select[Any]:
    return query.where(entries.c.id < after) if after else query


def _summaries(connection: Connection, query: Select[Any]) -> list[EntrySummary]:
    return [EntrySummary(**_facts(row)) for row in connection.execute(query)]


def _is_for_author(caller: Caller, row: Row[Any]) -> bool:
    if row.kind not in ("call", "submit") or caller.actor != (row.author or row.actor):
        return False
    # Logs can hold a caller's data, so an agent sees those of its own calls only.
    return row.actor == caller.actor or "submit trusted tools" in caller.rights


def _facts(row: Row[Any]) -> dict[str, Any]:
    same = ("id", "kind", "at", "actor", "tool", "version_id", "outcome")
    return {name: getattr(row, name) for name in same} | {
        "duration_ms": row.duration_us / 1000,
        "labels": row.labels.split(",") if row.labels else [],
        "detail": jsontext.loads_stored(row.detail),
    }
