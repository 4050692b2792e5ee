"""What the gate is asked about, and what it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, NamedTuple

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.gate.rules import WriteKind
from toolcell.tools.contract import Mode
from toolcell.tools.version import Version

SUMMARY_LENGTH: Final = 120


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
    is_new: bool = False  # the service has just made the key, so nothing is stored under it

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
    """What that request would run now. An approval holds for this and nothing else."""

    keyed: KeyedRequest
    version: Version
    mode: Mode
    arguments: list[dict[str, Any]]  # name, value, labels, origin, static

    @cached_property
    def measured(self) -> _Measured:
        return self._measure_with(None)

    @property
    def digest(self) -> str:
        return self.measured.digest

    def digest_before_plans(self, outgoing: dict[str, Any] | None) -> str:
        """The action digest of an approval that was stored before there were plans."""
        return self._measure_with(outgoing).digest

    def _measure_with(self, outgoing: dict[str, Any] | None) -> _Measured:
        return _measure([self.version.digest, self.version.runner, self.arguments, outgoing])

    @property
    def stored_size(self) -> int:
        """About as many bytes as its approval takes, without the steps."""
        return self.keyed.measured.size + self.measured.size


@dataclass
class Step:
    """One write. It is a call of `tool`, or else a request through `connection` on `route`."""

    mode: Mode = "read_only"  # it is raised to that of the calls that make it
    tool: str | None = None
    connection: str | None = None
    route: str | None = None
    targets: dict[str, list[Any]] = field(default_factory=dict)
    fluid_targets: list[dict[str, Any]] = field(default_factory=list)
    # Both are None if the call as a whole is the write.
    arguments: list[dict[str, Any]] | None = None  # of the inner call that is it, or makes it
    outgoing: dict[str, Any] | None = None  # that inner call's tool, and the request
    summary: dict[str, Any] = field(default_factory=dict)  # what the caller may be told of it
    kind: WriteKind | None = None  # None if no rule can name it
    key: str | None = None  # the Idempotency-Key that a request carries; its plan chooses it
    own_key: str | None = None  # a digest of the request and of the key that the code gave it

    @property
    def effect(self) -> str:
        """Which kind of write it is."""
        return self.tool or f"{self.connection} {self.route}"

    @cached_property
    def measured(self) -> _Measured:
        return measure_write(self.arguments, self.outgoing, self.fluid_targets)

    @property
    def digest(self) -> str:
        """Two writes are the same if and only if their digests are."""
        return self.measured.digest


def measure_write(
    arguments: list[dict[str, Any]] | None,
    outgoing: dict[str, Any] | None,
    fluid_targets: Sequence[dict[str, Any]] = (),
) -> _Measured:
    # Not the labels, which depend on what other threads of the code happen to have read by then.
    # The digests of files are in the origin, or for a directory in the contents.
    given = [
        [e["name"], e["value"], e["origin"], *e.get("datasets", ()), *e.get("contents", ())]
        for e in arguments or ()
    ]
    # A target that has become fluid since its approval makes another write, which nobody endorsed.
    return _measure([given, outgoing, *fluid_targets])
