"""Rules: an admin's approval, given in advance, of one kind of write."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator
from sqlalchemy import ColumnElement, Connection, Row, Select, delete, func, insert, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Name, Request, Success
from toolcell.store.database import upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import rule_uses, rules
from toolcell.tools.catalog import version_by_id
from toolcell.tools.version import Version, live_tools

_HOUR_MS: Final = 3_600_000
_CALLER: Final = r"^(agent|host|human|admin|sessions_of):[\w.:@~-]{1,100}$"

# From a workspace, a connection and one of its write routes to its base URL. It raises if no rule
# may name that route.
FindRoute = Callable[[Connection, str, str, str], str]


class WriteKind(NamedTuple):
    """A kind of write, as a rule names it."""

    name: str
    pin: str  # a rule holds only while this is what it was when the admin set the rule

    @classmethod
    def of_tool(cls, version: Version) -> "WriteKind | None":
        """None for an agent's tool, which can be rewritten, and whose writes are its steps."""
        return None if version.runner == "jail" else cls(f"tool {version.name}", version.digest)

    @classmethod
    def of_route(cls, connection: str, route: str, base_url: str) -> "WriteKind":
        return cls(f"connection {connection} {route}", base_url)


class NewRule(Request):
    tool: Name | None = None
    """A trusted or mounted tool. The rule holds for its present version."""
    connection: Name | None = None
    route: Annotated[str, StringConstraints(pattern=r"^[^\x00]{1,500}$")] | None = None
    """One of that connection's `writes`, spelt as it is there."""
    per_hour: int = Field(gt=0, le=100_000)
    """The most writes that it approves in any 60 minutes. Further ones wait for a person."""
    callers: list[Annotated[str, StringConstraints(pattern=_CALLER)]] | None = Field(
        default=None, min_length=1, max_length=100
    )
    """Such as `agent:triage`, or `sessions_of:app` for a host's sessions. Or else everyone."""
    expires_in_seconds: int | None = Field(default=None, gt=0, le=10 * 365 * 86_400)

    @model_validator(mode="after")
    def _names_one_effect(self) -> Self:
        named = (bool(self.tool), bool(self.connection), bool(self.route))
        if named not in ((True, False, False), (False, True, True)):
            raise ValueError("give either `tool`, or `connection` and `route`")
        return self


class RuleView(Success):
    name: str
    tool: str | None
    connection: str | None
    route: str | None
    per_hour: int
    callers: list[str] | None
    expires_at: datetime | None
    set_by: str
    set_at: datetime
    state: Literal["active", "expired", "paused"]
    paused_because: str | None
    used: int
    """The writes that it has approved in the last 60 minutes."""


