"""What the gate is asked about, and what it keeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.tools.contract import Mode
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
    request: dict[str, Any] | None = None  # the one write request that a connection may send

    @cached_property
    def digest(self) -> str:
        facts = [self.version.digest, self.version.runner, self.arguments, self.request]
        return jsontext.digest(jsontext.canonical(facts))
