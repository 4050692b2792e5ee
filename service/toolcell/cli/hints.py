"""Commands that are printed for someone to run next. Each must work as it is shown."""

import shlex
import shutil
import sys
from pathlib import Path

from toolcell.cli.options import Role, chosen


def program(*, elsewhere: bool = False) -> str:
    """How to start toolcell here, or `elsewhere`: in a terminal with no active environment."""
    found, own = shutil.which("toolcell"), Path(sys.executable).with_name("toolcell")
    if found and not (elsewhere and sys.prefix != sys.base_prefix and Path(found) == own):
        return "toolcell"
    return shlex.join([str(own)] if own.exists() else [sys.executable, "-m", "toolcell"])


def command(words: str, role: Role | None = None) -> str:
    """For the service that the running command was told of, and in its role unless given one."""
    role = role or chosen.role
    options = [*(() if role == "agent" else ("--as", role)), *chosen.service]
    return f"{program()} {words} {shlex.join(options)}".rstrip()
