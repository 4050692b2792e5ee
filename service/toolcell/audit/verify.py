"""Checking the record, and the signed checkpoints that it is checked against.

A chain shows any edit, gap or swap by itself. Only a checkpoint shows a cut tail, a missing chain
or a chain that was hashed anew, and only one kept elsewhere survives whoever controls the database.
"""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice
from typing import Any, Final, NamedTuple

from sqlalchemy import Connection, delete, insert, select

from toolcell.audit.reader import chain_lengths
from toolcell.audit.retention import dropped_before, is_before
from toolcell.audit.signing import Signer
from toolcell.audit.writer import link, payload_digest
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.store.blobs import Blob, is_intact
from toolcell.store.database import Database, stream_rows
from toolcell.store.ids import new_id, now_ms
from toolcell.store.keys import Keys, RetiredKey
from toolcell.store.tables import checkpoints, entries, files

CHECKPOINT_TYPE: Final = "application/vnd.toolcell.checkpoint+json"
ELSEWHERE: Final = "Another workspace has a problem, which `toolcell audit verify` names."
_MOST_PROBLEMS: Final = 20
_QUICK_SECONDS: Final = 0.2
_WORKSPACE: Final = entries.c.keys().index("workspace")

Heads = dict[str, tuple[int, str]]  # chain -> position and hash of its last entry


class Verdict(View):
    ok: bool
    entries: int
    chains: int
    problems: list[str]
    checked_at: datetime


class _Problem(NamedTuple):
    text: str
    workspace: str = ""  # empty if it is the whole record's, as an entry of retention is


class _Findings(NamedTuple):
    checked_at: int
    problems: list[_Problem]
    entries: Counter[str]  # by workspace
    chains: int

    def verdict(self, workspace: str | None) -> Verdict:
        """A workspace learns whether the whole record holds, but nothing of another's contents."""
        problems = (
            each.text if workspace is None or each.workspace in ("", workspace) else ELSEWHERE
            for each in self.problems
        )
        return Verdict.model_validate(
            {
                "ok": not self.problems,
                "entries": self.entries.total() if workspace is None else self.entries[workspace],
                "chains": self.chains,
                "problems": list(dict.fromkeys(problems)),
                "checked_at": self.checked_at,
            }
        )


