"""What one caller may keep: files, bytes in the record, tools and pending approvals.

Each quota holds for one caller. A host's sessions also count together, against `SESSIONS` times as
much, so that opening more of them gains little and one of them cannot lock out the rest.
"""

import threading
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, delete, func, select

from toolcell import policy
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB
from toolcell.store.database import Database, matching, upsert
from toolcell.store.ids import DAY_MS, first_id_at, now_ms
from toolcell.store.tables import usage

Quota = Literal["files_mb", "record_mb_per_day", "tools", "pending_approvals"]

SESSIONS: Final = 10
_SMALL_BYTES: Final = 64 * KB  # so little may still go into the disk's reserve
_DISK_SHARE: Final = 4  # a caller may hold four times what is still free: 80% of the room
_AMOUNT: Final = select(usage.c.amount).where(matching(*usage.primary_key))
_ADVICE: Final[dict[Quota, tuple[str, str]]] = {
    "files_mb": (
        "MB of uploads and output files",
        "Delete some: GET /files lists them, and DELETE /files/ID deletes one",
    ),
    "record_mb_per_day": (
        "MB a day of arguments, results, logs and tools' files",
        "Wait until 00:00 UTC, and pass large data as files or by reference",
    ),
    "tools": ("tools", "Retire some with DELETE /tools/NAME"),
    "pending_approvals": ("pending approvals", "Wait until some are answered or expire"),
}


class Account(NamedTuple):
    workspace: str
    name: str  # an actor, or "sessions@HOST"

    @property
    def multiple(self) -> int:
        return SESSIONS if self.name.startswith("sessions@") else 1


class Use(NamedTuple):
    account: str
    quota: Quota
    used: int  # bytes, for a quota in MB
    limit: int


@lru_cache(maxsize=1024)
def accounts(workspace: str, actor: str) -> tuple[Account, ...]:
    """Those that an actor's use counts in. They are always locked in this order."""
    host = actor.partition("@")[2]
    return tuple(Account(workspace, name) for name in (actor, host and f"sessions@{host}") if name)


