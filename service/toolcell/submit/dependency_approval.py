"""From what a tool imports and declares to exact pins, by way of an admin where need be."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from packaging.utils import canonicalize_name
from sqlalchemy import select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import Policy
from toolcell.runners.jail.runner import JailRunner
from toolcell.store.database import upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import dependencies
from toolcell.submit.inline_metadata import unapproved, wanted_requirements


class DependencyView(View):
    name: str
    state: Literal["pending", "allowed", "denied"]
    wanted_by: str
    tool: str
    updated_at: datetime


class DependencyApprovals:
    def __init__(self, record: RecordWriter, policy: Policy, jail: JailRunner) -> None:
        self._record = record
        self._allowed = policy.dependencies.allowed
        self._jail = jail

    def pin(
        self, caller: Caller, tool: str, sources: dict[str, str], imports: set[str]
    ) -> tuple[str, ...]:
        """Resolve and build the environment that a tool needs. Blocks, perhaps for long."""
        states = {each.name: each.state for each in self._all(caller.workspace)}
        allowed = {*self._allowed, *(name for name, state in states.items() if state == "allowed")}
        wanted = wanted_requirements(sources, imports, self._jail.launcher.provides, allowed)
        if not wanted:
            return ()
        if waiting := unapproved(wanted, allowed):
            if denied := [name for name in waiting if states.get(name) == "denied"]:
                message = f"An admin refused the dependency {', '.join(denied)}. Do without it."
                raise ToolcellError("approval_denied", message, {"dependencies": denied})
            self._ask(caller, tool, waiting)
        pins = self._jail.environments.resolve(wanted)
        self._jail.environments.folder(pins)
        return pins

    def asked_for(self, caller: Caller) -> list[DependencyView]:
        caller.require("administer")
        return list(self._all(caller.workspace))

    def decide(self, caller: Caller, name: str, *, allow: bool) -> None:
        caller.require("administer")
        name, state = canonicalize_name(name), "allowed" if allow else "denied"
        with self._record.transaction() as transaction:
            row = _row(caller, name, state, tool="")
            upsert(transaction.connection, dependencies, row, state=state, updated_at=now_ms())
            detail = {"dependency": name, "state": state}
            transaction.add(Entry("dependency", caller.workspace, caller.actor, detail))

    def _all(self, workspace: str) -> tuple[DependencyView, ...]:
        query = select(dependencies).where(dependencies.c.workspace == workspace)
        with self._record.database.read() as connection:
            rows = connection.execute(query.order_by(dependencies.c.name))
            return tuple(DependencyView.model_validate(row) for row in rows)

    def _ask(self, caller: Caller, tool: str, names: Sequence[str]) -> None:
        with self._record.database.write() as connection:
            for name in names:
                upsert(connection, dependencies, _row(caller, name, "pending", tool))
        raise ToolcellError(
            "approval_required",
            f"An admin must first allow the dependency {', '.join(names)}, and has been asked. "
            "Check the spelling, do without it, or submit again once it is allowed.",
            {"dependencies": list(names)},
        )


def _row(caller: Caller, name: str, state: str, tool: str) -> dict[str, object]:
    asked = {"wanted_by": caller.actor, "tool": tool, "updated_at": now_ms()}
    return {"workspace": caller.workspace, "name": name, "state": state, **asked}
