"""How the end of a compile or a call is written into its entry of the record."""

from typing import Any

from toolcell import jsontext
from toolcell.audit.writer import Entry
from toolcell.errors import ToolcellError
from toolcell.runners.job import Outcome


def note_outcome(entry: Entry, outcome: Outcome, error: ToolcellError | None) -> None:
    report: dict[str, Any] = {}
    if error:
        entry.outcome, report["error"] = error.code, error.to_json()
        if error.code == "jail_violation":
            # In the detail, which outlives retention.
            kept = ("kind", "target", "file", "line")
            entry.detail["violation"] = {k: error.details[k] for k in kept if k in error.details}
    if outcome.probes:
        entry.detail["probes"] = outcome.probes
    if outcome.trace:
        report["trace"] = outcome.trace
    if outcome.logs:
        report |= {"logs": outcome.logs, "logs_cut": outcome.logs_cut}
    entry.report = jsontext.dumps(report) if report else None
