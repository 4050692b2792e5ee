"""One request to a server, and what is known of it when no answer comes."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from toolcell.errors import ToolcellError


class NoAnswer(Exception):
    """The message says why, as a clause. It holds nothing that the server said."""


class ErrorAnswer(NoAnswer):
    """The server answered with an error. `said` is its message, with secrets hidden."""

    def __init__(self, said: str) -> None:
        super().__init__("it answered with an error")
        self.said = said


@dataclass(slots=True)
class Attempt:
    """The wire fills this in, since the SDK does not tell whether a failed request left."""

    on_progress: Callable[[str, float | None], None] | None = None
    may_wait: bool = False  # for memory; a write must not, or its outcome could become unknown
    sent: bool = False
    status: int = 200  # over HTTP
    too_large: ToolcellError | None = None
    is_over: bool = False
    interrupt: Callable[[], Any] | None = None  # stops the wait for the rest of its response


current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
