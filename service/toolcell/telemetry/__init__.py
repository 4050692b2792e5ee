"""Metrics, logs and traces. All three are made from entries of the record, once they commit."""

import logging
import os
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from toolcell import jsontext
from toolcell.audit.writer import Entry
from toolcell.caller import Caller
from toolcell.errors import STATUS, ToolcellError
from toolcell.runners.job import ViolationKind
from toolcell.telemetry.tool_metrics import ToolMetrics

_COUNTED_AT_ONCE = 50  # entries; one at a time, the library's code is never in the CPU's cache
_OUTCOMES = dict.fromkeys(("ok", "dry_run", *STATUS, "other"))
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300, 3600)


class Metrics:
    """The replica's own series hold no name that a caller chose, so they stay few and private."""

    def __init__(self, pool_stats: Callable[[], Mapping[str, int]]) -> None:
        self._uncounted: deque[tuple[str, str, int, str, str | None]] = deque()
        self._tools = ToolMetrics()
        self._counting = threading.Lock()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._entries = Counter(
            "toolcell_entries", "Entries of the record.", ("kind", "outcome"), registry=registry
        )
        self._seconds = Histogram(
            "toolcell_call_seconds", "Time of a call.", buckets=_BUCKETS, registry=registry
        )
        self._violations = Counter(
            "toolcell_violations", "Attempts to leave the jail.", ("kind",), registry=registry
        )
        # `increase()` misses the first event of a series that did not exist before it.
        for kind in get_args(ViolationKind):
            self._violations.labels(kind)
        for kind, outcome in product(("call", "submit"), _OUTCOMES):
            self._entries.labels(kind, outcome)
        pool = Gauge("toolcell_pool", "Cells, and calls that wait.", ("state",), registry=registry)
        for state in pool_stats():
            pool.labels(state).set_function(partial(lambda name: pool_stats()[name], state))

    def observe(self, entry: Entry) -> None:
        self._uncounted.append(
            (entry.kind, entry.outcome, entry.duration_us, entry.workspace, entry.tool)
        )
        if len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._count()
        if violation := entry.detail.get("violation"):
            self._violations.labels(violation["kind"]).inc()

    def render(self, caller: Caller) -> bytes:
        if caller.role == "agent":
            raise ToolcellError("forbidden", "An agent may not read the service's metrics.")
        self._count()
        with self._counting:
            of_tools = self._tools.shown_to(caller)
        return generate_latest(self._registry) + generate_latest(of_tools)

    def _count(self) -> None:
        with self._counting:
            now, counts = time.monotonic(), defaultdict[tuple[str, str], int](int)
            while self._uncounted:
                kind, outcome, duration_us, workspace, tool = self._uncounted.popleft()
                # A tool may declare error codes of its own.
                counts[kind, outcome if outcome in _OUTCOMES else "other"] += 1
                if kind == "call":
                    self._seconds.observe(duration_us / 1e6)
                    self._tools.add(workspace, tool, outcome, duration_us, now)
            for labels, count in counts.items():
                self._entries.labels(*labels).inc(count)


class JsonLog(logging.Handler):
    """One JSON object a line on stderr, written by a thread so that a slow reader stalls no call.

    Past 10,000 unwritten lines the oldest are dropped; the record is the place that loses nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[dict[str, Any]] = deque(maxlen=10_000)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, name="log", daemon=True)
        self._writer.start()

    def observe(self, entry: Entry) -> None:
        self._lines.append(
            {
                "time": datetime.now(UTC),
                "level": "info",
                "event": entry.kind,
                "call_id" if entry.kind == "call" else "record_id": entry.id,
                "workspace": entry.workspace,
                "actor": entry.actor,
                "tool": entry.tool,
                "outcome": entry.outcome,
                "duration_ms": entry.duration_us / 1000,
            }
        )

    def emit(self, record: logging.LogRecord) -> None:
        line = {"time": datetime.now(UTC), "level": record.levelname.lower()}
        line["message"] = _encodable(record.getMessage())
        if record.exc_info:
            line["trace"] = _encodable("".join(traceback.format_exception(*record.exc_info)))
        self._lines.append(line)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(1)
        super().close()

    def _keep_writing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(0.2)
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            unwritten = memoryview(jsontext.dumps_lines(lines))
            with suppress(OSError):
                while unwritten:
                    unwritten = unwritten[os.write(2, unwritten) :]


class Traces:
    """A span for each call and submit, under the `traceparent` of the request that made it."""

    def __init__(self) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        name = os.environ.get("OTEL_SERVICE_NAME", "toolcell")
        self.provider = TracerProvider(resource=Resource.create({"service.name": name}))
        self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self.provider.get_tracer("toolcell")

    @staticmethod
    def are_configured() -> bool:
        variables = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        return any(os.environ.get(variable) for variable in variables)

    def observe(self, entry: Entry) -> None:
        if entry.kind in ("call", "submit"):
            entry.context.copy().run(self._send, entry)

    def _send(self, entry: Entry) -> None:
        from opentelemetry.trace import StatusCode

        attributes = {
            "toolcell.id": entry.id,
            "toolcell.workspace": entry.workspace,
            "toolcell.outcome": entry.outcome,
            "toolcell.labels": entry.labels,
        }
        started = time.time_ns() - entry.duration_us * 1000
        span = self._tracer.start_span(
            f"{entry.kind} {entry.tool}", attributes=attributes, start_time=started
        )
        if entry.outcome not in ("ok", "dry_run"):
            span.set_status(StatusCode.ERROR, entry.outcome)
        span.end()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