class Rules:
    def __init__(self, record: RecordWriter, find_route: FindRoute) -> None:
        self._record, self._find_route = record, find_route

    def set(self, caller: Caller, name: str, new: NewRule) -> RuleView:
        """Setting it again renews it for what its tool is now. What it has used still counts."""
        caller.require("administer")
        definition = new.model_dump(exclude={"expires_in_seconds"})
        expires_at = new.expires_in_seconds and now_ms() + new.expires_in_seconds * 1000
        with self._record.transaction() as transaction:
            effect = self._effect(transaction.connection, caller.workspace, new)
            terms = {"definition": definition, "pin": effect.pin, "expires_at": expires_at}
            columns = terms | {"effect": effect.name, "set_by": caller.actor, "set_at": now_ms()}
            key = {"workspace": caller.workspace, "name": name}
            upsert(transaction.connection, rules, key | columns, **columns)
            detail = {"rule": name, **terms}
            transaction.add(Entry("rule", caller.workspace, caller.actor, detail, new.tool))
        return self.show(caller, name)

    def show(self, caller: Caller, name: str) -> RuleView:
        if not (found := self.all(caller, name=name)):
            raise _no_such_rule(name)
        return found[0]

    def all(self, caller: Caller, **where: str) -> list[RuleView]:
        caller.require("administer")
        query = select(rules).filter_by(workspace=caller.workspace, **where).order_by(rules.c.name)
        with self._record.database.read() as connection:
            return [self._view(connection, row) for row in connection.execute(query).all()]

    def delete(self, caller: Caller, name: str) -> None:
        caller.require("administer")
        workspace = caller.workspace
        with self._record.transaction() as transaction:
            connection = transaction.connection
            gone = connection.execute(delete(rules).filter_by(workspace=workspace, name=name))
            if not gone.rowcount:
                raise _no_such_rule(name)
            connection.execute(delete(rule_uses).filter_by(workspace=workspace, rule=name))
            detail = {"rule": name, "definition": None}
            transaction.add(Entry("rule", workspace, caller.actor, detail))

    def _effect(self, connection: Connection, workspace: str, rule: NewRule) -> WriteKind:
        if rule.connection and rule.route:
            base_url = self._find_route(connection, workspace, rule.connection, rule.route)
            return WriteKind.of_route(rule.connection, rule.route, base_url)
        assert rule.tool is not None
        if (row := live_tools(connection, workspace, name=[rule.tool]).get(rule.tool)) is None:
            raise ToolcellError("not_found", f"There is no tool {rule.tool!r}.")
        version = version_by_id(connection, workspace, row.id)
        if (effect := WriteKind.of_tool(version)) is None:
            message = (
                f"{rule.tool} runs in the jail, and a rule cannot name a jailed tool. Name what it "
                "writes through: a trusted or mounted tool, or a connection's route."
            )
            raise ToolcellError("invalid_request", message)
        contract = version.contract
        if "write" not in {contract.guards_for(each).mode for each in (None, *contract.actions)}:
            message = f"{rule.tool} is {contract.strictest_mode}, and a rule covers only a `write`."
            raise ToolcellError("invalid_request", message)
        return effect

    def _view(self, connection: Connection, row: Row[Any]) -> RuleView:
        paused_because = None
        try:
            if self._effect(connection, row.workspace, NewRule(**row.definition)).pin != row.pin:
                what = "tool's code" if row.definition["tool"] else "connection's base URL"
                paused_because = f"The {what} has changed. Set the rule again to cover it."
        except ToolcellError as error:
            paused_because = error.message
        return RuleView(
            **row.definition,
            **{name: getattr(row, name) for name in ("name", "expires_at", "set_by", "set_at")},
            state="expired" if _has_expired(row) else "paused" if paused_because else "active",
            paused_because=paused_because,
            used=_used(connection, row),
        )


def any_covers(connection: Connection, caller: Caller, effect: WriteKind) -> bool:
    """A look without a lock, so that a write which no rule covers costs no transaction."""
    return _with_room(connection, caller, _naming(caller, effect)) is not None


def use(connection: Connection, caller: Caller, effect: WriteKind) -> str | None:
    """The name of a rule that approves one such write. Its row's lock makes replicas take turns."""
    if (row := _with_room(connection, caller, _naming(caller, effect).with_for_update())) is None:
        return None
    own = {"workspace": row.workspace, "rule": row.name}
    connection.execute(delete(rule_uses).filter_by(**own).where(~_is_recent()))
    connection.execute(insert(rule_uses), own | {"id": new_id("use"), "at": now_ms()})
    return str(row.name)


def _naming(caller: Caller, effect: WriteKind) -> Select[Any]:
    query = select(rules).filter_by(workspace=caller.workspace, effect=effect.name, pin=effect.pin)
    return query.order_by(rules.c.name)


def _with_room(connection: Connection, caller: Caller, query: Select[Any]) -> Row[Any] | None:
    known_as = caller.actor
    if caller.session:
        known_as = f"sessions_of:{caller.actor.partition('@host:')[2]}"
    for row in connection.execute(query).all():
        is_for_caller = known_as in (row.definition["callers"] or [known_as])
        holds = is_for_caller and not _has_expired(row)
        if holds and _used(connection, row) < row.definition["per_hour"]:
            return row
    return None


def _used(connection: Connection, row: Row[Any]) -> int:
    query = select(func.count()).select_from(rule_uses).where(_is_recent())
    return connection.scalar(query.filter_by(workspace=row.workspace, rule=row.name)) or 0


def _is_recent() -> ColumnElement[bool]:
    return rule_uses.c.at > now_ms() - _HOUR_MS


def _has_expired(row: Row[Any]) -> bool:
    return row.expires_at is not None and bool(row.expires_at <= now_ms())


def _no_such_rule(name: str) -> ToolcellError:
    return ToolcellError("not_found", f"There is no rule {name!r}.")
