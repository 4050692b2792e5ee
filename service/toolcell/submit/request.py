"""What a caller submits, and the clean files that it becomes."""

import base64
import keyword
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.models import Id, Name, Request
from toolcell.policy import KB, Limits
from toolcell.provenance import labels
from toolcell.provenance.files import FileKind
from toolcell.provenance.labels import Labels
from toolcell.store.ids import new_id
from toolcell.submit.source import check_path, clean_source
from toolcell.tools.contract import Mode

ToolName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{1,63}$")]


class SubmittedFile(Request):
    path: str
    content: str
    encoding: Literal["text", "base64"] = "text"
    flow: Literal["static", "fluid"] = "static"
    """`fluid` marks contents that came from somewhere untrusted."""

    def decoded(self) -> bytes:
        try:
            content = self.content.encode()
            if self.encoding == "text":
                return content
            return base64.b64decode(b"".join(content.split()), validate=True)
        except ValueError as error:
            raise _undecodable(self.path, error) from error


class ActionRules(Request):
    mode: Mode
    static_params: list[str] = Field(default_factory=list)


class Submission(Request):
    name: ToolName
    """The name of the tool, of its function and of its file."""
    source: str
    files: list[SubmittedFile] = Field(default_factory=list)
    title: str = Field(default="", max_length=100)
    mode: Mode | None = None
    timeout_ms: int | None = Field(default=None, gt=0)
    static_params: list[str] = Field(default_factory=list)
    actions: dict[str, ActionRules] = Field(default_factory=dict, max_length=100)
    """The mode and further static slots for each value of an `action` parameter."""
    static_result: bool = False
    """For a trusted tool: its result holds nothing from outside but what its arguments held."""
    authored_by: Literal["human", "agent", "unknown"] | None = None
    """May lower the trust that the token gives, never raise it."""
    flow: Literal["static", "fluid"] = "static"
    derived_from: list[Id] = Field(default_factory=list, max_length=100)
    connections: list[Name] = Field(default_factory=list, max_length=20)
    manifest: dict[str, Any] | None = None
    """A portable tool manifest. It becomes the contract, once its tests have passed."""

    @field_validator("name")
    @classmethod
    def _is_not_a_keyword(cls, name: str) -> str:
        if keyword.iskeyword(name):
            raise ValueError(f"{name!r} is a Python keyword, so no function can have that name")
        return name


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
        raise _undecodable(path, error) from error
    if len(content) > limits.source_kb * KB:
        message = f"{path} is larger than the limit of {limits.source_kb} KB."
        raise ToolcellError("invalid_request", message, status=413)
    return DraftFile("helper", path, clean_source(text, path).encode(), own)


def _undecodable(path: str, error: ValueError) -> ToolcellError:
    return ToolcellError("invalid_request", f"{path} cannot be decoded: {error}.")


def _check_paths_fit_together(paths: list[str]) -> None:
    folders = {path[:at] for path in paths for at, mark in enumerate(path) if mark == "/"}
    seen: set[str] = set()
    for path in paths:
        if path in seen or path in folders:
            raise ToolcellError("invalid_request", f"The path {path!r} is used twice.")
        seen.add(path)
