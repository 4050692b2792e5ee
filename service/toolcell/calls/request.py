"""What a caller sends to make a call, and the shapes of what comes back."""

from collections.abc import Sequence
from keyword import iskeyword
from typing import Any, Final, Literal, Self

from pydantic import Field, field_validator

from toolcell import jsontext
from toolcell.calls.progress import ProgressReport
from toolcell.models import EncodedReply, Id, Request, View
from toolcell.provenance.files import FileView
from toolcell.provenance.values import Provenance

MAX_REFERENCES: Final = 1000


def parsing_text(field: str) -> Any:
    """A validator that lets an object be sent as the text of its JSON, or as null."""

    def parse(sent: Any) -> Any:
        if isinstance(sent, str):
            return jsontext.loads(sent.strip().encode() or b"{}")
        return {} if sent is None else sent

    accepted = dict[str, Any] | str | None
    return field_validator(field, mode="before", json_schema_input_type=accepted)(parse)


class CallRequest(Request):
    arguments: dict[str, Any] = Field(default_factory=dict, max_length=1000)
    """The tool's.

    An object, or a string that holds one, as OpenAI's API hands it over.
    """
    refs: dict[str, Id | list[Id]] = Field(default_factory=dict, max_length=MAX_REFERENCES)
    """{parameter or variable: value_id or file id, or a list}"""
    fluid: list[str] = Field(default_factory=list, max_length=1000)
    """Arguments that a trusted caller took from somewhere untrusted."""
    only_reference: bool = False
    """Return only the value_id."""
    dry_run: bool = False
    """Only check it."""

    _parse_text = parsing_text("arguments")

    @field_validator("refs")
    @classmethod
    def _check_count(cls, refs: dict[str, Any]) -> dict[str, Any]:
        if sum(len(ids) if isinstance(ids, list) else 1 for ids in refs.values()) > MAX_REFERENCES:
            raise ValueError(f"a call takes at most {MAX_REFERENCES:,} references")
        return refs


class RunCall(CallRequest):
    """A run as the pipeline takes it: its code is the argument `code`."""

    timeout_ms: int | None = None


class RunRequest(Request):
    code: str
    timeout_ms: int | None = Field(default=None, gt=0)
    refs: dict[str, Id | list[Id]] = Field(default_factory=dict, max_length=MAX_REFERENCES)
    """Variable name to value_id or file id (or a list of them). A file arrives as its path."""

    @field_validator("refs")
    @classmethod
    def _names_variables(cls, refs: dict[str, Any]) -> dict[str, Any]:
        for name in refs:
            if not name.isidentifier() or iskeyword(name) or name == "code" or len(name) > 64:
                raise ValueError(f"{name[:64]!r} cannot be a variable's name here; choose another")
        return CallRequest._check_count(refs)

    def as_call(self) -> RunCall:
        arguments = {"code": self.code}
        return RunCall(arguments=arguments, refs=self.refs, timeout_ms=self.timeout_ms)


class CallReply(View):
    """Documents the reply; the pipeline encodes it directly."""

    ok: bool = True
    tool_name: str
    result: Any
    call_id: str
    provenance: Provenance
    files: list[FileView] = Field(default_factory=list)
    """The files that the call wrote."""
    by_reference: str | None = None
    """Present if `result` holds only a preview of a large dataset. It says how to get the rest."""
    warnings: list[str] = Field(default_factory=list)
    dry_run: dict[str, Any] | None = None
    """What would have happened."""


class LatestProgress(View):
    message: str
    percent: float | None


class Running(View):
    """The 202 of a call that has outlasted its caller's wait, and goes on in the background."""

    ok: bool = True
    state: Literal["running"] = "running"
    tool_name: str
    call_id: str
    progress: LatestProgress | None = None

    def after(self, reports: Sequence[ProgressReport]) -> Self:
        self.progress = LatestProgress.model_validate(reports[-1]) if reports else None
        return self

    def encoded(self) -> EncodedReply:
        return EncodedReply(202, jsontext.dumps(self.model_dump()))


class RunReply(CallReply):
    stdout: str
    """What the code printed, with what it wrote to stderr. A failure has it too."""
