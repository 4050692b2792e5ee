"""Approvals as people see them: listing, answering, waiting, and settling an unknown outcome."""

from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    case,
    exists,
    func,
    or_,
    select,
)

from toolcell import admission, jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate import contents, details, steps
from toolcell.gate.coverage import covered_by
from toolcell.gate.details.sent_files import files_of
from toolcell.gate.gate import CANCELLED, Gate, move
from toolcell.gate.types import KeyedRequest
from toolcell.gate.views import ApprovalStatus, ApprovalView, CancelledApproval
from toolcell.models import Page, page_of
from toolcell.provenance import labels
from toolcell.provenance.files import File
from toolcell.provenance.run_helpers import with_sources
from toolcell.provenance.values import provenance_json
from toolcell.store import tables
from toolcell.store.ids import now_ms
from toolcell.store.tables import approvals
from toolcell.store.waiters import Waiters
from toolcell.tools.catalog import version_by_id
from toolcell.tools.version import version_column

_OWN_STEPS = exists().where(tables.steps.c.approval_id == approvals.c.id)
_FAILED = (approvals.c.status >= 400) | _OWN_STEPS.where(tables.steps.c.outcome == "failed")
_OUTCOME = case(
    (approvals.c.state != "done", None),
    (_FAILED, "failed"),
    (~_OWN_STEPS.where(tables.steps.c.state == "unsent"), "succeeded"),
    (_OWN_STEPS.where(tables.steps.c.state != "unsent"), "partly_sent"),
    else_="not_sent",
)
_WITH_CODE = select(
    _OUTCOME.label("outcome"),
    *(column for column in approvals.c if column.name != "reply"),
    # A run's version is stored nowhere. Its id is its digest, and it is jailed whoever wrote it.
    *(
        func.coalesce(version_column(approvals.c.version_id, name), of_run).label(name)
        for name, of_run in (("digest", approvals.c.version_id), ("authored_by", "unknown"))
    ),
)


