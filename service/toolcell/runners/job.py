"""What every runner takes and gives back. The layers above know runners only by these types."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Final, Literal, NamedTuple, Protocol

import msgspec

from toolcell.errors import ToolcellError
from toolcell.runners.fair_queue import Loans
from toolcell.runners.usage import NO_KIN, Kin
from toolcell_jail.protocol import MAX_DATASETS

ViolationKind = Literal["egress", "folder_escape", "exec", "syscall"]
NEVER_STARTED: Final = ("overloaded", "jail_unavailable", "server_unavailable", "quarantined")
DATASET_FILE: Final = re.compile(r"dataset-[0-9a-f]{12}\.(arrow|npy|copy)")
INNER_MODULE: Final = "tools"  # through which code makes inner calls


@dataclass(frozen=True, slots=True)
class JobFile:
    """A file that a job may read. Its contents stay in the store until the job opens it."""

    id: str
    path: str  # relative
    size: int
    digest: str = ""  # tells whether a job that opened it for writing has changed it
    written_at: int = 0  # of a file in a run's folder


class JobInput(NamedTuple):
    """What one path in the arguments leads to: a file and any that go with it, or a directory."""

    name: str
    files: Sequence[JobFile]  # their paths start beside `name`


@dataclass(frozen=True)
class Program:
    """The part of a job that is the same for every call of a version."""

    name: str
    key: str  # differs whenever the name, the source or any file differs; safe as a cache key
    source: bytes  # NAME.py
    files: tuple[JobFile, ...] = ()  # helpers and data, beside NAME.py
    imports: tuple[str, ...] = ()  # top-level modules that its files name
    requirements: tuple[str, ...] = ()  # exact pins; none means the launcher's own environment
    plan: Any = None  # what the compile noted for the guest; opaque out here
    # Makes up arguments from its contract alone, for a rehearsal.
    sample_arguments: Callable[[], dict[str, Any] | None] | None = field(default=None, repr=False)
    helpers_change_imports: bool = False  # see `jail.imports.changes_imports`

    @cached_property
    def calls_tools(self) -> bool:
        return calls_tools(self.imports, self.requirements)


def calls_tools(imports: Collection[str], pins: Collection[str]) -> bool:
    """Whether code imports `tools`, and that is neither its own helper nor a declared package."""
    return INNER_MODULE in imports and not any(pin.startswith(f"{INNER_MODULE}==") for pin in pins)


class Hooks(Protocol):
    """How a running job reaches back into the service."""

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        """Stream a file's contents. The file counts as read from this moment."""

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        """Store a file that a successful call wrote."""

    def progress(self, message: str, percent: float | None) -> None: ...

    def request(self, head: dict[str, Any], body: bytes) -> Awaitable[tuple[dict[str, Any], bytes]]:
        """Answer a REQUEST frame; several may be open. A ToolcellError ends the job with it."""


class Stopper(msgspec.Struct):
    """Ends a job with an error. Unlike cancelling its task, that keeps what it has printed."""

    stop: Callable[[ToolcellError], None] | None = None  # while a cell runs it


class Job(msgspec.Struct):
    do: Literal["compile", "call"]
    program: Program
    hooks: Hooks
    timeout_ms: int
    caller: str = ""  # `Caller.full_name`: whose turn it takes in the queue
    arguments: bytes = b"{}"
    # By parameter, or as "sheets/2" for a member of a list.
    inputs: Mapping[str, JobInput] = {}
    connections: Mapping[str, str] = {}  # name -> base URL
    hidden_modules: tuple[str, ...] = ()  # of denied packages; no import may find them
    loans: Loans = ()  # an inner call may run in the place of the job that waits for it
    kin: Kin = NO_KIN
    datasets: Sequence[Mapping[str, Any]] = ()  # in the arguments; see `guest/datasets`
    # A dataset in the result goes by reference if its JSON would pass this, or the limit on
    # results. With 0, it is only ever JSON.
    max_json: int = 0
    repeat: Mapping[str, Any] | None = None  # see `guest/repeatable`
    folder: Sequence[JobFile] | None = None  # a run's, which it finds in its working directory
    stopper: Stopper | None = None

    def __repr__(self) -> str:
        return f"<Job {self.do} {self.program.name}>"  # `repeat` is as secret as a credential

    def input_paths(self, root: str) -> dict[str, str]:
        """What the tool gets for each input, if they are laid out in this folder.

        An empty directory's ends with a slash, and the guest makes it.
        """
        return {
            place: f"{root}/{place}/{given.name}{'' if given.files else '/'}"
            for place, given in self.inputs.items()
        }

    def input_files(self) -> dict[str, JobFile]:
        """By their paths in that folder."""
        inputs = self.inputs.items()
        return {f"{place}/{file.path}": file for place, given in inputs for file in given.files}


@dataclass(frozen=True, slots=True)
class FolderUse:
    """What the warden saw a run do to its folder, besides opening files."""

    written: Sequence[str] = ()  # those of its outputs that are in the folder
    removed: Sequence[str] = ()
    listed: bool = False
    wrote: bool = False  # anywhere, even if it then failed


class SentDataset(msgspec.Struct, frozen=True):
    """What a guest says of a dataset in a value that it sends."""

    path: Annotated[tuple[str | int, ...], msgspec.Meta(max_length=200)]
    kind: Literal["DataFrame", "Series", "ndarray", "pyarrow.Table", "polars.DataFrame"]
    data: str = ""
    file: Annotated[str, msgspec.Meta(pattern=rf"^({DATASET_FILE.pattern})?\Z")] = ""
    preview: dict[str, Any] | None = None  # only of one that comes without its JSON


SentDatasets = Annotated[tuple[SentDataset, ...], msgspec.Meta(max_length=MAX_DATASETS)]


class Outcome(msgspec.Struct):
    """How a job ended. All of it but a violation came from the tool's process, so check it."""

    result: bytes = b""  # JSON, when there is no error
    error: ToolcellError | None = None  # a `jail_violation` has "kind" and "target" in its details
    finished: bool = True  # false when the tool was stopped or died, rather than returned or raised
    trace: str = ""
    logs: str = ""
    logs_cut: bool = False
    warnings: list[str] = []
    datasets: Sequence[SentDataset] = ()
    output_folders: Mapping[str, str] = {}  # where each output's name starts
    removed_inputs: Sequence[str] = ()  # as in `Job.input_files`
    root: str = ""  # what those folders are beneath, if it ran outside a cell
    probes: list[str] = []  # harmless attempts that were denied
    folder: FolderUse = FolderUse()
    loading_ms: int = 0  # the CPU time of its top-level code, if that ran and was slow
    rehearsal_violation: ToolcellError | None = None  # by the same code, but not in this job


@dataclass(frozen=True, slots=True)
class Traits:
    """How a runner differs from the others. The pipelines ask this, and never which one it is."""

    watched: bool  # it sees each file that a tool opens, and no path leads to the host's files
    acts_at_once: bool  # a tool may change the world from the moment that it starts
    hides_errors: bool  # what a tool says when it fails may hold a secret
    applies_defaults: bool = True  # a parameter that is left out surely gets its schema's default


class Runner(Protocol):
    traits: Traits

    def run(self, job: Job) -> Awaitable[Outcome]:
        """Run one job. Cancelling the task stops the tool.

        Raises a ToolcellError with a code in NEVER_STARTED only if the job never started.
        """

    async def close(self) -> None: ...
