"""The end of the pipeline: no reply leaves before the call's entry is committed."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from toolcell.audit.batch import EntryBatch
from toolcell.audit.reader import entry_rows, has_rehearsal
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.calls import dataset_results, replies
from toolcell.calls.call import Call
from toolcell.calls.run import Run
from toolcell.errors import ToolcellError
from toolcell.models import EncodedReply
from toolcell.policy import Policy
from toolcell.provenance import labels
from toolcell.provenance.datasets import note_datasets
from toolcell.provenance.files import File, add_outputs, new_file
from toolcell.runners.job import Outcome
from toolcell.runners.record_outcome import note_outcome
from toolcell.store.ids import new_id
from toolcell.tools.review import count_violation


class Recorder:
    def __init__(self, record: RecordWriter, policy: Policy) -> None:
        self._record = record
        self._quarantine = policy.quarantine

    async def success(self, call: Call, result: bytes) -> EncodedReply:
        if call.run and call.outputs and not call.effects.claimed:
            call.run.check_fits(call.outcome)
        if not call.effects.claimed:
            self._record.quotas.check_disk(len(result))
            if call.batch:
                await asyncio.to_thread(call.batch.make_room)
        if not call.outer and (plan := call.effects.plan):
            call.warnings.update(dict.fromkeys(await plan.warnings()))
        outputs = []
        for path, blob in call.outputs:
            outputs.append(new_file(call.caller, "output", path, blob, call.labels))
        if call.outcome.datasets:
            result = await dataset_results.settle(call, result, outputs)
        if call.run and outputs:
            call.warnings.update(dict.fromkeys(call.run.warnings_of_strays(call.outcome, outputs)))
        call.entry.result, call.files = result, outputs
        return await self._commit(call, partial(replies.success, call, result, outputs), outputs)

    async def dry_run(self, call: Call, would: dict[str, Any]) -> EncodedReply:
        call.entry.outcome = "dry_run"
        return await self._commit(call, lambda: replies.dry_run(call, would))

    async def failure(self, call: Call, error: ToolcellError) -> EncodedReply:
        shown = await call.effects.explain(replies.as_shown(call, error))
        reply = await self._commit(call, lambda: replies.failure(call, shown), None, error, shown)
        await call.discard_outputs()
        return reply

    async def cancellation(self, call: Call) -> None:
        if not call.recorded:
            error = call.stopped or ToolcellError("cancelled", "The caller cancelled the call.")
            await asyncio.shield(self.failure(call, error))

    async def _commit(
        self,
        call: Call,
        make_reply: Callable[[], EncodedReply],
        outputs: list[File] | None = None,
        error: ToolcellError | None = None,
        shown: ToolcellError | None = None,
    ) -> EncodedReply:
        call.recorded = True  # from here on a cancellation stops nothing
        entry = call.entry
        note_outcome(entry, call.outcome, error)
        if call.datasets:
            note_datasets(entry, call.datasets)
        if shown and shown.code == "outcome_unknown":
            entry.outcome = shown.code
        entry.labels, entry.parents = labels.to_text(call.labels), list(call.parents)
        entry.duration_us = call.duration_us
        if call.sent.refs:
            entry.detail["refs"] = {
                name: ids
                for name, ids in call.sent.refs.items()
                if call.parents.keys() >= ({ids} if isinstance(ids, str) else set(ids))
            }
        if outputs:
            entry.detail["outputs"] = {file.id: file.digest for file in outputs}
        if approval_id := call.effects.approval_id:
            entry.detail["approval"] = approval_id
        if call.effects.planning:  # so it may have been given stand-ins
            entry.detail["planning"] = True
        violation = error if error and is_own_violation(error) else None
        run = call.run if call.run and not error and call.run.changes_folder(call.outcome) else None
        rehearsed = call.outcome.rehearsal_violation
        if not (outputs or violation or rehearsed or approval_id or call.detached or run):
            if (outer := call.outer) and not outer.effects.plan:  # so no write can follow it
                outer.inner_entries = outer.inner_entries or EntryBatch(self._record)
                await outer.inner_entries.add(entry)
            else:
                await self._record.append(entry)
            return make_reply()
        return await self._commit_with_changes(call, make_reply, outputs, violation, run)

    async def _commit_with_changes(
        self,
        call: Call,
        make_reply: Callable[[], EncodedReply],
        outputs: list[File] | None,
        violation: ToolcellError | None,
        run: Run | None,
    ) -> EncodedReply:
        """The entry, and what the call changes in other tables, in one transaction."""
        entry, approval_id = call.entry, call.effects.approval_id
        may_be_given_up = bool(approval_id) or call.detached
        rehearsed = call.outcome.rehearsal_violation

        def commit() -> EncodedReply:
            with self._record.transaction(synced=bool(approval_id)) as transaction:
                connection = transaction.connection
                if may_be_given_up and entry_rows(connection, [call.id]):  # as lost
                    call.id = entry.id = new_id("call")
                transaction.add(entry)
                if run:
                    plan = call.effects.plan
                    began = plan.rows.plan_id if plan and plan.is_resumed else None
                    known = run.known(began, call.files_read)
                    warnings = run.change_folder(connection, call.outcome, outputs or [], known)
                    call.warnings.update(dict.fromkeys(warnings))
                if outputs and call.batch:
                    call.batch.keep(connection, checked=False)
                    add_outputs(connection, outputs, call.id)
                if violation and not call.run:
                    limits = self._quarantine if _may_quarantine(call) else None
                    count_violation(transaction, call.version, violation, limits)
                # Each replica rehearses after each start, and an admin may have cleared the flag.
                if rehearsed and not has_rehearsal(connection, entry.workspace, call.version.id):
                    transaction.add(_rehearsal_entry(call, rehearsed))
                    # Ordinary code builds a stray path from a made-up argument.
                    if rehearsed.details["kind"] != "folder_escape":
                        count_violation(transaction, call.version, rehearsed, None)
                reply = make_reply()
                call.effects.finish(connection, reply)
                return reply

        async def commit_and_fold() -> EncodedReply:
            reply = await asyncio.to_thread(commit)
            self._record.fold_after(entry)
            return reply

        return await asyncio.shield(commit_and_fold())


def is_own_violation(error: ToolcellError) -> bool:
    """As against one that an inner call has already been charged with."""
    return error.code == "jail_violation" and "inner_call" not in error.details


def _rehearsal_entry(call: Call, violation: ToolcellError) -> Entry:
    version = call.version
    entry = Entry("rehearsal", version.workspace, "jail", {}, version.name, version.id)
    note_outcome(entry, Outcome(), violation)
    entry.labels = call.entry.labels  # the target may come from the tool's files
    return entry


def _may_quarantine(call: Call) -> bool:
    """An argument can cause a violation, and must not let one caller take a tool from the rest."""
    author = call.version.author
    while call.outer:  # its code chose the arguments, whoever called it
        if (call := call.outer).version.author != author:
            return False
    return not call.sent.dry_run and (call.caller.actor == author or call.caller.role == "admin")
