"""Harmless probes, from `policies/probes.toml`: attempts that are denied but fail no call."""

from fnmatch import fnmatchcase
from typing import Any

from toolcell_jail.warden.errors import printable

MAX_NOTES = 50


class Probes:
    """Matches one call's denied attempts against the list, and notes them for its record."""

    def __init__(self, policy: list[dict[str, Any]]) -> None:
        self._policy = policy
        self.notes: list[str] = []

    def is_harmless(self, action: str, target: str) -> bool:
        """`action` is "read", "fopen" (a read from C), "write", "connect", "run" or "syscall"."""
        for probe in self._policy:
            if any(fnmatchcase(target, pattern) for pattern in probe.get(action, ())):
                if probe.get("noted", True):
                    self.note(f"{action} {target}")
                return True
        return False

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES and (text := printable(text)) not in self.notes:
            self.notes.append(text)
