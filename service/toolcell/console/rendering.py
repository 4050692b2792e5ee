"""The templates, their filters, and the files that every page loads."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from toolcell.console.text import Excerpt, as_editable, marked, marked_prose, spelt_out

ROOT: Final = "/console"
_HERE: Final = Path(__file__).parent
ASSETS: Final = {path.name: path.read_bytes() for path in sorted((_HERE / "static").iterdir())}
_ASSETS_DIGEST: Final = hashlib.sha256(b"".join(ASSETS.values())).hexdigest()[:12]

_ATTEMPTS: Final = {
    "egress": "Tried to reach the network",
    "folder_escape": "Tried to reach a file outside its folder",
    "exec": "Tried to start a program",
    "syscall": "Tried a forbidden system call",
}
_TONES: Final = {
    "good": ("ok", "approved", "succeeded", "allowed", "active"),
    "plain": ("dry_run", "expired", "cancelled", "running", "read_only", "dropped", "unsent"),
    "waiting": (
        *("approval_required", "pending", "write", "sending", "paused"),
        *("partly_sent", "not_sent"),
    ),
}


def _visible(value: Any) -> Any:
    """Runs on all that a template prints, so that no page can forget it."""
    return value if isinstance(value, Markup) else spelt_out(str(value))


def _moment(at: datetime | int) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at / 1000, UTC)


def _ago(at: datetime | int) -> str:
    seconds = (datetime.now(UTC) - _moment(at)).total_seconds()
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if (count := int(abs(seconds) // length)) >= (1 if unit == "min" else 2):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"


def _duration(ms: float | None) -> str:
    if ms is None:
        return "—"
    if ms >= 1000:
        return f"{round(ms / 1000, 1):g} s"
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:.0f} ms"


def size_in_words(count: int) -> str:
    for unit, length in (("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10)):
        if count >= length:
            return f"{count / length:.1f} {unit}"
    return f"{count} B"


def _clip(text: object, length: int = 200) -> str:
    whole = str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"


templates: Final = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {
    "root": ROOT,
    "asset": lambda name: f"{ROOT}/static/{name}?v={_ASSETS_DIGEST}",
}
templates.tests["past"] = lambda at: at is not None and at <= datetime.now(UTC)
templates.filters |= {
    "ago": _ago,
    "attempt": lambda kind: _ATTEMPTS.get(kind, "Tried to leave the jail"),
    "clip": _clip,
    "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    "duration": _duration,
    "editable": as_editable,
    "excerpt": Excerpt.of,
    "marked": marked,
    "marked_prose": marked_prose,
    "segment": lambda text: quote(text, safe=""),
    "size": size_in_words,
    "thousands": "{:,}".format,
    "tone": lambda word: next((tone for tone, words in _TONES.items() if word in words), "bad"),
    "utc": lambda at: f"{_moment(at):%Y-%m-%d %H:%M:%S} UTC",
    "words": lambda code: code.replace("_", " "),
}
