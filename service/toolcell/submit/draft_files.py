"""The clean files that a submission becomes."""

from dataclasses import dataclass, field

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import KB, Limits
from toolcell.provenance import labels
from toolcell.provenance.files import File, FileKind
from toolcell.provenance.folders import directories_of
from toolcell.provenance.labels import Labels
from toolcell.store.ids import new_id, now_ms
from toolcell.submit.request import Submission, SubmittedFile, undecodable
from toolcell.submit.source import check_path, clean_source


@dataclass(slots=True)
class DraftFile:
    """A submitted file on its way to a row of its own."""

    kind: FileKind
    path: str
    content: bytes
    labels: Labels
    digest: str = ""
    parents: list[str] = field(default_factory=list)
    read_by_compile: bool = False
    id: str = field(default_factory=lambda: new_id("file"))

    def __post_init__(self) -> None:
        self.digest = jsontext.digest(self.content)

    @property
    def is_code(self) -> bool:
        return self.kind != "data"

    def as_file(self, author: Caller, version_id: str, blob_id: str | None) -> File:
        return File(
            id=self.id,
            workspace=author.workspace,
            kind=self.kind,
            path=self.path,
            digest=self.digest,
            size=len(self.content),
            blob_id=blob_id,
            author=author.actor,
            created_at=now_ms(),
            labels=self.labels,
            version_id=version_id,
            read_by_compile=self.read_by_compile,
        )

    def derive_from(self, parent_id: str, parent_labels: Labels) -> None:
        self.parents.append(parent_id)
        self.labels = labels.join(self.labels, parent_labels)


def draft_files(submission: Submission, limits: Limits) -> list[DraftFile]:
    """The tool's own file, then the others by path."""
    if len(submission.files) > limits.tool_files:
        raise ToolcellError("invalid_request", f"A tool has at most {limits.tool_files} files.")
    main = SubmittedFile(
        path=f"{submission.name}.py", content=submission.source, flow=submission.flow
    )
    others = sorted((_draft(file, limits) for file in submission.files), key=lambda f: f.path)
    drafts = [_draft(main, limits), *others]
    drafts[0].kind = "tool"
    _check_paths_fit_together([draft.path for draft in drafts])
    return drafts


def _draft(file: SubmittedFile, limits: Limits) -> DraftFile:
    path = check_path(file.path)
    own = labels.submitted(marked_fluid=file.flow == "fluid")
    content = file.decoded()
    if not path.endswith(".py"):
        return DraftFile("data", path, content, own)
    try:
        text = content.decode()
    except ValueError as error:
        raise undecodable(path, error) from error
    if len(content) > limits.source_kb * KB:
        message = f"{path} is larger than the limit of {limits.source_kb} KB."
        raise ToolcellError("invalid_request", message, status=413)
    return DraftFile("helper", path, clean_source(text, path).encode(), own)


def _check_paths_fit_together(paths: list[str]) -> None:
    folders = {each for path in paths for each in directories_of(path)}
    seen: set[str] = set()
    for path in paths:
        if path in seen or path in folders:
            raise ToolcellError("invalid_request", f"The path {path!r} is used twice.")
        seen.add(path)
