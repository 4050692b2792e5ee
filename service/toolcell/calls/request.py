"""What a caller sends to make a call, and the shapes of what comes back."""

from typing import Any

from pydantic import Field, field_validator

from toolcell import jsontext
from toolcell.models import Id, Request, View
from toolcell.provenance.files import FileView
from toolcell.provenance.values import Provenance


class CallRequest(Request):
    arguments: dict[str, Any] = Field(default_factory=dict, max_length=1000)
    """The tool's arguments.

    An object, or a string that holds one, as OpenAI's API hands it over.
    """
    refs: dict[str, Id] = Field(default_factory=dict, max_length=1000)
    """Parameter name to value_id or file id, in place of a copy."""
    fluid: list[str] = Field(default_factory=list, max_length=1000)
    """Arguments that a trusted caller took from somewhere untrusted."""
    only_reference: bool = False
    """Return the value_id without the result."""
    dry_run: bool = False
    """Check the call and run nothing."""

    @field_validator("arguments", mode="before", json_schema_input_type=dict[str, Any] | str | None)
    @classmethod
    def _parse_text(cls, arguments: Any) -> Any:
        if isinstance(arguments, str):
            return jsontext.loads(arguments.strip().encode() or b"{}")
        return {} if arguments is None else arguments


class CallReply(View):
    """Documents the reply; the pipeline encodes it directly."""

    ok: bool = True
    tool_name: str
    result: Any
    call_id: str
    provenance: Provenance
    files: list[FileView] = Field(default_factory=list)
    """The files that the call wrote."""
    warnings: list[str] = Field(default_factory=list)
    dry_run: dict[str, Any] | None = None
    """What would have happened."""
