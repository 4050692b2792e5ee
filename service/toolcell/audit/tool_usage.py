"""How much each tool is used. Callers choose tools' names, so only a few names are ever kept."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Final

from toolcell.models import View

MOST_TOOLS: Final = 50  # for each workspace
OTHER: Final = "(other)"  # stands for all the rest; no tool can have this name


class ToolUsage(View):
    tool: str
    calls: int
    errors: int
    seconds: float
    """From lookup to record, summed over the calls."""


@dataclass(slots=True)
class Used:
    calls: int = 0
    errors: int = 0
    duration_us: int = 0

    def add(self, calls: int, errors: int, duration_us: int) -> None:
        self.calls += calls
        self.errors += errors
        self.duration_us += duration_us

    def view(self, tool: str) -> ToolUsage:
        seconds = self.duration_us / 1e6
        return ToolUsage(tool=tool, calls=self.calls, errors=self.errors, seconds=seconds)


def busiest(tools: Mapping[str, Used]) -> dict[str, Used]:
    """The most called first, and then the sum of the rest."""
    names = sorted(tools.keys() - {OTHER}, key=lambda name: (-tools[name].calls, name))
    kept, rest = {name: tools[name] for name in names[:MOST_TOOLS]}, Used()
    for name in tools.keys() - kept.keys():
        rest.add(*astuple(tools[name]))
    return kept | {OTHER: rest} if rest.calls else kept
