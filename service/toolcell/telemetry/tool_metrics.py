"""Prometheus series by workspace and tool. A token sees those of its own workspace only."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import Final

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily

from toolcell.audit.reader import NOT_ERRORS
from toolcell.audit.tool_usage import MOST_TOOLS, OTHER, Used
from toolcell.caller import Caller

IDLE_SECONDS: Final = 3600  # so names change slowly too: Prometheus keeps each one that it saw
_LABELS: Final = ("workspace", "tool")


@dataclass(slots=True)
class _Workspace:
    total: Used = field(default_factory=Used)
    tools: dict[str, Used] = field(default_factory=lambda: defaultdict(Used))
    last_calls: OrderedDict[str, float] = field(default_factory=OrderedDict)  # the oldest first

    def label_for(self, tool: str, now: float) -> str:
        """The tool's name, if it has one of the places or can take that of an idle tool."""
        if tool not in self.last_calls and len(self.last_calls) >= MOST_TOOLS:
            idlest, last_call = next(iter(self.last_calls.items()))
            if now - last_call < IDLE_SECONDS:
                return OTHER
            del self.last_calls[idlest], self.tools[idlest]
        self.last_calls[tool] = now
        self.last_calls.move_to_end(tool)
        return tool


@dataclass(eq=False, slots=True)
class _Snapshot:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class ToolMetrics:
    """Not safe for threads."""

    def __init__(self) -> None:
        self._workspaces: dict[str, _Workspace] = defaultdict(_Workspace)

    def add(self, name: str, tool: str | None, outcome: str, duration_us: int, now: float) -> None:
        workspace, failed = self._workspaces[name], outcome not in NOT_ERRORS
        workspace.total.add(1, failed, duration_us)
        label = workspace.label_for(tool, now) if tool else OTHER
        workspace.tools[label].add(1, failed, duration_us)

    def shown_to(self, caller: Caller) -> CollectorRegistry:
        workspace = self._workspaces[caller.workspace]
        # A session's tools are private, but not from those who may answer any approval.
        sees_names = "answer approvals" in caller.rights and caller.coverage is None
        tools = workspace.tools if sees_names else {OTHER: workspace.total}
        calls, errors, seconds = (
            CounterMetricFamily(f"toolcell_tool_{name}", text, labels=_LABELS)
            for name, text in (
                ("calls", "Calls of a tool."),
                ("errors", "Calls of a tool that failed."),
                ("seconds", "Time that the calls of a tool took."),
            )
        )
        for tool, used in tools.items():
            labels = (caller.workspace, tool)
            calls.add_metric(labels, used.calls)
            errors.add_metric(labels, used.errors)
            seconds.add_metric(labels, used.duration_us / 1e6)
        registry = CollectorRegistry()
        registry.register(_Snapshot([calls, errors, seconds]))
        return registry
