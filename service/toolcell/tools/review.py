"""Reviewing code: reading and comparing versions; endorsing, quarantining and releasing them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final, Literal

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select, update

from toolcell.audit.writer import Entry, EntryKind, RecordWriter, Transaction
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Page, page_of
from toolcell.policy import Quarantine
from toolcell.provenance.files import kept_blob
from toolcell.store import blobs
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.outbox import Outbox
from toolcell.store.tables import reviews, tools, versions
from toolcell.tools.catalog import change_tool, make_current, version_by_id
from toolcell.tools.diffs import placeholder, version_diff
from toolcell.tools.version import IS_CURRENT, IS_FLAGGED, Version, select_versions
from toolcell.tools.views import VersionSummary, summary

ReviewState = Literal["current", "unreviewed", "flagged", "quarantined"]

_LIVE = IS_CURRENT & ~tools.c.retired
_IN_STATE = {
    "current": IS_CURRENT,
    "unreviewed": _LIVE & (versions.c.authored_by != "human") & reviews.c.endorsed_by.is_(None),
    "quarantined": reviews.c.quarantine_reason.is_not(None),
    "flagged": _LIVE & IS_FLAGGED,
}

# No reason is told, since a violation's may quote an argument.
QUARANTINES: Final = Outbox(
    "version.quarantined",
    reviews.c.quarantine_id,
    reviews.c.quarantine_id > "",  # unlike IS NOT NULL, this makes SQLite use the index
    reviews.c.notified_at,
    select(
        reviews.c.quarantine_id.label("id"),
        reviews.c.workspace,
        tools.c.name.label("tool"),
        versions.c.id.label("version_id"),
        *versions.c["digest", "author"],
    )
    .join_from(reviews, versions, versions.c.id == reviews.c.quarantined_version)
    .join(tools, tools.c.id == versions.c.tool_id),
)


class Review:
    """Versions are named by id here, so that an admin also reaches those private to a session."""

    def __init__(self, record: RecordWriter, on_quarantine: Callable[[str, str], None]) -> None:
        """`on_quarantine` is given the workspace and the `Program.key`."""
        self._on_quarantine = on_quarantine
        self._record = record
        self._database = record.database

    def page(
        self, caller: Caller, state: ReviewState, after: str = "", limit: int = 100, text: str = ""
    ) -> Page[VersionSummary]:
        """Newest first. `text` is looked for in the tool's name, the author and the digest."""
        searched = (tools.c.name, versions.c.author, versions.c.digest)
        matches = (
            [or_(*(each.icontains(text, autoescape=True) for each in searched))] if text else []
        )
        return self._newest(_select_ids(caller, _IN_STATE[state], *matches), after, limit)

    def history(
        self, caller: Caller, version: Version, after: str = "", limit: int = 100
    ) -> Page[VersionSummary]:
        """The versions of the same tool, newest first."""
        return self._newest(_select_ids(caller, tools.c.id == version.tool_id), after, limit)

    def last_endorsed(self, caller: Caller, version: Version) -> VersionSummary | None:
        """The newest endorsed version of the same tool that came before this one."""
        ids = _select_ids(caller, tools.c.id == version.tool_id, reviews.c.endorsed_by.is_not(None))
        return next(iter(self._newest(ids, version.id, 1).items), None)

    def count(self, caller: Caller, state: ReviewState) -> int:
        query = _select_ids(caller, _IN_STATE[state]).with_only_columns(func.count(versions.c.id))
        with self._database.read() as connection:
            return connection.execute(query).scalar_one()

    def version(self, caller: Caller, version_id: str) -> Version:
        caller.require("administer")
        with self._database.read() as connection:
            return version_by_id(connection, caller.workspace, version_id)

    def sources(self, caller: Caller, version: Version) -> dict[str, str]:
        """Its files as text, by path. Large or binary data shows as a digest."""
        if not caller.oversees(version.author):
            raise ToolcellError("forbidden", "Only a tool's author and admins may read its source.")
        texts = {}
        with self._database.read() as connection:
            for file in version.files:
                texts[file.path] = placeholder(file)
                if file.kind != "data" or file.size <= 1 << 20:
                    content = blobs.get(connection, kept_blob(file))
                    if b"\0" not in content:
                        texts[file.path] = content.decode(errors="backslashreplace")
        return texts

    def diff(self, caller: Caller, version_id: str, against_id: str | None = None) -> str:
        """A unified diff of files and terms from another version; by default the one before."""
        new = self.version(caller, version_id)
        if against_id is None:
            before = select(versions.c.id).filter_by(tool_id=new.tool_id, number=new.number - 1)
            with self._database.read() as connection:
                against_id = connection.scalar(before)
        old = self.version(caller, against_id) if against_id else None
        return version_diff(old, new, partial(self.sources, caller))

    def endorse(self, caller: Caller, version_id: str) -> Version:
        """Take `unreviewed_code` off its future results, and clear its flag."""
        return self._decide(caller, version_id, "endorse", "", endorsed_by=caller.actor)

    def quarantine(self, caller: Caller, version_id: str, reason: str) -> Version:
        held = reason or f"Held by {caller.actor}."
        version = self._decide(caller, version_id, "quarantine", reason, quarantine_reason=held)
        self._on_quarantine(caller.workspace, version.program.key)
        return version

    def release(self, caller: Caller, version_id: str, reason: str = "") -> Version:
        return self._decide(
            caller, version_id, "release", reason, quarantine_reason=None, violations=0
        )

    def roll_back(self, caller: Caller, version_id: str) -> Version:
        target = self.version(caller, version_id)
        with self._record.transaction() as transaction:
            return make_current(transaction, caller, target)

    def pin(self, caller: Caller, version_id: str, *, pinned: bool) -> Version:
        """Keep its tool among the few that MCP lists."""
        version = self.version(caller, version_id)
        with self._record.transaction() as transaction:
            change_tool(transaction, caller, version, "pin" if pinned else "unpin", pinned=pinned)
        return self.version(caller, version_id)

    def _newest(self, ids: Select[str], after: str, limit: int) -> Page[VersionSummary]:
        # Ids first: sorting whole rows would read the contract of every version that matches.
        ids = ids.where(versions.c.id < after) if after else ids
        with self._database.read() as connection:
            found = connection.scalars(ids.order_by(versions.c.id.desc()).limit(limit + 1)).all()
            query = select_versions().where(versions.c.id.in_(found))
            rows = connection.execute(query.order_by(versions.c.id.desc()))
            return page_of([summary(row) for row in rows], limit)

    def _decide(
        self, caller: Caller, version_id: str, kind: EntryKind, reason: str, **changes: Any
    ) -> Version:
        version = self.version(caller, version_id)
        detail, flagged = {"digest": version.digest, "reason": reason}, kind == "quarantine"
        with self._record.transaction() as transaction:
            _change_review(transaction.connection, version, flagged=flagged, **changes)
            _decide_for_tool(transaction.connection, version, flagged=flagged)
            invalidate(transaction.connection)
            transaction.add(
                Entry(kind, caller.workspace, caller.actor, detail, version.name, version.id)
            )
        return self.version(caller, version_id)


