"""Which packages an admin allows: asked when a tool is submitted, and again when it is called."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from pydantic import Field
from sqlalchemy import Connection, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import Policy
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.metadata import Installed
from toolcell.runners.environments.requirements import package_of
from toolcell.runners.environments.target import Platform
from toolcell.runners.jail.runner import JailRunner
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import dependencies
from toolcell.submit.draft import Draft
from toolcell.submit.inline_metadata import declared_requirements
from toolcell.submit.pinning import GUEST_PACKAGES, Permitted, Pinner, packages_used, refuse_denied
from toolcell.tools.catalog import current_builds
from toolcell.tools.version import Build, Version


class DependencyView(View):
    name: str
    state: Literal["pending", "allowed", "denied"]
    wanted_by: str
    tool: str
    updated_at: datetime
    stopped_tools: list[str] = Field(default_factory=list)
    """The tools that cannot run because it is denied."""


class DependencyApprovals:
    def __init__(
        self, record: RecordWriter, policy: Policy, jail: JailRunner, workers: Environments | None
    ) -> None:
        """`workers` builds for trusted tools, unless they run in the service's own process."""
        self._record, self._database = record, record.database
        self._listed = frozenset(map(canonicalize_name, policy.dependencies.allowed))
        self._in_cells = Installed(jail.platform, jail.launcher.provides)
        self._in_service = Installed(Platform.of_service(), _service_has)
        self._for_cells = Pinner(jail.environments, self._in_cells)
        self._for_workers = Pinner(workers, self._in_service) if workers else None
        jail.allowed_packages = self.allowed

    async def allowed(self, workspace: str) -> frozenset[str]:
        return (await self._permitted(workspace)).allowed

    async def pin(self, draft: Draft, imports: Collection[str]) -> tuple[str, ...]:
        """Resolve and build the environment that a tool needs, which may take long."""
        caller, trusted = draft.caller, draft.trusted
        installed = self._in_service if trusted else self._in_cells
        pinner = self._for_workers if trusted else self._for_cells
        permitted = await self._permitted(caller.workspace)

        def still_to_resolve() -> list[Requirement] | None:
            declared = declared_requirements(draft.sources, installed.platform.python_version)
            refuse_denied({requirement.name for requirement in declared}, permitted)
            if pinner is None:
                _require_installed(declared, installed)
                return None
            missing = pinner.missing(imports)
            refuse_denied(missing, permitted)
            if not declared:
                return None if pinner.needs_nothing(imports, permitted) else []
            # A person's tool may name a private package that was installed beside the service.
            met = trusted and all(map(installed.meets, declared))
            return None if met and permitted.allowed.isdisjoint(missing) else declared

        def resolve(pinner: Pinner, declared: list[Requirement]) -> tuple[str, ...]:
            names = {requirement.name for requirement in declared}
            if not trusted and (waiting := pinner.unapproved(names, permitted)):
                self._ask(caller, draft.submission.name, waiting)
            return pinner.pin(declared, imports, permitted)

        pins: tuple[str, ...] = ()
        declared = await asyncio.to_thread(still_to_resolve)
        if pinner and declared is not None:
            work = partial(resolve, pinner, declared)
            pins = await pinner.environments.in_turn(caller.full_name, work)
        if permitted.denied:
            used = await asyncio.to_thread(packages_used, pins, imports, installed, permitted)
            refuse_denied(used, permitted)
        return pins

    async def pin_with(
        self,
        caller: Caller,
        pin: Callable[[set[str]], Awaitable[tuple[str, ...]]],
        imports: set[str],
        wanted: set[str],
    ) -> tuple[tuple[str, ...], set[str]]:
        """The pins, and those `wanted` modules that they cover. The code may do without them."""
        if wanted:
            allowed = await self.allowed(caller.workspace)
            more = {module for module in wanted if package_of(module) in allowed}
            with suppress(ToolcellError):
                return await pin(imports | more), more
        return await pin(imports), set()

    async def check(self, version: Version) -> tuple[str, ...]:
        """Refuse a version that uses a denied package, or return `hidden_modules`. All cached."""
        permitted = await self._permitted(version.workspace)
        if not permitted.denied:
            return ()
        build, trusted = version.build, version.trusted
        denied = await self._database.cached(
            ("denied packages", build.requirements, build.imports, trusted, permitted),
            lambda _: self._denied_in(build, trusted, permitted),
        )
        refuse_denied(denied, permitted)
        return await self.hidden_modules(version.workspace, trusted)

    async def hidden_modules(self, workspace: str, trusted: bool) -> tuple[str, ...]:
        """Those of denied packages that every cell or worker has, where a library might look."""
        if not (denied := (await self._permitted(workspace)).denied - GUEST_PACKAGES):
            return ()
        installed = self._in_service if trusted else self._in_cells
        return await self._database.cached(
            ("hidden modules", denied, trusted), lambda _: installed.modules_only_of(denied)
        )

    def asked_for(self, caller: Caller) -> list[DependencyView]:
        caller.require("administer")
        with self._database.read() as connection:
            views = _views(connection, caller.workspace)
            permitted = self._read_permitted(connection, caller.workspace)
            builds = current_builds(connection, caller.workspace) if permitted.denied else []
        stopped = [(name, self._denied_in(b, trusted, permitted)) for name, b, trusted in builds]
        for view in views:
            view.stopped_tools.extend(sorted({name for name, used in stopped if view.name in used}))
        return views

    def pending(self, caller: Caller) -> list[DependencyView]:
        caller.require("administer")
        with self._database.read() as connection:
            return [v for v in _views(connection, caller.workspace) if v.state == "pending"]

    def decide(self, caller: Caller, name: str, *, allow: bool) -> list[str]:
        """Returns the tools that this stops."""
        caller.require("administer")
        try:
            name = canonicalize_name(name.strip()[:200], validate=True)
        except InvalidName as error:
            raise ToolcellError("invalid_request", "Give only the package's name.") from error
        state = "allowed" if allow else "denied"
        with self._record.transaction() as transaction:
            row = _row(caller, name, state, tool="")
            upsert(transaction.connection, dependencies, row, state=state, updated_at=now_ms())
            invalidate(transaction.connection)
            detail = {"dependency": name, "state": state}
            transaction.add(Entry("dependency", caller.workspace, caller.actor, detail))
        return next(view.stopped_tools for view in self.asked_for(caller) if view.name == name)

    async def _permitted(self, workspace: str) -> Permitted:
        return await self._database.cached(
            ("permitted packages", workspace),
            lambda connection: self._read_permitted(connection, workspace),
        )

    def _read_permitted(self, connection: Connection, workspace: str) -> Permitted:
        views = _views(connection, workspace)
        allowed = {view.name for view in views if view.state == "allowed"}
        denied = frozenset(view.name for view in views if view.state == "denied")
        return Permitted(self._listed | allowed, denied)

    def _denied_in(self, build: Build, trusted: bool, permitted: Permitted) -> set[str]:
        installed = self._in_service if trusted else self._in_cells
        used = packages_used(build.requirements, build.imports, installed, permitted)
        return used & permitted.denied

    def _ask(self, caller: Caller, tool: str, names: Sequence[str]) -> None:
        with self._database.write() as connection:
            for name in names:
                upsert(connection, dependencies, _row(caller, name, "pending", tool))
        raise ToolcellError(
            "approval_required",
            f"An admin must first allow the dependency {', '.join(names)}, and has been asked. "
            "Check the spelling, do without it, or submit again once it is allowed.",
            {"dependencies": list(names)},
        )


def _service_has(module: str) -> bool:
    try:
        return find_spec(module) is not None  # for a top-level name, this imports nothing
    except ValueError:  # it is loaded, and has no spec
        return True


def _require_installed(declared: Sequence[Requirement], installed: Installed) -> None:
    if unmet := [str(requirement) for requirement in declared if not installed.meets(requirement)]:
        raise ToolcellError(
            "definition_load_error",
            f"The service does not have {', '.join(unmet)}. With `trusted.in_process`, a trusted "
            "tool can use only the service's own packages. Install it beside the service and "
            "restart, or switch that setting off.",
        )


def _views(connection: Connection, workspace: str) -> list[DependencyView]:
    query = select(dependencies).filter_by(workspace=workspace).order_by(dependencies.c.name)
    return [DependencyView.model_validate(row) for row in connection.execute(query)]


def _row(caller: Caller, name: str, state: str, tool: str) -> dict[str, object]:
    asked = {"wanted_by": caller.actor, "tool": tool, "updated_at": now_ms()}
    return {"workspace": caller.workspace, "name": name, "state": state, **asked}
