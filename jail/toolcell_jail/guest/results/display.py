"""The last value of one-off code: as JSON where that reads well, and else as Python shows it."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest import patching
from toolcell_jail.guest.datasets.kinds import CannotStore, kind_of
from toolcell_jail.guest.datasets.sending import Path, least_json_size
from toolcell_jail.guest.failures import Refusal
from toolcell_jail.guest.results import pictures
from toolcell_jail.guest.results.encoding import Encoder, Spill, plain_form
from toolcell_jail.guest.results.scalars import is_a

Encoded = tuple[bytes, dict[str, Any]]  # JSON, and the head that goes with it

_MOST_ROWS = 60  # pandas shows only the first and last five of a longer table
_MOST_ELEMENTS = 1000  # and numpy only the corners of a larger array
_MOST_FOR_TEXT = 1 << 20  # bytes of JSON; a larger dataset shows as a preview, with its dtypes
_DATA = (list, tuple, dict, set, float)
_WIDE = {"display.width": 10_000, "display.max_columns": 50}
_EXACT = {
    "display.max_colwidth": 100,
    "display.float_format": "{:.12g}".format,  # its own would show a total as 1.234568e+07
}


def encode(value: Any, limit: int, spill: Spill | None) -> Encoded:
    if pictures.is_drawing(value):  # its figure comes back among the files
        value = None
    value = _with_names(value)
    # A person or a model reads this, so a dataset inside it need not have much JSON.
    spill = spill and (spill[0], min(spill[1], protocol.MAX_INNER_JSON))
    iterators: dict[int, Iterator[Any]] = {}
    causes: list[str] = []
    warnings: list[str] = []

    def attempt(whole: Any, encoder: Encoder) -> Encoded | None:
        encoder.iterators = iterators
        try:
            return encoder.encode(_readable(whole, encoder)), encoder.head
        except Refusal as refusal:
            if refusal.code != "invalid_output":
                raise
            causes.append(str(refusal))
        encoder.discard_datasets()
        return None

    def instead_of(part: Any, cause: str) -> str:
        if isinstance(part, _DATA) and not warnings:  # nobody expects JSON of other objects
            warnings.append(f"Data is shown as text, and `refs` would pass that text. {cause}")
        return as_text(part)

    def or_text(key: Any, member: Any) -> Any:
        has_json = attempt([member], trial := Encoder(limit, spill))
        trial.discard_datasets()
        return (
            member
            if has_json
            else instead_of(member, causes[-1].replace("result[0]", f"result[{key!r}]", 1))
        )

    encoded = attempt(value, Encoder(limit, spill))
    if not encoded and _has_few_members(value):  # one of them should not cost it its tables
        encoded = attempt(_map_members(value, or_text), Encoder(limit, spill))
    encoder = Encoder(limit)
    text, head = encoded or (encoder.encode(instead_of(value, causes[0])), encoder.head)
    if warnings:
        head["warnings"] = [*head.get("warnings", ()), *warnings]
    return text, head


def show(*values: Any) -> None:
    """A notebook's `display`."""
    for value in values:
        print(pictures.save(value, {}) or (value if isinstance(value, str) else as_text(value)))


def as_text(value: Any) -> str:
    if is_a(value, "pandas.io.formats.style", "Styler"):
        return str(value.to_string(max_rows=_MOST_ROWS, max_columns=50))
    if pandas := sys.modules.get("pandas"):
        _set_options(pandas, _WIDE | _EXACT)
    limit = sys.get_int_max_str_digits()
    try:
        sys.set_int_max_str_digits(0)
        return repr(value)
    finally:
        sys.set_int_max_str_digits(limit)


def widen_tables() -> None:
    """In a terminal of the usual 80 columns, pandas would print `...` for most of a table."""
    patching.apply({"pandas": lambda pandas: _set_options(pandas, _WIDE)})


def _set_options(pandas: Any, options: dict[str, Any]) -> None:
    for option, setting in options.items():
        if pandas.get_option(option) == pandas._config.config.get_default_val(option):
            pandas.set_option(option, setting)


def _with_names(value: Any) -> Any:
    """As a list, the result of a statistical test would not say which number is which."""
    is_named = isinstance(value, tuple) and hasattr(value, "_asdict")
    return value._asdict() if is_named else value


def _has_few_members(value: Any) -> bool:
    return type(value) in (tuple, list, dict) and len(value) <= _MOST_ROWS


def _map_members(value: Any, change: Callable[[Any, Any], Any]) -> Any:
    """`change` is given each one's key or index too."""
    if isinstance(value, dict):
        return {key: change(key, member) for key, member in value.items()}
    return [change(index, member) for index, member in enumerate(value)]


def _readable(value: Any, encoder: Encoder) -> Any:
    """Its members too, for a last line such as `table.shape, table.head()`."""

    def shown(key: Any, member: Any) -> Any:
        place = encoder.key(key) if isinstance(value, dict) else key
        # A list's rows keep one form, however many they are.
        return _shown(member if type(value) is list else _with_names(member), encoder, [place])

    return _map_members(value, shown) if _has_few_members(value) else _shown(value, encoder, [])


def _shown(value: Any, encoder: Encoder, path: Path) -> Any:
    if not _reads_better_as_text(value):
        return value
    if kind_of(type(value)) and (datasets := encoder.datasets()):  # so that `refs` passes it on
        is_short = least_json_size(value, plain_form, _MOST_FOR_TEXT) <= _MOST_FOR_TEXT
        try:
            stand_in = datasets.by_reference(path, value, plain_form, as_copy=is_short)
        except CannotStore as error:
            encoder.warnings.append(f"A dataset is only shown, and cannot be passed on: {error}.")
        else:
            if not is_short:
                return stand_in
    return as_text(value)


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