def as_seen(version: Version, digest: str) -> Version:
    """The version, provided that it is the code which the admin had before them."""
    if version.digest != digest:
        message = f"{version.name} is no longer the code that was on your screen. Read it again."
        raise ToolcellError("invalid_request", message, status=409)
    return version


def count_violation(
    transaction: Transaction, version: Version, violation: ToolcellError, policy: Quarantine | None
) -> None:
    """Flag the version. With a `policy`, quarantine it once it has had its chances."""
    connection, kind = transaction.connection, violation.details["kind"]
    _flag(connection, version)
    # A quarantine holds for the digest, so it would also stop another author's tool of this code.
    same_code = (versions.c.workspace == version.workspace) & (versions.c.digest == version.digest)
    twins = select_versions().with_only_columns(versions.c.id).where(same_code, _LIVE)
    if policy is None or connection.scalar(twins.where(versions.c.author != version.author)):
        return
    count = _change_review(connection, version, violations=reviews.c.violations + 1)
    if count >= {"folder_escape": policy.folder_escape, "exec": policy.exec}.get(kind, 1):
        _change_review(connection, version, quarantine_reason=violation.message)
        invalidate(connection)
        violation.details["quarantined"] = True
        detail = {"digest": version.digest, "reason": violation.message}
        transaction.add(
            Entry("quarantine", version.workspace, "jail", detail, version.name, version.id)
        )


def set_quarantine(
    transaction: Transaction, version: Version, actor: str, reason: str | None
) -> None:
    """Hold a version without flagging it. With no reason, release it."""
    _change_review(transaction.connection, version, quarantine_reason=reason)
    invalidate(transaction.connection)
    kind: EntryKind = "quarantine" if reason else "release"
    detail = {"digest": version.digest, "reason": reason or ""}
    transaction.add(Entry(kind, version.workspace, actor, detail, version.name, version.id))


def _select_ids(caller: Caller, *where: ColumnElement[bool]) -> Select[str]:
    caller.require("administer")
    query = select_versions().with_only_columns(versions.c.id)
    return query.where(versions.c.workspace == caller.workspace, *where)


def _change_review(connection: Connection, version: Version, **changes: Any) -> int:
    """Returns the count of violations since the last release."""
    key = {"workspace": version.workspace, "digest": version.digest}
    upsert(connection, reviews, key | {"violations": 0, "updated_at": 0})
    if "quarantine_reason" in changes:
        changes |= _for_webhook(version, is_quarantined=changes["quarantine_reason"] is not None)
    change = update(reviews).filter_by(**key).values(updated_at=now_ms(), **changes)
    return int(connection.execute(change.returning(reviews.c.violations)).scalar_one())


def _for_webhook(version: Version, *, is_quarantined: bool) -> dict[str, Any]:
    """One event lasts from a quarantine to its release, however often the reason changes."""
    if not is_quarantined:
        return {"quarantine_id": None, "quarantined_version": None, "notified_at": None}
    event_id = func.coalesce(reviews.c.quarantine_id, new_id("qua"))
    return {"quarantine_id": event_id, "quarantined_version": version.id}


def _flag(connection: Connection, version: Version) -> None:
    key = {"workspace": version.workspace, "digest": version.digest}
    upsert(connection, reviews, key | {"violations": 0, "updated_at": now_ms()})
    changes = (update(reviews).filter_by(**key), update(tools).filter_by(id=version.tool_id))
    unflagged = [each.filter_by(flagged=False).values(flagged=True) for each in changes]
    if sum(connection.execute(each).rowcount for each in unflagged):
        invalidate(connection)  # only then, or each violation would empty every cache


def _decide_for_tool(connection: Connection, version: Version, *, flagged: bool) -> None:
    """A decision reaches the tool if it is about the current code, or clears its last flag."""
    ids = select_versions().with_only_columns(versions.c.id).where(tools.c.id == version.tool_id)
    is_current = connection.scalar(ids.where(IS_CURRENT, versions.c.digest == version.digest))
    was_last = version.flagged and not connection.scalar(ids.where(reviews.c.flagged))
    if is_current or was_last:
        connection.execute(update(tools).filter_by(id=version.tool_id).values(flagged=flagged))
