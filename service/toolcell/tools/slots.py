"""What admins lay down for static slots: a bound value, or a list to choose from."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import Field, model_validator
from sqlalchemy import Connection, delete, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Request, View
from toolcell.schema.tree import kind_of, parameters_of, types_of
from toolcell.store.database import invalidate, upsert
from toolcell.store.tables import slots
from toolcell.tools.version import live_tools


class SlotSetting(Request):
    value: Any = None
    """Fills the slot in every call, and hides it from the model."""
    allow: list[Any] = Field(default_factory=list, max_length=100_000)
    """The exact values among which an agent may choose."""
    ask: bool = False
    """Whether any other value goes to the approver to be endorsed, and is not refused."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        given = self.model_fields_set
        if not given or ("value" in given and (self.ask or "allow" in given)):
            raise ValueError("give either `value`, or else `allow`, `ask` or both")
        return self

    @property
    def stored(self) -> dict[str, Any]:
        if "value" in self.model_fields_set:
            return {"value": self.value}
        return {"allow": self.allow} | ({"ask": True} if self.ask else {})


class SlotView(View):
    tool: str
    parameter: str
    rule: dict[str, Any]


def check_slot_names(connection: Connection, workspace: str, names: Collection[str]) -> None:
    """A misspelt TOOL.PARAMETER would leave the real one unguarded. The tool may come later."""
    named = [slot.split(".") for slot in names]
    known = live_tools(connection, workspace, name={tool for tool, _ in named})
    for tool, parameter in (each for each in named if each[0] in known):
        if parameter not in (parameters := known[tool].contract["input_schema"]["properties"]):
            listed = ", ".join(parameters) or "none"
            message = f"{tool} has no parameter {parameter!r}. Its parameters are: {listed}."
            raise ToolcellError("invalid_request", message)


def check_allow_lists(connection: Connection, workspace: str, lists: dict[str, list[Any]]) -> None:
    """Those of a session. A connection's target has no type, and is guarded with or without one."""
    of_tools = [slot for slot in lists if ":" not in slot]
    check_slot_names(connection, workspace, of_tools)
    for slot in of_tools:
        _check_types(slot, {"allow": lists[slot]}, _types(connection, workspace, slot))


def _types(connection: Connection, workspace: str, slot: str) -> frozenset[str]:
    tool, _, parameter = slot.partition(".")
    row = live_tools(connection, workspace, name=[tool]).get(tool)
    part = parameters_of(row.contract["input_schema"]).get(parameter) if row else None
    return frozenset(types_of(part) if part else ())


def _check_types(slot: str, setting: dict[str, Any], types: frozenset[str]) -> None:
    """Or every call would fail. A list's members may be allowed one by one."""
    if not types or ("allow" in setting and "array" in types):
        return
    numbers = {"integer", "number"}
    taken = types | numbers if types & numbers else types
    for value in setting["allow"] if "allow" in setting else [setting["value"]]:
        if (kind := kind_of(value)) not in taken:
            message = f"{slot} takes {' or '.join(sorted(types))}, but {value!r:.80} is {kind}."
            raise ToolcellError("invalid_request", message)


class Slots:
    def __init__(self, record: RecordWriter) -> None:
        self._record = record

    def set(self, caller: Caller, slot: str, setting: SlotSetting | None) -> None:
        """`slot` is TOOL.PARAMETER. Any setting makes it a static slot; None removes it."""
        caller.require("administer")
        tool, _, parameter = slot.partition(".")
        stored = setting and setting.stored
        where = {"workspace": caller.workspace, "tool": tool, "parameter": parameter}
        with self._record.transaction() as transaction:
            if stored:
                check_slot_names(transaction.connection, caller.workspace, [slot])
                _check_types(slot, stored, _types(transaction.connection, caller.workspace, slot))
                upsert(transaction.connection, slots, where | {"rule": stored}, rule=stored)
            else:
                transaction.connection.execute(delete(slots).filter_by(**where))
            invalidate(transaction.connection)
            detail = {"parameter": parameter, "rule": stored}
            transaction.add(Entry("slot", caller.workspace, caller.actor, detail, tool))

    def takes_only_text(self, caller: Caller, slot: str) -> bool:
        caller.require("administer")
        with self._record.database.read() as connection:
            return _types(connection, caller.workspace, slot) - {"null"} == {"string"}

    def all(self, caller: Caller) -> list[SlotView]:
        caller.require("administer")
        query = select(slots).where(slots.c.workspace == caller.workspace)
        with self._record.database.read() as connection:
            rows = connection.execute(query.order_by(slots.c.tool, slots.c.parameter))
            return [SlotView.model_validate(row) for row in rows]
