"""Values: the results of calls and their endorsed copies. Each lives in its entry of the record."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, select

from toolcell import admission, jsontext
from toolcell.audit.reader import entry_rows
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Success, View
from toolcell.provenance import datasets, graph, labels
from toolcell.provenance.datasets import Dataset
from toolcell.provenance.files import FileView, find_file
from toolcell.provenance.labels import Labelled, Labels
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import marks


class Provenance(View):
    value_id: str | None
    tainted: bool
    labels: list[str]


class ValueView(Success):
    value: Any
    provenance: Provenance
    files: list[FileView] = Field(default_factory=list, exclude_if=lambda files: not files)
    """The data of each dataset of which `value` holds only a preview."""
    is_preview: bool = Field(default=False, exclude=True)  # also for a table that a run showed


class Mark(View):
    node_id: str
    actor: str
    at: datetime
    reason: str


def provenance_json(value_id: str | None, of: Labels) -> dict[str, Any]:
    return {"value_id": value_id, "tainted": bool(of), "labels": sorted(of)}


def value_entry(
    connection: Connection, caller: Caller, value_id: str, *columns: str
) -> Row[Any] | None:
    """The entry that holds a value: that of its endorsement, or of the call that returned it."""
    ids = [value_id, graph.call_of(value_id)] if value_id.startswith("val_") else []
    rows = entry_rows(connection, ids, *columns)
    return next((row for row in rows if row.workspace == caller.workspace), None)


def find_value(
    connection: Connection, caller: Caller, value_id: str, offered_to: str | None = None
) -> Labelled:
    return find_with_datasets(connection, caller, value_id, offered_to)[0]


def find_with_datasets(
    connection: Connection, caller: Caller, value_id: str, offered_to: str | None = None
) -> tuple[Labelled, list[Dataset]]:
    """A stored value, with its labels as of now. `offered_to` is the slot that it will fill."""
    text, current, held = _stored(connection, caller, value_id, offered_to)
    return labels.referenced(admission.parse_stored(text), current, value_id), held


def datasets_of(connection: Connection, caller: Caller, value_id: str) -> list[Dataset]:
    """Without loading the value, which may be large."""
    row = _readable(connection, caller, value_id)
    return _datasets(connection, caller, value_id, jsontext.loads_stored(row.detail))


def _stored(
    connection: Connection, caller: Caller, value_id: str, offered_to: str | None = None
) -> tuple[bytes, Labels, list[Dataset]]:
    row = _readable(connection, caller, value_id, "labels", "result")
    if row.result is None:
        raise ToolcellError("not_found", f"Retention has dropped the value {value_id}.")
    detail = jsontext.loads_stored(row.detail)
    own = labels.of_endorsed(labels.from_text(row.labels), detail.get("slot"), offered_to)
    held = _datasets(connection, caller, value_id, detail)
    return row.result, graph.Marks(connection, caller.workspace).apply(value_id, own), held


def _readable(connection: Connection, caller: Caller, value_id: str, *more: str) -> Row[Any]:
    row = value_entry(connection, caller, value_id, "actor", "outcome", "detail", *more)
    if row is None or row.outcome != "ok" or not caller.may_use(row.actor):
        message = f"There is no value {value_id!r} that this token may read."
        if not value_id.startswith("val_"):
            message += " An id starts with `val_` or `file_`; list the folder to find a file's."
        raise ToolcellError("not_found", message)
    return row


def _datasets(
    connection: Connection, caller: Caller, value_id: str, detail: dict[str, Any]
) -> list[Dataset]:
    more = value_entry(connection, caller, value_id, "report") if datasets.KEY in detail else None
    return datasets.from_report(more.report) if more and more.report else []


def labels_of(connection: Connection, caller: Caller, node_id: str) -> Labels:
    """The labels of a value or file that the caller may read."""
    if node_id.startswith("file_"):
        return find_file(connection, caller, node_id).labels
    return _stored(connection, caller, node_id)[1]


class Values:
    def __init__(self, record: RecordWriter) -> None:
        self._record = record

    def show(self, caller: Caller, value_id: str) -> ValueView:
        with self._record.database.read() as connection:
            value, held = find_with_datasets(connection, caller, value_id)
            ids = [each.file_id for each in held if each.large and each.file_id]
            files = [find_file(connection, caller, each).view() for each in ids]
            return _view(value, files, is_preview=any(each.large for each in held))

    def endorse(self, caller: Caller, value_id: str, slot: str) -> ValueView:
        """Make a new value that is static in one slot. The original stays as it is."""
        caller.require("supply static values")
        self._record.quotas.admit(caller)
        value = self.show(caller, value_id).value  # parsed before the lock that all callers need
        with self._record.transaction() as transaction:
            connection = transaction.connection
            detail = {"slot": slot, "next_mark": graph.next_mark(connection, caller.workspace)}
            text, inherited, held = _stored(connection, caller, value_id)
            if any(each.large for each in held):
                message = "This value holds only a preview of a dataset, so it cannot be endorsed."
                raise ToolcellError("invalid_request", message)
            transaction.quotas.check_disk(len(text))
            entry = Entry("endorse_value", caller.workspace, caller.actor, detail)
            entry.id, entry.parents = new_id("val"), [value_id]
            entry.labels, entry.result = labels.to_text(inherited), text
            transaction.add(entry)
        with self._record.database.read() as connection:
            _, in_slot, _ = _stored(connection, caller, entry.id, offered_to=slot)
        return _view(labels.referenced(value, in_slot, entry.id), [])

    def labels_now(self, caller: Caller, own: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """From the recorded labels of some nodes, by id, with the marks that were made since."""
        caller.require("administer")
        with self._record.database.read() as connection:
            made = graph.Marks(connection, caller.workspace)
            return {node: made.shown(node, names) for node, names in own.items()}

    def mark_behind(self, caller: Caller, node_id: str) -> Mark | None:
        caller.require("administer")
        with self._record.database.read() as connection:
            made = graph.Marks(connection, caller.workspace)
            if not (made.made_at and (marked := made.behind(node_id))):
                return None
            query = select(marks).filter_by(workspace=caller.workspace, node_id=marked)
            return Mark.model_validate(connection.execute(query).one())

    def taint(self, caller: Caller, node_id: str, reason: str) -> None:
        """Mark a value or file as fluid, and with it all that was or will be derived from it."""
        caller.require("administer")
        mark = {"at": now_ms(), "actor": caller.actor, "reason": reason}
        with self._record.transaction() as transaction:
            connection = transaction.connection
            _check_exists(connection, caller, node_id)
            invalidate(connection)  # first: its row lock makes replicas number their marks in turn
            mark["number"] = graph.next_mark(connection, caller.workspace)
            key = {"workspace": caller.workspace, "node_id": node_id}
            upsert(connection, marks, key | mark, **mark)
            detail = {"node": node_id, "reason": reason}
            transaction.add(Entry("taint", caller.workspace, caller.actor, detail))


def _check_exists(connection: Connection, caller: Caller, node_id: str) -> None:
    if node_id.startswith("file_"):
        find_file(connection, caller, node_id)
        return
    # Not `find_value`: a value that retention dropped may still have descendants to reach.
    if value_entry(connection, caller, node_id) is None:
        raise ToolcellError("not_found", f"There is no value or file {node_id!r}.")


def _view(value: Labelled, files: list[FileView], is_preview: bool = False) -> ValueView:
    provenance = Provenance(**provenance_json(value.origin, value.labels))
    return ValueView(value=value.value, provenance=provenance, files=files, is_preview=is_preview)
