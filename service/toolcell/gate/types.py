"""What the gate is asked about, and what it keeps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.tools.contract import MODES, Mode
from toolcell.tools.version import Version


class _Measured(NamedTuple):
    digest: str
    size: int


def _measure(facts: list[Any]) -> _Measured:
    text = jsontext.canonical(facts)
    return _Measured(jsontext.digest(text), len(text))


@dataclass(frozen=True)
class KeyedRequest:
    """A request as it was sent. The same key with another request is a conflict."""

    caller: Caller
    key: str
    tool: str
    request: dict[str, Any]

    @cached_property
    def measured(self) -> _Measured:
        return _measure([self.tool, self.request])

    @property
    def digest(self) -> str:
        return self.measured.digest

    @property
    def key_to_pass_on(self) -> str:
        """Not the caller's own key, which another caller of the same API may have chosen too."""
        owned = [self.caller.workspace, self.caller.actor, self.key]
        return jsontext.digest(jsontext.dumps(owned))[-32:]


@dataclass(frozen=True)
class Action:
    """What that request would do now. An approval holds for this and nothing else."""

    keyed: KeyedRequest
    version: Version
    mode: Mode
    arguments: list[dict[str, Any]]  # name, value, labels, origin, static
    request: dict[str, Any] | None = None  # the one write request or inner call that it may make
    inner_arguments: list[dict[str, Any]] | None = None  # the approver sees these, if any

    def through(self, inner: Version, mode: Mode, arguments: list[dict[str, Any]]) -> "Action":
        """The same request, whose write is made by an inner call."""
        above = self.request["called_by"] + [self.request["tool"]] if self.request else None
        call = {
            "tool": inner.name,
            "tool_digest": inner.digest,
            "tool_runner": inner.runner,
            "arguments_digest": jsontext.digest(jsontext.canonical(arguments)),
            "called_by": above or [self.version.name],
            "code": self.version.source.decode(),
        }
        stricter = max(self.mode, mode, key=MODES.index)
        return replace(self, mode=stricter, request=call, inner_arguments=arguments)

    @cached_property
    def measured(self) -> _Measured:
        return _measure([self.version.digest, self.version.runner, self.arguments, self.request])

    @property
    def digest(self) -> str:
        return self.measured.digest

    @cached_property
    def stored_size(self) -> int:
        """About as many bytes as its approval takes."""
        inner = len(jsontext.dumps(self.inner_arguments))
        return self.keyed.measured.size + self.measured.size + inner
