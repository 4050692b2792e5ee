"""What an admin says about a mounted server and its tools, and what is shown back."""

from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from toolcell.connections.definition import (
    Basic,
    Bearer,
    Endpoint,
    Header,
    HeaderName,
    NoAuth,
    Printable,
)
from toolcell.models import Name, Request, Success, View
from toolcell.tools.contract import Mode

MOST_TOOLS: Final = 1000  # of one server

Auth = Annotated[NoAuth | Bearer | Header | Basic, Field(discriminator="type")]
Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=8000)]
Variable = Annotated[str, StringConstraints(pattern=r"^[^\x00=]{1,200}$")]
RemoteName = Annotated[str, StringConstraints(min_length=1, max_length=500)]
ToolState = Literal["offered", "not_offered", "new", "changed", "missing", "unusable"]


class ToolChoice(Request):
    mode: Mode | None = None
    """A tool with no mode is not offered."""
    static_params: list[RemoteName] = Field(default_factory=list, max_length=200)
    timeout_ms: int | None = Field(default=None, gt=0)
    accept: Annotated[str, StringConstraints(max_length=100)] | None = None
    """The `digest` of a new or changed definition that you have read."""


Choices = Annotated[dict[RemoteName, ToolChoice], Field(max_length=MOST_TOOLS)]


class ToolChoices(Request):
    tools: Choices
    """By the server's own names for them. Tools and fields that are left out stay as they are."""


class NewServer(Request):
    url: Endpoint | None = None
    """Of a server that speaks Streamable HTTP."""
    allow_private: bool = False
    """Whether its host may have a private or loopback address."""
    auth: Auth | None = None
    """Leave it out to keep the stored credential."""
    headers: dict[HeaderName, Printable] | None = Field(None, max_length=50, repr=False)
    """More headers to send. Leave it out to keep the stored ones."""
    connection: Name | None = None
    """A connection to the same host, whose credential to use. This is the way to OAuth."""
    command: list[Word] | None = Field(None, min_length=1, max_length=200)
    """The program and arguments of a stdio server."""
    env: dict[Variable, Word] | None = Field(None, max_length=200, repr=False)
    """The whole of that program's environment. Leave it out to keep the stored one."""
    cwd: Word | None = None
    """Its working directory; by default an empty one."""
    timeout_ms: int | None = Field(None, gt=0)
    """For each call, unless the tool has its own."""
    tools: Choices | None = None
    """By the server's own names for them. Leave it out to keep the stored choices."""

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either `url` or `command`")
        others = ("env", "cwd") if self.url else ("auth", "headers", "connection")
        for name in others:
            if getattr(self, name) and getattr(self, name) != NoAuth():
                raise ValueError(f"`{name}` goes with `{'command' if self.url else 'url'}`")
        if self.connection and self.auth not in (None, NoAuth()):
            raise ValueError("give either `auth` or `connection`")
        return self


class ToolView(View):
    name: str
    """The server's own name for it."""
    tool_name: str
    """Its name here."""
    state: ToolState
    mode: Mode | None
    static_params: list[str]
    timeout_ms: int | None
    description: str
    parameters: list[str]
    suggested_mode: Mode
    """From the server's hints, which nothing checks."""
    suggested_static_params: list[str]
    digest: str | None
    """Of the definition that the server lists now."""
    definition: dict[str, Any] | None
    diff: str
    """From the definition that was accepted, if it is new or changed."""
    notes: list[str]
    """How its definition was adapted, or why it cannot be used."""


class ServerSummary(Success):
    name: str
    url: str | None
    command: list[str] | None
    """As with `url`, anything that looks like a secret is hidden."""
    counts: dict[ToolState, int]
    problem: str | None
    """Why this replica last failed to reach it, if it has not reached it since."""
    updated_at: datetime


class ServerView(ServerSummary):
    allow_private: bool
    auth: str
    """Only its type."""
    connection: str | None
    headers: list[str]
    """Only their names, as with `env`."""
    env: list[str]
    cwd: str | None
    timeout_ms: int | None
    tools: list[ToolView]
