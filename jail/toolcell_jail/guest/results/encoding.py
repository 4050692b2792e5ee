"""Turning what a tool returned into JSON. docs/writing-tools.md lists each form."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from enum import Enum
from itertools import tee
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest.arguments.convert import format_path
from toolcell_jail.guest.datasets.kinds import CannotStore, kind_of
from toolcell_jail.guest.datasets.sending import (
    Datasets,
    is_too_large,
    least_json_size,
    least_json_values,
)
from toolcell_jail.guest.failures import NoJsonForm, Refusal, well_formed
from toolcell_jail.guest.results import dataframes, models, pictures, scalars

MAX_DEPTH = 100
_INFINITY = float("inf")
_TOO_MANY_DIGITS = 10**4300
_SMALLER = (
    "Return less, or write it to a file. "
    "Rows or numbers can be a DataFrame or a numpy array, which goes by reference."
)
_AS_IT_IS = frozenset({str, bool, type(None)})

_encode = protocol.to_json
_encode_sorted = json.JSONEncoder(sort_keys=True).encode
_key_may_not_be_text = re.compile(r'":(?:(?<=\d":)|(?<=true":|null":)|(?<=false":))').search

Spill = tuple[str, int]  # the arguments of `Datasets`


class Encoder:
    _datasets: Datasets | None = None
    iterators: dict[int, Iterator[Any]] | None = None  # shared by encoders that get the same value
    _missing, _first_missing = 0, ""

    def __init__(
        self, limit: int, spill: Spill | None = None, root: str = "result", for_code: bool = False
    ) -> None:
        """Without `spill`, a dataset is only its JSON. `for_code`: the dataset itself is wanted."""
        self._for_code = for_code
        self.limit = limit
        self._spill = spill
        self.warnings: list[str] = []
        self.path: list[str | int] = [root] if root else []
        self._root = len(self.path)
        self._modes: dict[type, str] = {}  # how pydantic is to dump each class of model
        self._drawn: dict[Any, str] = {}  # the file of each figure
        self._parents: list[int] = []  # the ids of the values that the current one is inside

    def encode(self, value: Any) -> bytes:
        if not (text := plain_json(value)):
            text = _encode(value := self.plain(value))
        if self._datasets:
            if is_too_large(text, self.limit):
                text = _encode(self._datasets.shrink(value, plain_form))
                self._missing *= "null" in text
            self._datasets.finish()
        if self._missing:
            self.warnings.append(
                f"NaN, NaT or NA became null in {self._missing} place(s), "
                f"first at {self._first_missing}."
            )
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            self.warnings.append("The result held lone surrogates, which became U+FFFD.")
            encoded = well_formed(text).encode()
        self.check_size(len(encoded), self._datasets.cause if self._datasets else "")
        return encoded

    @property
    def head(self) -> dict[str, Any]:
        """What goes with the JSON that `encode` gave."""
        head: dict[str, Any] = {"warnings": self.warnings} if self.warnings else {}
        if self._datasets:
            head["datasets"] = self._datasets.sent
        return head

    def datasets(self) -> Datasets | None:
        if self._spill and not self._datasets:
            self._datasets = Datasets(*self._spill)
        return self._datasets if self._spill else None

    def discard_datasets(self) -> list[tuple[list[str | int], Any]]:
        """Remove their files. Returns each with its path."""
        return self._datasets.discard() if self._datasets else []

    def check_size(self, size: int, cause: str = "") -> None:
        if size > self.limit:
            advice = f"It cannot go by reference: {cause}." if cause else _SMALLER
            raise self._too_large(
                f"is larger than the limit of {self.limit / (1 << 20):g} MB. {advice}"
            )

    def _too_large(self, how: str) -> Refusal:
        return Refusal("resource_limit", f"The result {how}", limit="result_mb")

    def refuse(self, cause: str) -> Refusal:
        where = format_path(self.path[:20])
        return Refusal("invalid_output", f"{where}: {cause}", path=where)

    def _note_missing(self) -> None:
        self._missing += 1
        if self._missing == 1:
            self._first_missing = format_path(self.path)

    def plain(self, value: Any) -> Any:
        """The value as lists, dicts, text, finite numbers, booleans and None."""
        kind = type(value)
        if kind in _AS_IT_IS:
            return value
        if kind is int:
            if abs(value) >= _TOO_MANY_DIGITS:
                raise self.refuse("the integer has over 4,300 digits. Return it as hex text.")
            return value
        if kind is float:
            if abs(value) == _INFINITY:
                raise self.refuse("infinity has no JSON form. Return None or text instead.")
            return value if value == value else self._note_missing()

        if id(value) in self._parents:
            raise self.refuse("the value contains itself, and JSON cannot hold a cycle.")
        if len(self.path) > MAX_DEPTH or len(self._parents) > 3 * MAX_DEPTH:
            raise self.refuse(f"the value is nested deeper than the limit of {MAX_DEPTH} levels.")
        self._parents.append(id(value))
        if kind is dict:
            value = self._mapping(value.items())
        elif kind is list or kind is tuple:
            value = self._sequence(value)
        else:
            try:
                value = self._other(value)
            except NoJsonForm as error:
                raise self.refuse(str(error)) from error
        self._parents.pop()
        return value

    def _mapping(self, items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key, item in items:
            name = key if type(key) is str else self.key(key)
            if name in plain:
                raise self.refuse(f"two keys would both be {_encode(name[:80])} in JSON.")
            self.path.append(name)
            plain[name] = item if type(item) in _AS_IT_IS else self.plain(item)
            self.path.pop()
        return plain

    def key(self, key: Any) -> str:
        name = self.plain(key)
        if isinstance(name, list | dict):
            raise self.refuse(f"a key of type {type(key).__name__} has no JSON form. Use text.")
        return name if isinstance(name, str) else _encode(name)

    def _other(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "__pydantic_serializer__"):
            return self.plain(models.dump(value, self._modes, self._only_json))
        if isinstance(value, Enum):
            return self.plain(value.value)
        if kind_of(kind) and (datasets := self.datasets()):
            return self._dataset(value, datasets)
        if (simpler := dataframes.simplify(value, self.key)) is not value:
            return self.plain(simpler)
        if name := pictures.save(value, self._drawn):
            return name
        if isinstance(value, str | int | float | bytes | bytearray | memoryview):
            return self.plain(scalars.simplify(value))
        if hasattr(kind, "__dataclass_fields__"):
            fields = sys.modules["dataclasses"].fields(value)
            return self._mapping((field.name, getattr(value, field.name)) for field in fields)
        if isinstance(value, Mapping):
            return self._mapping(value.items())
        if isinstance(value, Set) and not isinstance(value, MappingView):
            return _in_order(self.plain(list(value)))
        is_file = scalars.is_a(value, "io", "IOBase")
        if self.iterators is not None and isinstance(value, Iterator) and not is_file:
            self.iterators[id(value)], value = tee(self.iterators.get(id(value), value))
        if isinstance(value, Iterator | Sequence | MappingView) and not is_file:
            return self._collect(value)  # type: ignore[arg-type]
        return self.plain(scalars.simplify(value))

    def _dataset(self, value: Any, datasets: Datasets) -> Any:
        try:
            stand_in = datasets.add(self.path[self._root :], value, plain_form)
        except CannotStore as error:
            too_many = least_json_values(value) > protocol.MAX_JSON_VALUES
            if too_many or least_json_size(value, plain_form, self.limit) > self.limit:
                raise self._too_large(
                    f"is too large for JSON, and cannot go by reference: {error}."
                ) from error
            stand_in = None
        if stand_in is not None:
            return stand_in
        missing, depth, parents = self._missing, len(self.path), len(self._parents)
        try:
            return self._only_json(dataframes.simplify(value, self.key))
        except (Refusal, NoJsonForm):  # as with infinity, or a repeated label
            if self._for_code:
                with suppress(CannotStore):
                    if (
                        stand_in := datasets.without_json(self.path[self._root : depth], plain_form)
                    ) is not None:
                        del self.path[depth:], self._parents[parents:]
                        return stand_in
            raise
        finally:
            if self._for_code:  # its copy keeps each NaN
                self._missing = missing

    def _only_json(self, value: Any) -> Any:
        """For what is inside a dataset, or at a path that only pydantic knows."""
        spill, self._spill = self._spill, None
        try:
            return self.plain(value)
        finally:
            self._spill = spill

    def _collect(self, items: Iterable[Any]) -> list[Any]:
        collector = Collector(self)
        for item in items:
            collector.add(item)
        return collector.items

    def _sequence(self, items: Iterable[Any]) -> list[Any]:
        plain = []
        self.path.append(0)
        for self.path[-1], item in enumerate(items):
            plain.append(item if type(item) in _AS_IT_IS else self.plain(item))
        self.path.pop()
        return plain


class Collector:
    """Gathers what a generator yields, and stops it once that passes the size limit."""

    def __init__(self, encoder: Encoder) -> None:
        self.items: list[Any] = []
        self._encoder = encoder
        self._size = 0

    def add(self, item: Any) -> None:
        encoder = self._encoder
        encoder.path.append(len(self.items))
        item = encoder.plain(item)
        encoder.path.pop()
        self.items.append(item)
        self._size += 1 + len(_encode(item) if isinstance(item, list | dict) else str(item))
        if self._size > encoder.limit:
            encoder.check_size(self._size)


def plain_form(value: Any) -> Any:
    return Encoder(sys.maxsize).plain(value)


def plain_key(label: Any) -> str:
    return Encoder(sys.maxsize).key(label)


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return items


def plain_json(value: Any) -> str | None:
    """The usual case, done wholly in C. None when the value needs a closer look."""
    try:
        text = _encode(value)
        if "{" in text and _key_may_not_be_text(text):
            _encode_sorted(value)  # fails on keys of mixed types, where 1 and "1" could collide
    except (TypeError, ValueError, RecursionError):
        return None
    return text
