"""The last value of one-off code: as JSON where that reads well, and else as Python shows it."""

import sys
from collections.abc import Iterator
from typing import Any

from toolcell_jail.guest.failures import Refusal
from toolcell_jail.guest.results import pictures
from toolcell_jail.guest.results.encoding import Encoder
from toolcell_jail.guest.results.scalars import is_a

_MOST_ROWS = 60  # pandas shows only the first and last five of a longer table
_MOST_ELEMENTS = 1000  # and numpy only the corners of a larger array
_TABLE_OPTIONS = {
    "display.width": 10_000,
    "display.max_columns": 50,
    "display.max_colwidth": 100,
    "display.float_format": "{:.12g}".format,  # its own would show a total as 1.234568e+07
}


def encode(value: Any, limit: int) -> tuple[bytes, list[str]]:
    encoder = Encoder(limit)
    if not _reads_better_as_text(value):
        try:
            return encoder.encode(_with_members_as_text(value)), encoder.warnings
        except Refusal as refusal:
            if refusal.code != "invalid_output":
                raise
    encoder = Encoder(limit)
    return encoder.encode(as_text(value)), encoder.warnings


def show(*values: Any) -> None:
    """A notebook's `display`."""
    for value in values:
        print(pictures.save(value, {}) or (value if isinstance(value, str) else as_text(value)))


def as_text(value: Any) -> str:
    if pandas := sys.modules.get("pandas"):
        for option, setting in _TABLE_OPTIONS.items():
            if pandas.get_option(option) == pandas._config.config.get_default_val(option):
                pandas.set_option(option, setting)
    return repr(value)


def _with_members_as_text(value: Any) -> Any:
    """For a last line such as `table.shape, table.head()`."""

    def shown(member: Any) -> Any:
        return as_text(member) if _reads_better_as_text(member) else member

    if type(value) not in (tuple, list, dict) or len(value) > _MOST_ROWS:
        return value
    if isinstance(value, dict):
        return {key: shown(member) for key, member in value.items()}
    return list(map(shown, value))


def _reads_better_as_text(value: Any) -> bool:
    if type(value) in (int, str, float, dict, list, type(None)):
        return False
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return True
        if isinstance(value, pandas.Series):
            return len(value) > _MOST_ROWS
    if is_a(value, "numpy", "ndarray"):
        return bool(value.size > _MOST_ELEMENTS)
    # An iterator may have no end, and bytes are looked at to learn what a file holds.
    return isinstance(value, Iterator | range | bytes | bytearray)
