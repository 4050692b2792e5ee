"""One call on its way through the pipeline, and what it may ask of the service while it runs."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Final, NamedTuple, Self

import msgspec

from toolcell import admission, jsontext
from toolcell.audit.batch import EntryBatch
from toolcell.audit.writer import Entry
from toolcell.caller import Caller
from toolcell.calls.effects import Effects
from toolcell.calls.progress import OnProgress, ProgressReport
from toolcell.calls.request import CallRequest
from toolcell.calls.run import Run
from toolcell.calls.settings import NO_SETTINGS, CallSettings
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate
from toolcell.gate.repeats import Repeats
from toolcell.provenance import labels
from toolcell.provenance.datasets import Dataset, Path
from toolcell.provenance.files import File, kept_blob
from toolcell.provenance.labels import Labelled, Labels
from toolcell.runners.fair_queue import Loan, Loans
from toolcell.runners.job import DATASET_FILE, Job, JobFile, JobInput, Outcome, Runner, Stopper
from toolcell.runners.usage import Kin
from toolcell.store import blobs
from toolcell.store.blob_writer import Batch, BlobWriter
from toolcell.store.ids import new_id
from toolcell.tools.targets import SlotValues
from toolcell.tools.version import Version
from toolcell_jail.protocol import MAX_COPIES, MAX_DATASETS

Message = tuple[dict[str, Any], bytes]  # a frame's head and body
Answer = Callable[[dict[str, Any], bytes], Awaitable[Message]]

_FIRST_PARENTS: Final = 32  # the code and what it read first, which each inner write names itself
_SET_LATER: Final[Any] = None  # by `__post_init__`


class GivenDataset(NamedTuple):
    dataset: Dataset  # its path starts with the parameter
    file: File | None


class GivenPath(NamedTuple):
    """As `JobInput`."""

    name: str
    files: Mapping[str, File]  # by path
    sent_as: str = ""  # the path as the outer call's code wrote it

    @classmethod
    def of(cls, file: File) -> Self:
        return cls(file.name, {file.name: file})

    @property
    def is_one_file(self) -> bool:
        return self.files.keys() == {self.name}

    def for_job(self) -> JobInput:
        files = self.files.items()
        return JobInput(self.name, [JobFile(e.id, path, e.size, e.digest) for path, e in files])


class Call(msgspec.Struct, eq=False):
    """Implements the runners' `Hooks`."""

    blob_writer: BlobWriter
    gate: Gate
    caller: Caller
    version: Version
    runner: Runner
    sent: CallRequest
    on_progress: OnProgress | None = None
    outer: "Call | None" = None  # the call whose code made this one

    id: str = _SET_LATER
    labels: Labels = _SET_LATER  # only ever joined with more
    effects: Effects = _SET_LATER
    entry: Entry = _SET_LATER
    began_ns: int = msgspec.field(default_factory=time.perf_counter_ns)
    depth: int = 0
    inner_calls: int = 0  # at any depth; only the outermost call counts them
    inner_entries: EntryBatch | None = None  # committed by the time that its code ends
    loan: Loan | None = None  # its place in the pool, if it makes inner calls
    loans: Loans = ()  # of the calls above it
    slots: SlotValues = msgspec.field(default_factory=SlotValues)
    files_read: dict[str, File] = {}
    files: list[File] = []  # its outputs, once they are recorded
    arguments: dict[str, Labelled] = {}
    inputs: dict[str, GivenPath] = {}  # as in `Job.inputs`
    given_datasets: dict[Path, GivenDataset] = {}  # in its arguments
    datasets: list[Dataset] = []  # in its result
    copies: dict[str, bytearray] = {}  # of those that also have their JSON
    max_json: int = sys.maxsize  # as in `Job`
    parents: dict[str, None] = {}  # an ordered set
    parents_inherited: int = 0  # how many of the outer call's it derives from
    parents_passed_on: int = 0  # how many of its own an inner call that has ended derives from
    outputs: list[tuple[str, blobs.Blob]] = []
    batch: Batch | None = None  # their contents
    repeats: Repeats | None = None  # if its code may run again, in a later pass
    base_urls: dict[str, str] = {}  # of its connections
    redacted_connections: set[str] = set()  # at any depth, those whose responses lost a credential
    hidden_modules: tuple[str, ...] = ()
    settings: CallSettings = NO_SETTINGS
    on_request: Answer | None = None  # for its connections
    on_inner_request: Answer | None = None
    warnings: dict[str, None] = {}  # the service's own; an ordered set
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    recorded: bool = False
    reports: tuple[ProgressReport, ...] = ()  # its latest progress
    started: asyncio.Future[None] | None = None  # for one who waits until its tool runs
    detached: bool = False  # it goes on in the background
    stopped: ToolcellError | None = None  # why the service has cancelled its task
    stopper: Stopper | None = None  # if it may go on in the background
    run: Run | None = None  # for one-off code

    def __post_init__(self) -> None:
        caller, version, outer = self.caller, self.version, self.outer
        self.id, self.labels = new_id("call"), version.result_labels
        self.effects = Effects(self.gate, self.id, outer.effects if outer else None)
        self.entry = Entry(
            "call", caller.workspace, caller.actor, {}, version.name, version.id, id=self.id
        )
        if outer:
            self.depth, self.entry.detail["outer_call"] = outer.depth + 1, outer.id
            self.loans = (*outer.loans, outer.loan) if outer.loan else ()

    def __repr__(self) -> str:
        return f"<Call {self.id}>"  # never its arguments or settings

    @property
    def duration_us(self) -> int:
        return (time.perf_counter_ns() - self.began_ns) // 1000

    @property
    def outermost(self) -> "Call":
        return self.outer.outermost if self.outer else self

    def job(self) -> Job:
        version, datasets = self.version, []
        for dataset, file in self.given_datasets.values():
            datasets.append(dataset.for_guest())
            if file:  # under a name that no parameter has
                datasets[-1]["input"] = place = f"dataset-{len(datasets)}"
                self.inputs[place] = GivenPath.of(file)
        inputs = {}
        for name, given in self.inputs.items():
            inputs[name] = given.for_job()
        return Job(
            "call",
            version.program,
            self,
            version.contract.timeout_ms,
            self.outermost.caller.full_name,
            self.entry.arguments or b"{}",
            inputs,
            self.base_urls,
            self.hidden_modules,
            datasets=datasets,
            max_json=self.max_json,
            loans=self.loans,
            kin=Kin(self.loan, self.outer.loan if self.outer else None),
            repeat=self.repeats.for_guest() if self.repeats else None,
            folder=self.run.job_files() if self.run else None,
            stopper=self.stopper,
        )

    def begin_run(self, run: Run) -> None:
        """The entry names no version, since none is stored. The source's file stands for it."""
        self.run, source = run, run.version.files[0]
        self.entry.version_id, self.entry.rows_beside = None, run.rows
        self.entry.kept_beside = source.size
        self.entry.arguments = jsontext.dumps(self.sent.arguments)  # even if it is never validated
        self.entry.detail["source"] = {source.id: source.digest}
        self.warnings.update(dict.fromkeys(run.version.build.warnings))
        self.draw_on(source.id, source.labels)

    def is_filled_by_files(self, parameter: str) -> bool:
        return parameter in self.inputs or f"{parameter}/0" in self.inputs

    def paths_in(self, parameter: str) -> list[GivenPath]:
        return [each for at, each in self.inputs.items() if at.partition("/")[0] == parameter]

    def draw_on(self, node_id: str, node_labels: Labels) -> None:
        self.parents[node_id] = None
        self.labels = labels.join(self.labels, node_labels)

    def inherit_parents(self) -> None:
        """For an inner write, so that lineage finds it from all that the code had read.

        It reaches most of that through an earlier write, or 1,000 writes would take 500,000 edges.
        """
        assert self.outer is not None
        known = list(self.outer.parents)
        self.parents |= dict.fromkeys(
            known[:_FIRST_PARENTS] + known[self.outer.parents_passed_on :]
        )
        self.parents_inherited = len(known)

    def draw_on_inner(self, inner: "Call", node_id: str) -> None:
        self.draw_on(node_id, inner.labels)
        self.entry.detail.setdefault("inner_calls", []).append(inner.id)
        if inner.recorded:
            self.parents_passed_on = max(self.parents_passed_on, inner.parents_inherited)

    def drawn_on(self) -> tuple[list[str], Labels]:
        """What anything that its code makes now may derive from: the nodes, and their labels."""
        return [self.version.files[0].id, *self.parents], self.labels

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        if self.run and self.run.holds(file):
            return self.run.read(file, self._note_read)
        given = (each for path in self.inputs.values() for each in path.files.values())
        stored = next(each for each in (*self.version.files, *given) if each.id == file.id)
        self._note_read(stored)
        return blobs.stream(self.blob_writer.database, kept_blob(stored))

    def _note_read(self, file: File) -> None:
        self.draw_on(file.id, file.labels)
        self.files_read[file.id] = file

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        if path.endswith(".copy") and DATASET_FILE.fullmatch(path):
            await self._keep_copy(path, chunks)
        elif not (self.sent.dry_run or (self.effects.planning and not self.outer)):
            if self.batch is None:  # a write that has happened must not fail for its files
                over_quota = self.effects.claimed
                self.batch = self.blob_writer.batch(self.caller, over_quota=over_quota)
            self.outputs.append((path, await self.batch.put(chunks)))

    async def _keep_copy(self, name: str, chunks: AsyncIterator[bytes]) -> None:
        """A typed copy goes in the entry. As a file, it would fill the caller's quota unseen."""
        copy = self.copies[name] = bytearray()
        async for chunk in chunks:
            if len(self.copies) > MAX_DATASETS or sum(map(len, self.copies.values())) > MAX_COPIES:
                message = "The tool wrote more copies of datasets than its result can have."
                raise ToolcellError("invalid_output", message)
            await admission.hold(admission.COPIES * len(chunk), patient=True)
            copy += chunk

    async def discard_outputs(self) -> None:
        if self.batch:
            await self.batch.discard()

    def progress(self, message: str, percent: float | None) -> None:
        if self.run and self.effects.planning:  # its output may tell of writes that were not sent
            return
        number = self.reports[-1].number + 1 if self.reports else 1
        self.reports = (*self.reports[-19:], ProgressReport(number, message, percent))
        if self.on_progress:
            self.on_progress(message, percent)

    async def make_repeatable(self) -> None:
        self.repeats = self.effects.repeats()
        if self.repeats:
            self.labels = labels.join(self.labels, *await self.repeats.load())

    def request(self, head: dict[str, Any], body: bytes) -> Awaitable[Message]:
        if self.repeats:
            return self._answer_repeatably(self.repeats, head, body)
        return self._answer(head, body)

    async def _answer_repeatably(
        self, repeats: Repeats, head: dict[str, Any], body: bytes
    ) -> Message:
        if "clock" in head:
            repeats.note(head.pop("clock"), self.labels)
        before = repeats.writes_not_sent
        head, body = await self._answer(head, body) if head else ({}, b"")
        return head | {"no_wait": repeats.writes_not_sent > before}, body

    async def _answer(self, head: dict[str, Any], body: bytes) -> Message:
        answer = self.on_inner_request if "inner" in head else self.on_request
        if answer is None:
            raise ToolcellError("grant_required", "This tool names no connection.")
        try:
            return await answer(head, body)
        except ToolcellError:  # it ends the call, and with it the other open requests
            await self.effects.wait_for_write()
            raise
