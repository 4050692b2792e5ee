"""The last value of one-off code: as JSON where that reads well, and else as Python shows it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest.datasets.kinds import CannotStore, kind_of
from toolcell_jail.guest.datasets.sending import Datasets, least_json_size
from toolcell_jail.guest.failures import Refusal
from toolcell_jail.guest.results import pictures
from toolcell_jail.guest.results.encoding import Encoder, Spill, plain_form
from toolcell_jail.guest.results.scalars import is_a

_MOST_ROWS = 60  # pandas shows only the first and last five of a longer table
_MOST_ELEMENTS = 1000  # and numpy only the corners of a larger array
_MOST_FOR_TEXT = 1 << 20  # bytes of JSON; a larger dataset shows as a preview, with its dtypes
_TABLE_OPTIONS = {
    "display.width": 10_000,
    "display.max_columns": 50,
    "display.max_colwidth": 100,
    "display.float_format": "{:.12g}".format,  # its own would show a total as 1.234568e+07
}


def encode(value: Any, limit: int, spill: Spill | None) -> tuple[bytes, dict[str, Any]]:
    # A person or a model reads this, so a dataset inside it need not have much JSON.
    encoder = Encoder(limit, spill and (spill[0], min(spill[1], protocol.MAX_INNER_JSON)))
    if not _reads_better_as_text(value):
        try:
            return encoder.encode(_with_members_as_text(value)), encoder.head
        except Refusal as refusal:
            if refusal.code != "invalid_output":
                raise
            encoder.discard_datasets()
    encoder, head = Encoder(limit), {}
    if spill and kind_of(type(value)) and value.shape:  # so that its value_id passes it on
        datasets = Datasets(*spill)
        with suppress(CannotStore):
            is_short = least_json_size(value, plain_form, _MOST_FOR_TEXT) <= _MOST_FOR_TEXT
            stand_in = datasets.by_reference([], value, plain_form, as_copy=is_short)
            head["datasets"] = datasets.sent
            if not is_short:
                return encoder.encode(stand_in), head
    return encoder.encode(as_text(value)), encoder.head | head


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
    if is_a(value, "pyarrow", "Table") or is_a(value, "polars", "DataFrame"):
        return True
    # An iterator may have no end, and bytes are looked at to learn what a file holds.
    return isinstance(value, Iterator | range | bytes | bytearray)