class Approvals:
    def __init__(self, record: RecordWriter, gate: Gate) -> None:
        self._record = record
        self._database = record.database
        self._gate = gate
        self._waiters = Waiters(record.database, _no_longer_pending)

    def page(
        self,
        caller: Caller,
        state: ApprovalState | None = None,
        after: str = "",
        limit: int = 100,
        *,
        containing: str = "",
        oldest_first: bool = False,
        session: str = "",
        rule: str = "",
    ) -> Page[ApprovalStatus]:
        """`containing` is looked for in the tool's name, the caller, the arguments and steps."""
        caller.require_approver()
        self._gate.sweep()
        query = _WITH_CODE.where(approvals.c.workspace == caller.workspace)
        if "answer approvals" not in caller.rights:
            query = query.where(_asked_by_sessions_of(caller))
        if caller.coverage:
            query = query.where(covered_by(caller.coverage))
        if session:
            query = query.where(
                approvals.c.actor.startswith(f"session:{session}@", autoescape=True)
            )
        if rule:
            ruled = select(tables.steps.c.approval_id).filter_by(rule=rule)
            query = query.where(approvals.c.id.in_(ruled))
        if state:
            query = query.where(approvals.c.state == state)
        if after:
            query = query.where(approvals.c.id > after if oldest_first else approvals.c.id < after)
        if containing:
            stored = jsontext.dumps(containing).decode()[1:-1]
            named = (
                each.icontains(stored, autoescape=True) for each in approvals.c["tool", "actor"]
            )
            query = query.where(or_(*named, contents.holds(stored)))
        query = query.order_by(approvals.c.id if oldest_first else approvals.c.id.desc())
        with self._database.read() as connection:
            rows = connection.execute(query.limit(limit + 1))
            return page_of([ApprovalStatus.model_validate(row) for row in rows], limit)

    def show(self, caller: Caller, approval_id: str, *, brief: bool = False) -> ApprovalView:
        """`brief` leaves out the arguments, the steps and the helpers, which may be large."""
        caller.require_approver()
        large = () if brief else ("arguments", "outgoing")
        with self._database.read() as connection:
            row = _find(connection, caller, approval_id, *large)
            caller.require_approver(row.actor)
            view = self._as_of_now(connection, row)
            if not brief:
                view |= details.plan_of(connection, row, view["state"])
                view["helpers"] = with_sources(connection, details.helpers_of(connection, row))
            if is_open := view["state"] in ("pending", "approved"):
                view["warnings"] = details.warnings_about_inputs(connection, row)
                view["warnings"] += details.warnings_about_steps(connection, row)
            if row.version_id.startswith("ver_"):
                version = version_by_id(connection, row.workspace, row.version_id)
                view["description"] = version.contract.description
                if is_open:
                    view["warnings"] += details.warnings_about(version)
            if row.status and row.status >= 400:
                reply = connection.scalar(select(approvals.c.reply).filter_by(id=row.id))
                view["failure"] = reply and jsontext.loads_stored(reply)["error"]["message"]
            return ApprovalView.model_validate(view)

    def files(self, caller: Caller, approval_id: str) -> dict[str, File]:
        """Its helpers, and those in its arguments and steps. An approver may read no others."""
        caller.require("answer approvals")
        with self._database.read() as connection:
            row = _find(connection, caller, approval_id, "arguments", "outgoing")
            lists = [row.arguments, *(e["arguments"] for e in steps.of_approval(connection, row))]
            given = [argument for each in lists for argument in each or ()]
            found = files_of(connection, row, given)
            found.append(details.helpers_of(connection, row))
            return {file.id: file for files in found for file in files}

    async def wait(self, caller: Caller, approval_id: str, seconds: float = 0) -> ApprovalStatus:
        """Its status, as soon as it is no longer pending or the time is up."""

        def look(connection: Connection) -> ApprovalStatus:
            row = _find(connection, caller, approval_id)
            return ApprovalStatus.model_validate(self._as_of_now(connection, row))

        status = await self._database.query(look)
        if status.state == "pending" and seconds and await self._waiters.wait(approval_id, seconds):
            return await self._database.query(look)
        return status

    async def request_behind(self, caller: Caller, approval_id: str) -> KeyedRequest:
        """The request to send again in order to resume. Only whoever sent it may."""
        load = partial(self._request_behind, caller=caller, approval_id=approval_id)
        return await admission.with_room(lambda: self._database.query(load))

    def _request_behind(
        self, connection: Connection, caller: Caller, approval_id: str
    ) -> KeyedRequest:
        row = _find(connection, caller, approval_id)
        if row.state == "done" and row.replaced_by:  # its steps were sent, and the call went on
            latest = _WITH_CODE.where(approvals.c.plan_id == row.plan_id, approvals.c.key != "")
            row = connection.execute(latest).one()
        request = contents.request_text(connection, row.id)
        if row.actor != caller.actor:
            raise ToolcellError("forbidden", "Only the caller who asked may resume a call.")
        if row.key is None or request is None:
            message = "This approval was replaced by a newer one, or is past retention."
            raise ToolcellError("approval_expired", message, {"approval_id": approval_id})
        return KeyedRequest(caller, row.key, row.tool, admission.parse_stored(request.encode()))

    def answer(
        self,
        caller: Caller,
        approval_id: str,
        *,
        approve: bool,
        reason: str = "",
        action_digest: str | None = None,
        user: str = "",
        endorse: bool = False,
    ) -> ApprovalView:
        """Approve or deny. An approval that has not been used yet can still be denied."""
        caller.require_approver()
        answerer = f"{caller.actor} for {user}" if user else caller.actor
        wanted: ApprovalState = "approved" if approve else "denied"
        with self._record.transaction() as transaction:
            connection = transaction.connection
            row = _find(connection, caller, approval_id)
            caller.require_approver(row.actor)
            if action_digest not in (None, row.action_digest):
                raise ToolcellError("invalid_request", "That is not this approval's action digest.")
            state = self._gate.correct(transaction, row)
            fluid = steps.fluid_targets(connection, row.id) if approve else []
            if fluid and not endorse and state in ("pending", "approved"):
                raise _not_endorsed(fluid)
            if state != wanted:
                open_to_answer = state in ("pending", "approved") or (
                    state == "running" and not approve
                )
                decision = {"decided_at": now_ms(), "decided_by": answerer, "reason": reason}
                if not open_to_answer or not move(connection, row.id, state, wanted, **decision):
                    raise _too_late(state, row.decided_by)
                # After the change, whose lock keeps a running call from claiming a step meanwhile.
                if state == "running" and steps.states(connection, row.id) != {"unsent"}:
                    raise _too_late(state, row.decided_by)
            # If someone else gave the same answer first, theirs stands, and the record has both.
            if state != wanted or row.decided_by != answerer:
                entry = _entry(caller, row, state=wanted, reason=reason)
                entry.detail |= {"user": user} if user else {}
                entry.detail |= {"endorsed": len(fluid)} if fluid else {}
                entry.outcome = "ok" if approve else "approval_denied"
                transaction.add(entry)
        return self.show(caller, approval_id)

    def cancel(self, caller: Caller, approval_id: str) -> CancelledApproval:
        """Whoever asked takes the request back. That counts as a denial."""
        with self._record.transaction() as transaction:
            connection = transaction.connection
            row = _find(connection, caller, approval_id)
            while row.replaced_by:
                row = _find(connection, caller, row.replaced_by)
            if row.actor != caller.actor:
                raise ToolcellError("forbidden", "Only the caller who asked may cancel it.")
            if (state := self._gate.correct(transaction, row)) not in ("denied", "expired"):
                decision = {"decided_at": now_ms(), "decided_by": row.actor, "reason": CANCELLED}
                is_open = state in ("pending", "approved")
                if not (is_open and move(connection, row.id, state, "denied", **decision)):
                    raise _too_late(state, None)
                entry = _entry(caller, row, state="denied", reason=CANCELLED)
                entry.outcome = "approval_denied"
                transaction.add(entry)
            now = _find(connection, caller, row.id)._asdict()
            return CancelledApproval.model_validate(
                now | {"sent": steps.sent(connection, row.plan_id)}
            )

    def settle(
        self, caller: Caller, approval_id: str, *, happened: bool, reason: str = ""
    ) -> ApprovalView:
        """Say what became of an unknown outcome. Repeats then replay that; nothing is run."""
        caller.require("administer")
        self._gate.sweep()
        with self._record.transaction() as transaction:
            row = _find(transaction.connection, caller, approval_id)
            found = {"happened": happened, "by": caller.actor, "at": now_ms(), "reason": reason}
            became = {"new": "sent", "outcome": "succeeded"} if happened else {"new": "unsent"}
            steps.move(transaction.connection, row.id, None, "sending", **became)
            settled = {"settlement": found} | _settled_reply(transaction.connection, row, happened)
            if not move(transaction.connection, row.id, "unknown", "done", **settled):
                raise _too_late(row.state, None)
            transaction.add(_entry(caller, row, state="settled", happened=happened, reason=reason))
        return self.show(caller, approval_id)

    def _as_of_now(self, connection: Connection, row: Row[Any]) -> dict[str, Any]:
        return row._asdict() | {"state": self._gate.state_of(connection, row)}


