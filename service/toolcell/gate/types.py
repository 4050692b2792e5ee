"""What the gate is asked about, and what it keeps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.tools.contract import MODES, Mode
from toolcell.tools.version import Version


@dataclass(frozen=True)
class KeyedRequest:
    """A request as it was sent. The same key with another request is a conflict."""

    caller: Caller
    key: str
    tool: str
    request: dict[str, Any]

    @cached_property
    def digest(self) -> str:
        return jsontext.digest(jsontext.canonical([self.tool, self.request]))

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
    def digest(self) -> str:
        facts = [self.version.digest, self.version.runner, self.arguments, self.request]
        return jsontext.digest(jsontext.canonical(facts))
