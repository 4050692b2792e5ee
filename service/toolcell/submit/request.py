"""What a caller submits. The CLI loads this module, so it imports none of the service."""

import base64
import keyword
from typing import Annotated, Any, Final, Literal

from pydantic import Field, StringConstraints, field_validator

from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.models import Id, Name, Request
from toolcell.tools.contract import Mode

# Marks a field that an agent has no use for, and so is not told of.
NOT_FOR_AGENTS: Final = object()
# The CLI and packages read these from files, and take every other field as an option.
FROM_FILES: Final = frozenset({"name", "source", "files", "manifest", "flow"})
MAX_USES: Final = 100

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
            raise undecodable(self.path, error) from error


class ActionRules(Request):
    mode: Mode
    static_params: list[str] = Field(default_factory=list)


class Submission(Request):
    # HTTP, the management tool, the CLI and package.toml all take their fields from here. A model
    # reads the first line of each docstring on every turn, so keep it short.

    name: ToolName
    """In snake_case."""
    source: str
    files: list[SubmittedFile] = Field(default_factory=list)
    """Helpers (_name.py) and data."""
    title: str = Field(default="", max_length=100)
    mode: Mode | None = None
    """All but read_only need approval."""
    timeout_ms: int | None = Field(default=None, gt=0)
    static_params: list[str] = Field(default_factory=list)
    """Those that say where an effect lands; agents cannot fill them."""
    fluid_params: Annotated[list[str], NOT_FOR_AGENTS] = Field(default_factory=list)
    """For a trusted tool: parameters that only seem to take code or a URL, so are no slots."""
    actions: dict[str, ActionRules] = Field(default_factory=dict, max_length=100)
    """{value of the tool's `action`: {mode, static_params}}"""
    static_result: Annotated[bool, NOT_FOR_AGENTS] = False
    """For a trusted tool: its result holds nothing from outside but what its arguments held."""
    authored_by: Annotated[Authorship | None, NOT_FOR_AGENTS] = None
    """May lower the trust that the token gives, never raise it."""
    flow: Annotated[Literal["static", "fluid"], NOT_FOR_AGENTS] = "static"
    """`fluid` marks source that came from somewhere untrusted."""
    derived_from: list[Id] = Field(default_factory=list, max_length=100)
    """Ids that the source is based on."""
    connections: list[Name] = Field(default_factory=list, max_length=20)
    """APIs that it calls with any HTTP library or SDK."""
    uses: Annotated[list[ToolName] | None, NOT_FOR_AGENTS] = Field(
        default=None, max_length=MAX_USES
    )
    """The tools that it may call. If left out, those that its source names as `tools.NAME`."""
    manifest: dict[str, Any] | None = None

    @field_validator("name")
    @classmethod
    def _is_not_a_keyword(cls, name: str) -> str:
        if keyword.iskeyword(name):
            raise ValueError(f"{name!r} is a Python keyword, so no function can have that name")
        return name


def undecodable(path: str, error: ValueError) -> ToolcellError:
    return ToolcellError("invalid_request", f"{path} cannot be decoded: {error}.")