def open_approvals(connection: Connection, key_prefix: str) -> list[Row[Any]]:
    """Those that are pending or approved, in any workspace, whose keys start alike."""
    query = select(*approvals.c["workspace", "actor", "tool", "key", "state", "decided_at"]).where(
        approvals.c.state.in_(("pending", "approved")),
        approvals.c.key.startswith(key_prefix),
        approvals.c.expires_at > now_ms(),
    )
    return list(connection.execute(query))


def _no_longer_pending(ids: list[str], connection: Connection) -> list[str]:
    over = (approvals.c.state != "pending") | (approvals.c.expires_at <= now_ms())
    return list(connection.scalars(select(approvals.c.id).where(approvals.c.id.in_(ids), over)))


def _asked_by_sessions_of(host: Caller) -> ColumnElement[bool]:
    asker, ending = approvals.c.actor, f"@{host.actor}"
    # Not LIKE, which in SQLite would take "host:App" for "host:app".
    its_ending = func.substr(asker, func.length(asker) - len(ending) + 1)
    return asker.startswith("session:") & (its_ending == ending)


def _find(connection: Connection, caller: Caller, approval_id: str, *large: str) -> Row[Any]:
    query = _WITH_CODE.add_columns(*map(contents.of_call, large)).where(
        approvals.c.id == approval_id, approvals.c.workspace == caller.workspace
    )
    if caller.coverage:
        query = query.where(covered_by(caller.coverage))
    row = connection.execute(query).first()
    if row is None or not ("answer approvals" in caller.rights or caller.oversees(row.actor)):
        raise ToolcellError("not_found", f"There is no approval {approval_id!r}.")
    return row


def _settled_reply(connection: Connection, row: Row[Any], happened: bool) -> dict[str, Any]:
    body: dict[str, Any]
    left = steps.sent(connection, row.plan_id)
    if row.step_count > 1 or row.stopped_by or len(left) > happened:
        found = "happened" if happened else "did not happen"
        message = (
            f"An admin found that the write in doubt {found}. The code stopped there. Use a new "
            "key for whatever is left to do."
        )
        error = steps.with_sent(ToolcellError("execution_failed", message), left)
        status, body = 422, error.envelope(row.tool)
    elif happened:
        status, body = 200, {"ok": True, "tool_name": row.tool, "result": None}
        body["warnings"] = ["An admin found that the effect happened. Its result was lost."]
    else:
        message = "An admin found that the effect did not happen. Try again with a new key."
        status, body = 422, ToolcellError("execution_failed", message).envelope(row.tool)
    body |= {"call_id": row.call_id, "provenance": provenance_json(None, labels.FLUID)}
    return {"status": status, "reply": jsontext.dumps(body)}


def _not_endorsed(fluid: list[dict[str, Any]]) -> ToolcellError:
    slots = ", ".join(list({each["slot"]: None for each in fluid})[:10])
    message = (
        f"Nothing was approved: no trusted party supplied the target in {slots}. Read the "
        'approval\'s `fluid_targets`, then approve with {"endorse": true} (--endorse), or deny.'
    )
    return ToolcellError("fluid_to_static_sink", message)


def _too_late(state: ApprovalState, decided_by: str | None) -> ToolcellError:
    if state == "expired":
        return ToolcellError("approval_expired", "The approval has expired.")
    message = f"That cannot be done now: the approval is {state}."
    if decided_by:
        message = (
            f"Already {'denied' if state == 'denied' else 'approved'} by {decided_by}. {message}"
        )
    return ToolcellError("invalid_request", message)


def _entry(caller: Caller, row: Row[Any], **detail: Any) -> Entry:
    detail |= {"approval": row.id, "action": row.action_digest}
    return Entry("approval", caller.workspace, caller.actor, detail, row.tool, row.version_id)
