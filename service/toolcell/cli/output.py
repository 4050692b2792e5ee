"""All that the commands print. Results go to stdout, and remarks to stderr.

Much of it was written by an agent, so every function here takes plain text and keeps it plain.
"""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, Final, Literal

import typer

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

Tone = Literal["good", "bad", "warn", "dim", "bold", "plain"]
Column = str | Callable[[Any], object]

_STYLES: Final[Mapping[Tone, dict[str, Any]]] = {
    "good": {"fg": "green", "bold": True},
    "bad": {"fg": "red", "bold": True},
    "warn": {"fg": "yellow"},
    "dim": {"dim": True},
    "bold": {"bold": True},
    "plain": {},
}
_NOT_PLAIN_ASCII: Final = re.compile(r"[^\n\t -~]+")
_WIDEST_CELL: Final = 200


def safe(text: object) -> str:
    """Spell out control, bidirectional and invisible characters, as JSON would: `\\u001b`."""
    return _NOT_PLAIN_ASCII.sub(_spell_out, str(text))


def line(text: object) -> str:
    """`safe`, and unable to pose as a further line of output."""
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def say(text: object = "", tone: Tone = "plain", *, err: bool = False) -> None:
    typer.echo(_paint(safe(text), tone), err=err)


def printed(text: str) -> None:
    """What someone's code printed, as whole lines."""
    if text:
        say(text.removesuffix("\n"))


def note(text: object, tone: Tone = "dim") -> None:
    say(_hanging(text), tone, err=True)


def done(text: object) -> None:
    typer.echo(f"{_paint('✓', 'good')} {safe(_hanging(text))}")


def failed(heading: object, text: object, *, err: bool = True) -> None:
    typer.echo(f"{_paint(f'✗ {line(heading)}:', 'bad')} {safe(_hanging(text))}", err=err)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}", "warn")


def show_json(value: Any) -> None:
    """Lossless, since `safe` writes only JSON's own escapes."""
    indent = 2 if sys.stdout.isatty() else None
    typer.echo(safe(json.dumps(value, ensure_ascii=False, indent=indent)))


def fields(rows: Mapping[str, object], *, err: bool = False) -> None:
    """Names and values, one to a line. Empty values are left out."""
    shown = {line(name): cell(value) for name, value in rows.items() if value not in (None, "", [])}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        typer.echo(f"  {_paint(name.ljust(width), 'dim')}  {value}", err=err)


def block(title: object, text: str, *, err: bool = False, diff: bool = False) -> None:
    """Many lines of someone else's text, behind a bar that shows where they end."""
    if not text:
        return
    painted = [_paint(line(title), "bold")]
    for each in safe(text.replace("\r\n", "\n")).removesuffix("\n").split("\n"):
        tones: dict[str, Tone] = {"+": "good", "-": "bad", "@": "dim"} if diff else {}
        painted.append(f"{_paint('│', 'dim')} {_paint(each, tones.get(each[:1], 'plain'))}")
    typer.echo("\n".join(painted), err=err)


def table(items: Sequence[Any], columns: Mapping[str, Column], empty: str = "None.") -> None:
    """A column is a key of each item, or a function of it. Only the last is ever cut short."""
    from rich.cells import cell_len, set_cell_size

    if not items:
        note(empty)
        return
    rows = [[name.upper() for name in columns]] + [
        [cell(item.get(of) if isinstance(of, str) else of(item)) for of in columns.values()]
        for item in items
    ]
    widths = [min(max(map(cell_len, column)), _WIDEST_CELL) for column in zip(*rows, strict=True)]
    if sys.stdout.isatty() and (screen := os.get_terminal_size().columns):
        widths[-1] = max(screen - sum(widths[:-1]) - 2 * len(widths), 40)

    def fit(text: str, width: int) -> str:
        cut = cell_len(text) > width
        return set_cell_size(text, width - 1) + "…" if cut else set_cell_size(text, width)

    heading, *lines = ("  ".join(map(fit, row, widths)).rstrip() for row in rows)
    typer.echo("\n".join([_paint(heading, "dim"), *lines]))


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return line(", ".join(value))
    if isinstance(value, list | dict):
        return line(as_json(value))
    return "" if value is None else line(value)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def when(moment: str | None) -> str:
    """In local time."""
    return datetime.fromisoformat(moment).astimezone().strftime("%F %T") if moment else ""


def size(count: float) -> str:
    """In 1024s, as the policy and the console count."""
    for unit in ("bytes", "kB", "MB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'bytes' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} GB"


@contextmanager
def transfer_bar(name: str, total: int | None) -> Iterator[Callable[[int], object] | None]:
    """Yields what to tell of each count of bytes; None where no bar is worth showing."""
    if not sys.stderr.isatty() or (total is not None and total < 1_000_000):
        yield None
        return
    from rich.progress import DownloadColumn, TransferSpeedColumn

    with _bar(DownloadColumn(binary_units=True), TransferSpeedColumn()) as bar:
        task = bar.add_task(line(name), total=total)
        yield lambda count: bar.advance(task, count)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Yields what to tell of each report. Off a terminal, each becomes a line of stderr."""
    bars: list[Progress] = []

    def report(message: str, percent: float | None) -> None:
        if not sys.stderr.isatty():
            return note(line(message) if percent is None else f"{percent:3.0f}% {line(message)}")
        if not bars:  # most calls report nothing, and never pay for loading this
            from rich.progress import TaskProgressColumn, TimeElapsedColumn

            bars.append(_bar(TaskProgressColumn(), TimeElapsedColumn()))
            bars[0].add_task("", total=None)
            bars[0].start()
        total = None if percent is None else 100
        task = bars[0].task_ids[0]
        return bars[0].update(task, description=line(message), completed=percent, total=total)

    try:
        yield report
    finally:
        for bar in bars:
            bar.stop()


def _bar(*columns: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    rest = Column(ratio=1, no_wrap=True)
    text = TextColumn("{task.description}", markup=False, table_column=rest)
    return Progress(BarColumn(24), *columns, text, console=console, transient=True, expand=True)


def _paint(text: str, tone: Tone) -> str:
    plain = tone == "plain" or os.environ.get("NO_COLOR")
    return text if plain else typer.style(text, **_STYLES[tone])


def _hanging(text: object) -> str:
    return str(text).rstrip("\n").replace("\n", "\n  ")


def _spell_out(found: re.Match[str]) -> str:
    if found[0].isprintable():
        return found[0]
    return "".join(
        each if each.isprintable() or unicodedata.category(each) == "Zs" else _escape(each)
        for each in found[0]
    )


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]
