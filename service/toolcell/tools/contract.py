"""A version's contract: what it takes and gives, and how carefully it must be called."""

from collections.abc import Collection
from typing import Any, Final, Literal, get_args

import msgspec

Mode = Literal["read_only", "write", "destructive"]
MODES: Final[tuple[Mode, ...]] = get_args(Mode)


class Guards(msgspec.Struct, frozen=True):
    """What governs one call."""

    mode: Mode
    static_params: tuple[str, ...] = ()


class DeclaredError(msgspec.Struct, frozen=True):
    retryable: bool
    description: str


# Defaults are left out of the stored form, so that a new field changes no existing digest.
class Contract(msgspec.Struct, frozen=True, omit_defaults=True):
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    timeout_ms: int
    mode: Mode | None = None  # None where the author stated none
    title: str = ""
    static_params: tuple[str, ...] = ()
    path_params: tuple[str, ...] = ()
    actions: dict[str, Guards] = {}
    static_result: bool = False
    people_only: bool = False
    connections: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()  # the tools that it may call
    used_from: dict[str, str] = {}  # the owners of those that were other agents', by name
    errors: dict[str, DeclaredError] = {}
    manifest: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None  # the schema of the parameters that its package fills

    @property
    def parameters(self) -> dict[str, Any]:
        properties: dict[str, Any] = self.input_schema.get("properties", {})
        return properties

    @property
    def setting_names(self) -> list[str]:
        return list(self.settings["properties"]) if self.settings else []

    @property
    def strictest_mode(self) -> Mode:
        """The most that a call can do, short of an action that nobody listed."""
        if not self.actions:
            return self.mode or "read_only"
        modes = [self.mode or "read_only", *(guards.mode for guards in self.actions.values())]
        return max(modes, key=MODES.index)

    @property
    def states_mode(self) -> bool:
        return self.mode is not None or bool(self.actions)

    def guards_for(self, action: object = None) -> Guards:
        if not self.actions:
            return Guards(self.mode or "read_only", self.static_params)
        if isinstance(action, str) and (listed := self.actions.get(action)):
            return Guards(listed.mode, self.static_params + listed.static_params)
        every_slot = {name for guards in self.actions.values() for name in guards.static_params}
        return Guards("destructive", self.static_params + tuple(sorted(every_slot)))


def weakening(old: Contract, new: Contract, by_admins: Collection[str]) -> str | None:
    """How `new` guards some call less well than `old` does. `by_admins` lists admins' slots."""
    for name in by_admins:
        if name in old.parameters and name not in new.parameters:
            return f"drops the static slot {name!r}"
    for action in (None, *old.actions, *new.actions):
        before, after = old.guards_for(action), new.guards_for(action)
        where = f" for the action {action!r}" if action else ""
        if MODES.index(after.mode) < MODES.index(before.mode):
            return f"lowers the mode from {before.mode} to {after.mode}{where}"
        if dropped := sorted(set(before.static_params) - set(after.static_params)):
            return f"drops the static slot {dropped[0]!r}{where}"
    return None