class Quotas:
    def __init__(self, database: Database, limits: policy.Quotas) -> None:
        self._database = database
        self._limits = limits
        # Today's bytes in the record. They are counted here, so that a call needs no query.
        self._counting = threading.Lock()
        self._unsaved = Counter[tuple[str, str]]()  # by workspace and actor
        self._recorded = Counter[tuple[str, str]]()  # by account; the unsaved ones included
        self._surely_allowed = 0
        self._day = 0

    def admit(self, caller: Caller) -> None:
        """Refuse a request that would add to the record, if its caller has used up today's."""
        for account in accounts(caller.workspace, caller.actor):
            if (used := self._recorded[account]) > self._surely_allowed:
                self._check_bytes("record_mb_per_day", account, used)

    def add_recorded(self, workspace: str, actor: str, size: int) -> None:
        with self._counting:
            self._unsaved[workspace, actor] += size
            for account in accounts(workspace, actor):
                self._recorded[account] += size

    def sync(self) -> None:
        """Save this process's counts, and learn those of the others. Runs every second."""
        day, most = now_ms() // DAY_MS, self._limits.record_mb_per_day * MB
        if space := self._database.free_space():
            most = min(most, space.free * _DISK_SHARE)
        self._surely_allowed = most // 2
        self._save(day)
        # Only the heavy callers, since there may be very many light ones.
        query = select(*usage.c["workspace", "account", "amount"])
        query = query.filter_by(quota="record_mb_per_day", day=day).where(
            usage.c.amount > most // 64
        )
        with self._database.read() as connection:
            saved = Counter({row[:2]: row.amount for row in connection.execute(query)})
        with self._counting:
            self._recorded = saved + _by_account(self._unsaved)

    def check_files(self, connection: Connection, caller: Caller, more: int) -> None:
        """Exact across replicas if it follows `add_file_bytes`, which locks the counts."""
        for account in accounts(caller.workspace, caller.actor):
            held = connection.scalar(_AMOUNT, _key("files_mb", account))
            self._check_bytes("files_mb", account, (held or 0) + more)

    def add_file_bytes(self, connection: Connection, workspace: str, actor: str, size: int) -> None:
        for account in accounts(workspace, actor):
            _add(connection, "files_mb", account, size)

    def free_file_bytes(self, connection: Connection, freed: Counter[tuple[str, str]]) -> None:
        """By workspace and actor. Shared accounts come last, as they do in `accounts`."""
        totals = {Account(*account): size for account, size in _by_account(freed).items()}
        for account in sorted(totals, key=lambda each: (each.multiple, each)):
            _add(connection, "files_mb", account, -totals[account])

    def check_count(
        self, connection: Connection, quota: Quota, caller: Caller, owners: Select[Any]
    ) -> None:
        """Call this once a transaction has added one. `owners` selects the owner of each."""
        found = accounts(caller.workspace, caller.actor)
        _add(connection, quota, found[-1], 0)  # its row lock makes replicas count in turn
        for account in found:
            if (
                _count(connection, account, owners)
                > getattr(self._limits, quota) * account.multiple
            ):
                raise self._exceeded(quota, account)

    def uses(self, caller: Caller, owners: Mapping[Quota, Select[Any]]) -> list[Use]:
        """Every account's, fullest first. `owners` is as for `check_count`."""
        caller.require("administer")
        workspace, today = caller.workspace, now_ms() // DAY_MS
        query = select(*usage.c["account", "quota", "amount"]).filter_by(workspace=workspace)
        query = query.where(usage.c.day.in_((0, today)), usage.c.amount > 0)
        with self._database.read() as connection:
            used = Counter(
                {(row.account, row.quota): row.amount for row in connection.execute(query)}
            )
            for quota, each in owners.items():
                owner = each.selected_columns[0]
                counts = connection.execute(each.add_columns(func.count()).group_by(owner)).all()
                used.update({(actor, quota): count for actor, count in counts})
                for shared in {it for actor, _ in counts for it in accounts(workspace, actor)[1:]}:
                    used[shared.name, quota] = _count(connection, shared, each)
        found = []
        for (name, quota), amount in used.items():
            limit = getattr(self._limits, quota) * Account(workspace, name).multiple
            found.append(Use(name, quota, amount, limit * (1 if quota in owners else MB)))
        return sorted(found, key=lambda use: -use.used / max(use.limit, 1))

    def check_disk(self, size: int) -> None:
        """Keep large writes out of the disk's reserve, which is for the record and for deleting."""
        space = self._database.free_space() if size > _SMALL_BYTES else None
        if space and space.free - size < space.reserve:
            raise DiskIsLow

    def _check_bytes(self, quota: Quota, account: Account, used: int) -> None:
        if used > getattr(self._limits, quota) * MB * account.multiple:
            raise self._exceeded(quota, account)
        space = self._database.free_space()
        if space and used > space.free * _DISK_SHARE * account.multiple:
            raise DiskIsLow

    def _save(self, day: int) -> None:
        with self._counting:
            saving = self._unsaved.copy()
        if saving or day != self._day:
            with self._database.write() as connection:
                for account, size in sorted(_by_account(saving).items()):
                    _add(connection, "record_mb_per_day", Account(*account), size, day)
            with self._counting:
                self._unsaved -= saving
        if day != self._day:
            self._day = day
            with self._database.write() as connection:
                spent = usage.c.day.between(1, day - 2) | (usage.c.amount == 0)
                connection.execute(delete(usage).where(spent))

    def _exceeded(self, quota: Quota, account: Account) -> ToolcellError:
        limit, (what, remedy) = getattr(self._limits, quota) * account.multiple, _ADVICE[quota]
        whose = "This caller's quota is" if account.multiple == 1 else "This host's sessions share"
        message = (
            f"{whose} {limit:,} {what}, and this request would pass that. {remedy}. "
            f"An operator can raise quotas.{quota} in the policy."
        )
        return ToolcellError("quota_exceeded", message, {"quota": quota, "limit": limit})


def _key(quota: Quota, account: Account, day: int = 0) -> dict[str, Any]:
    return {"quota": quota, "day": day, "workspace": account.workspace, "account": account.name}


def _add(connection: Connection, quota: Quota, account: Account, more: int, day: int = 0) -> None:
    row = _key(quota, account, day) | {"amount": more}
    upsert(connection, usage, row, amount=usage.c.amount + more)


def _by_account(by_actor: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    totals = Counter[tuple[str, str]]()
    for owner, size in by_actor.items():
        totals.update(dict.fromkeys(accounts(*owner), size))
    return totals


def _count(connection: Connection, account: Account, owners: Select[Any]) -> int:
    counted = owners.where(_belongs_to(account, owners.selected_columns[0])).subquery()
    return connection.execute(select(func.count()).select_from(counted)).scalar_one()


def _belongs_to(account: Account, owner: ColumnElement[str]) -> ColumnElement[bool]:
    if account.multiple == 1:
        return owner == account.name
    # Only the last day's sessions, or those that have ended would lock their host out for good.
    recent = owner.between(f"session:{first_id_at('ses', now_ms() - DAY_MS)}", "session:set")
    host = account.name.removeprefix("sessions")  # not by LIKE, which ignores case in SQLite
    return recent & (func.substr(owner, func.length(owner) - len(host) + 1) == host)


class DiskIsLow(ToolcellError):
    """Unlike other failures of the store, this leaves room to record what it has refused."""

    def __init__(self) -> None:
        super().__init__(
            "store_unavailable",
            "The service's disk has too little free space to store this. Delete files that you no "
            "longer need (DELETE /files/ID), or ask the operator for more space.",
        )