class Audit:
    def __init__(self, database: Database, keys: Keys) -> None:
        self._database = database
        self._keys = keys
        self._latest: _Findings | None = None
        self._checking, self._next_check = threading.Lock(), 0.0

    def verify_for(self, caller: Caller, kept: Sequence[Any]) -> Verdict:
        caller.require("administer")
        return self._check(kept).verdict(caller.workspace)

    def checkpoint_for(self, caller: Caller) -> dict[str, Any]:
        caller.require("administer")
        return self.checkpoint()

    def verify(self, kept: Sequence[Any] = ()) -> Verdict:
        """Read the whole record, and every file. `kept` are checkpoints held elsewhere."""
        return self._check(kept).verdict(None)

    def latest(self, caller: Caller) -> Verdict | None:
        """The last verdict, for a page that cannot wait. None while the first check is running.

        It starts a new check at once if the last was quick, and else within an hour of it.
        """
        if time.monotonic() >= self._next_check and self._checking.acquire(blocking=False):
            check = threading.Thread(target=self._verify_and_release, daemon=True)
            check.start()
            check.join(_QUICK_SECONDS)
        return self._latest.verdict(caller.workspace) if self._latest else None

    def checkpoint(self) -> dict[str, Any]:
        """Sign the head of every chain. Refuses if the record has left the previous checkpoint."""
        with self._database.read() as connection:
            stored = connection.execute(select(checkpoints)).all()
            for problem in self._departures(connection, [row.envelope for row in stored]):
                raise ToolcellError("forbidden", f"No checkpoint was signed. {problem}")
            payload = {"at": now_ms(), "heads": heads_of(connection)}
        with self._database.write(synced=True) as connection:
            envelope = Signer(self._keys.hold(connection)).sign(CHECKPOINT_TYPE, payload)
            row = {"id": new_id("chk"), "at": payload["at"], "envelope": envelope}
            connection.execute(insert(checkpoints), row)
            replaced = checkpoints.c.id.in_([each.id for each in stored])
            connection.execute(delete(checkpoints).where(replaced))
        return envelope

    def _check(self, kept: Sequence[Any]) -> _Findings:
        started, counts, by_workspace = now_ms(), dict[str, int](), Counter[str]()
        with (
            self._database.read() as connection,
            closing(self._problems(connection, kept, counts, by_workspace)) as found,
        ):
            problems = list(islice(found, _MOST_PROBLEMS))
        findings = _Findings(started, problems, by_workspace, len(counts))
        if not kept:
            self._latest = findings
        return findings

    def _verify_and_release(self) -> None:
        try:
            started = time.monotonic()
            self.verify()
            if (took := time.monotonic() - started) > _QUICK_SECONDS:
                self._next_check = time.monotonic() + min(3600, 100 * took)
        finally:
            self._checking.release()

    def _problems(
        self,
        connection: Connection,
        kept: Sequence[Any],
        counts: dict[str, int],
        by_workspace: Counter[str],
    ) -> Generator[_Problem]:
        stored = connection.scalars(select(checkpoints.c.envelope)).all()
        yield from map(_Problem, self._departures(connection, [*stored, *kept]))
        newest_dropped, last_hash = dict[str, tuple[str, str]](), ""
        in_order = select(entries).order_by(entries.c.chain, entries.c.position)
        for row in stream_rows(connection, in_order):
            entry_id, chain, position, stored_hash = row[:4]
            by_workspace[workspace := row[_WORKSPACE]] += 1
            expected = counts.get(chain, 0) + 1
            last_hash = last_hash if expected > 1 else ""
            if position != expected:
                yield _Problem(f"Entry {expected} of {chain} is missing or out of place.")
            elif link(last_hash, entry_id, chain, position, row[4:-3]) != stored_hash:
                yield _Problem(f"{entry_id} was changed or moved.", workspace)
            elif row[-4] and row[-3:] == (None, None, None):
                prefix = entry_id.partition("_")[0]
                dropped = (entry_id, workspace)
                newest_dropped[prefix] = max(dropped, newest_dropped.get(prefix, dropped))
            elif not _payload_holds(row):
                text = f"The arguments, result or logs of {entry_id} were changed."
                yield _Problem(text, workspace)
            counts[chain] = position if isinstance(position, int) else expected
            last_hash = stored_hash
        cutoff = dropped_before(connection, self._keys)
        for entry_id, workspace in newest_dropped.values():
            if not is_before(entry_id, cutoff):
                text = f"The payload of {entry_id} was removed, and not by retention."
                yield _Problem(text, workspace)
        yield from _damaged_files(connection)

    def _departures(self, connection: Connection, envelopes: Sequence[Any]) -> Iterator[str]:
        ring = self._keys.reload(connection)
        # A rotation counts as a checkpoint, so a stolen old key cannot vouch for a rewritten past.
        signer, signed_heads = Signer(ring), [each.heads for each in ring.retired]
        for envelope in envelopes:
            try:
                payload, retired = signer.open(CHECKPOINT_TYPE, envelope)
            except ValueError as error:
                yield f"A checkpoint cannot be trusted: {error}."
                continue
            if retired and _goes_past(payload["heads"], retired):
                yield "A checkpoint cannot be trusted: its key was retired before it was signed."
            else:
                signed_heads.append(payload["heads"])
        for heads in signed_heads:
            for chain, (position, signed_hash) in heads.items():
                query = select(entries.c.hash).filter_by(chain=chain, position=position)
                if connection.scalar(query) != signed_hash:
                    yield f"{chain} was cut or rewritten: a checkpoint has its entry {position}."


def _damaged_files(connection: Connection) -> Iterator[_Problem]:
    stored = select(*files.c["id", "workspace", "path", "blob_id", "digest", "size"])
    stored, after = stored.where(files.c.blob_id.is_not(None)), ""
    while rows := connection.execute(
        stored.where(files.c.id > after).order_by(files.c.id).limit(500)
    ).all():
        for row in rows:
            intact = is_intact(connection, Blob(row.blob_id, row.digest, row.size))
            # Unless it was deleted while it was being read.
            if not intact and connection.scalar(stored.where(files.c.id == row.id)):
                text = f"The contents of {row.id} ({row.path!r}) do not match their digest."
                yield _Problem(text, row.workspace)
        after = rows[-1].id


def _payload_holds(row: Sequence[Any]) -> bool:
    payload = row[-3:]
    is_bytes = all(part is None or isinstance(part, bytes) for part in payload)
    return is_bytes and bool(payload_digest(*payload) == row[-4])


def _goes_past(heads: Heads, key: RetiredKey) -> bool:
    return any(at > key.heads.get(chain, (0, ""))[0] for chain, (at, _) in heads.items())


def heads_of(connection: Connection) -> Heads:
    heads: Heads = {}
    for chain, position in chain_lengths(connection):
        last = select(entries.c.hash).filter_by(chain=chain, position=position)
        heads[chain] = (position, connection.execute(last).scalar_one())
    return heads
