"""Installed packages: showing, enabling, configuring and removing them."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update

from toolcell.audit.reader import entry_rows
from toolcell.audit.writer import Entry, RecordWriter, Transaction
from toolcell.auth.tokens import live_token_of
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.packages import settings
from toolcell.packages.manifest import PackageManifest
from toolcell.packages.skills import SkillSummary, replace_binary_files
from toolcell.packages.views import PackageView, ScheduleView, SettingView
from toolcell.store.database import invalidate
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import packages, schedules
from toolcell.tools.catalog import check_may_change
from toolcell.tools.storing import settle_package
from toolcell.tools.version import live_tools
from toolcell.tools.views import summary


class Packages:
    def __init__(self, record: RecordWriter, keys: Keys) -> None:
        self._record = record
        self._keys = keys

    def all(self, caller: Caller, **only: str) -> list[PackageView]:
        """A disabled package is shown only to those who oversee its owner."""
        caller.require("call tools")
        query = select(packages).filter_by(workspace=caller.workspace, **only)
        with self._record.database.read() as connection:
            return [
                package_view(connection, self._keys, caller, row)
                for row in connection.execute(query.order_by(packages.c.name)).all()
                if row.enabled or caller.oversees(row.owner)
            ]

    def show(self, caller: Caller, name: str) -> PackageView:
        for package in self.all(caller, name=name):
            return package
        raise _no_such_package(name)

    def disabled(self, caller: Caller) -> set[str]:
        caller.require("administer")
        query = select(packages.c.name).filter_by(workspace=caller.workspace, enabled=False)
        with self._record.database.read() as connection:
            return set(connection.scalars(query))

    def set_enabled(self, caller: Caller, name: str, *, enabled: bool) -> PackageView:
        caller.require("administer")
        with self._record.transaction() as transaction:
            change_package(transaction.connection, lock(transaction, caller, name), enabled=enabled)
            note_change(transaction, caller, name, "enable" if enabled else "disable")
        return self.show(caller, name)

    def configure(self, caller: Caller, name: str, values: Mapping[str, Any]) -> PackageView:
        """Change the given settings, all or none. None unsets one."""
        caller.require("administer")
        with self._record.transaction() as transaction:
            row = lock(transaction, caller, name)
            declared = _manifest(row).settings
            held = settings.unseal(self._keys, row.sealed_settings)
            for key, value in values.items():
                if key not in declared:
                    known = ", ".join(declared) or "none"
                    message = f"{name} has no setting {key[:100]!r}. Its settings are: {known}."
                    raise ToolcellError("invalid_request", message)
                held.pop(key, None)
                if value is not None:
                    held[key] = settings.hold(key, declared[key], value)
            sealed = settings.seal(transaction.connection, self._keys, held)
            change_package(transaction.connection, row, sealed_settings=sealed)
            note_change(transaction, caller, name, "configure", settings=sorted(values))
        return self.show(caller, name)

    def remove(self, caller: Caller, name: str) -> None:
        """Its tools are retired, and its settings, skills and schedules deleted."""
        caller.require("submit tools")
        with self._record.transaction() as transaction:
            connection, row = transaction.connection, lock(transaction, caller, name)
            check_may_change(caller, name, row.owner)
            if not row.enabled:  # or its owner could push it again, enabled
                caller.require("administer")
            retired = settle_package(connection, caller, name, keep=())
            replace_binary_files(connection, row.workspace, name, {})
            connection.execute(delete(schedules).filter_by(workspace=row.workspace, package=name))
            connection.execute(delete(packages).filter_by(workspace=row.workspace, name=name))
            note_change(transaction, caller, name, "remove", retired=retired)


def lock(transaction: Transaction, caller: Caller, name: str) -> Row[Any]:
    query = select(packages).filter_by(workspace=caller.workspace, name=name).with_for_update()
    row = transaction.connection.execute(query).first()
    if row is None:
        raise _no_such_package(name)
    return row


def change_package(connection: Connection, row: Row[Any], **changes: Any) -> None:
    change = update(packages).filter_by(workspace=row.workspace, name=row.name)
    connection.execute(change.values(updated_at=now_ms(), **changes))


def note_change(
    transaction: Transaction, caller: Caller, name: str, change: str, **detail: Any
) -> None:
    invalidate(transaction.connection)
    detail = {"package": name, "change": change, **detail}
    transaction.add(Entry("package", caller.workspace, caller.actor, detail))


def package_view(connection: Connection, keys: Keys, caller: Caller, row: Row[Any]) -> PackageView:
    manifest, insider = _manifest(row), caller.oversees(row.owner)
    versions = live_tools(connection, row.workspace, package=[row.name]).values()
    for_people = [version for version in versions if version.contract.get("people_only")]
    held = settings.unseal(keys, row.sealed_settings)
    shown = {
        n: each.value for n, each in held.items() if caller.role == "admin" and not each.secret
    }
    timed = select(schedules).filter_by(workspace=row.workspace, package=row.name)
    return PackageView(
        name=row.name,
        title=manifest.title or row.name,
        description=manifest.description,
        owner=row.owner,
        enabled=row.enabled,
        updated_at=row.updated_at,
        tools=[summary(version) for version in versions if version not in for_people],
        actions=[summary(version) for version in for_people if caller.role != "agent"],
        skills=[
            SkillSummary(
                package=row.name, name=name, description=skill["description"], owner=row.owner
            )
            for name, skill in row.skills.items()
        ],
        settings=[
            SettingView(name=name, is_set=name in held, value=shown.get(name), **dict(setting))
            for name, setting in manifest.settings.items()
            if insider
        ],
        schedules=[
            _schedule_view(connection, row, schedule)
            for schedule in connection.execute(timed.order_by(schedules.c.tool)).all()
            if insider
        ],
        warnings=row.manifest["warnings"] if insider else [],
    )


def _schedule_view(connection: Connection, package: Row[Any], schedule: Row[Any]) -> ScheduleView:
    view = schedule._asdict()
    for last in entry_rows(connection, [schedule.last_call_id or ""], "at", "outcome"):
        view |= {"last_run_at": last.at, "last_outcome": last.outcome}
    if not package.enabled:
        view["stopped"] = "The package is disabled."
    elif not live_token_of(connection, package.workspace, package.owner):
        view["stopped"] = f"It runs as {package.owner}, whose tokens are all revoked or expired."
    return ScheduleView.model_validate(view)


def _manifest(row: Row[Any]) -> PackageManifest:
    return PackageManifest.model_validate(row.manifest["declared"])


def _no_such_package(name: str) -> ToolcellError:
    return ToolcellError("not_found", f"There is no package {name[:100]!r}.")
