"""Checking a call's arguments and its result against the tool's schemas, outside the jail."""

import difflib
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final, Literal

import msgspec
from cachetools import LRUCache, cached

from toolcell import jsontext
from toolcell.admission import memory_to_parse
from toolcell.errors import ToolcellError
from toolcell.schema import cost, cpu_limit, explain
from toolcell.schema.explain import Mismatch
from toolcell.schema.tree import Schema, Subschema, TooIntricate, is_plain, kind_of

# What may be done in the service's own process. Anything more is done in a limited process.
_QUICK_SECONDS: Final = 0.02
_QUICK_TO_BUILD: Final = 0.05  # seconds
_QUICK_WORK: Final = 8 << 20  # weight times bytes
_QUICK_TO_EXPLAIN: Final = 256 << 10  # bytes
_QUICK_TO_PARSE: Final = 80 << 20  # bytes of objects; about 5 MB of rows
_parse = partial(jsontext.loads, exact=False)

Subject = Literal["arguments", "result"]


class Validator:
    """Built once for a version, from schemas that passed `check_schema`.

    A costly check blocks, so async code calls these methods through `cpu_limit.inline_or_thread`.
    """

    def __init__(self, input_schema: dict[str, Any], output_schema: dict[str, Any]) -> None:
        self._input = _Check(input_schema, "arguments")
        self._output, self._output_schema = _Check(output_schema, "result"), output_schema

    def arguments(
        self,
        arguments: dict[str, Any],
        hidden: Collection[str] = (),
        opaque: Collection[str] = (),
        text: bytes = b"",
    ) -> dict[str, Any]:
        """The arguments, mended as `explain.as_meant` says.

        A refusal never lists a `hidden` name, nor quotes from a `hidden` or `opaque` value.
        Given their JSON `text`, it checks very many values in a limited process.
        """
        private = list(hidden), list(opaque)
        if _has_many_values(text):
            repaired = self._input.run_apart(msgspec.Raw(text), *private)
        else:
            repaired = self._input.run(arguments, *private, size=len(text))
        return arguments if repaired is None else dict(repaired)

    def result(self, raw: bytes) -> bytes:
        """The result, encoded afresh so that no reader can see anything but what was checked."""
        if _has_many_values(raw):
            job = (self._output_schema, _read_result(bytes.decode, raw))
            checked: str = cpu_limit.in_limited_process("result", _check_large_result, *job)
            return checked.encode()
        value = _read_result(_parse, raw)
        self._output.run(value, size=len(raw))
        return jsontext.dumps(value)


class _Check:
    """Holds values to one schema: here if that is sure to be quick, else in a limited process."""

    def __init__(self, document: dict[str, Any], subject: Subject) -> None:
        self._schema, self._subject = _schema_of(document, subject), subject
        self._fits: Callable[[Any], bool] | None = None
        self._weight = 0

    def run(self, value: Any, *private: list[str], size: int | None = None) -> Any:
        """None if the value fits as it is. `private` is passed on to `_repair`."""
        if fits := self._fits or self._build_if_quick():
            if self._weight <= cost.LIGHT and fits(value):
                return None
            size = size or len(jsontext.dumps(value))
            if self._weight * size <= _QUICK_WORK:
                if fits(value):
                    return None
                if size <= _QUICK_TO_EXPLAIN:
                    with suppress(TooIntricate):
                        root = self._schema.start(_QUICK_SECONDS)
                        return _ON_MISMATCH[self._subject](root, value, *private)
        return self.run_apart(value, *private)

    def run_apart(self, value: Any, *private: list[str]) -> Any:
        job = (self._schema.document, self._subject, value, *private)
        return cpu_limit.in_limited_process(f"{self._subject} against the schema", _check, *job)

    def _build_if_quick(self) -> Callable[[Any], bool] | None:
        text = jsontext.dumps(self._schema.document)
        if weight := _weight(self._schema.document) if is_plain(text) else _weight_if_quick(text):
            self._weight, self._fits = weight, self._schema.checker(self._schema.document)
        return self._fits


def _has_many_values(text: bytes) -> bool:
    return len(text) > _QUICK_TO_EXPLAIN and memory_to_parse(text) > _QUICK_TO_PARSE


def _check(document: dict[str, Any], subject: Subject, value: Any, *private: list[str]) -> Any:
    schema = _schema_of(document, subject)
    if schema.checker(schema.document)(value):
        return None
    return _ON_MISMATCH[subject](schema.start(), value, *private)


def _check_large_result(document: dict[str, Any], text: str) -> str:
    value = _read_result(_parse, text.encode())
    _check(document, "result", value)
    return jsontext.dumps(value).decode()


def _read_result(read: Callable[[bytes], Any], raw: bytes) -> Any:
    try:
        return read(raw)
    except ValueError as error:
        message = f"The result is not usable JSON: {error}."
        raise ToolcellError("invalid_output", message, {"path": "result"}) from error


def _weight(document: dict[str, Any]) -> int:
    return cost.weight_of(Schema(document).start())


@cached(LRUCache(20_000), jsontext.digest, threading.Lock())
def _weight_if_quick(text: bytes) -> int:
    """Zero for a schema whose validator takes long to build, which only building it can tell."""
    return int(cpu_limit.in_limited_process("schema", _try_building, jsontext.loads_stored(text)))


def _try_building(document: dict[str, Any]) -> int:
    began = time.process_time()
    Schema(document).checker(document)
    return _weight(document) if time.process_time() - began < _QUICK_TO_BUILD else 0


def _repair(
    root: Subschema, arguments: dict[str, Any], hidden: Collection[str], opaque: Collection[str]
) -> Any:
    try:
        arguments = explain.as_meant(root, arguments)
        if root.fits(arguments):
            return arguments
        mismatch = explain.find(root, arguments)
    except RecursionError:
        mismatch = Mismatch((), arguments)
    if not mismatch.path:
        mismatch = replace(mismatch, names=tuple(n for n in mismatch.names if n not in hidden))
    secret = bool(mismatch.path) and (mismatch.path[0] in hidden or mismatch.path[0] in opaque)
    if secret:  # the keys of an object are part of its value
        path = (mismatch.path[0], *(s if isinstance(s, int) else "*" for s in mismatch.path[1:]))
        mismatch = replace(mismatch, path=path, unknown=None if mismatch.unknown is None else "*")
    raise _refusal("invalid_input", mismatch, quote=not secret)


def _refuse_result(root: Subschema, value: Any) -> None:
    try:
        mismatch = explain.find(root, value, ("result",))
    except RecursionError:
        mismatch = Mismatch(("result",), value)
    raise _refusal("invalid_output", mismatch, quote=False)


# Each looks into a value that does not fit, and returns one that does, or raises.
_ON_MISMATCH: Final[dict[Subject, Callable[..., Any]]] = {
    "arguments": _repair,
    "result": _refuse_result,
}


def _refusal(code: str, mismatch: Mismatch, *, quote: bool) -> ToolcellError:
    name = mismatch.missing if mismatch.unknown is None else mismatch.unknown
    if name is not None:
        return _bad_name(code, mismatch, name)
    path, value = spell(mismatch.path), mismatch.value
    got = kind_of(value)
    shown = got
    if isinstance(value, list):
        shown += f" of {len(value)}"
    elif quote and value is not None and not isinstance(value, dict):
        shown += " " + explain.brief(value)
    elif value is None and code == "invalid_output":
        shown += " (None, NaN, NaT or NA). If that is meant, add `| None` to the annotation"
    message = f"{path or 'arguments'}: expected {mismatch.expected}, got {shown}."
    return ToolcellError(code, message, {"path": path, "expected": mismatch.expected, "got": got})


def _bad_name(code: str, mismatch: Mismatch, name: str) -> ToolcellError:
    path = spell((*mismatch.path, name))
    message = f"{path}: " + (
        "required, but missing." if mismatch.unknown is None else "unknown name."
    )
    if mismatch.unknown is not None:
        for close in difflib.get_close_matches(name[:80], mismatch.names, n=1):
            message += f" Did you mean {close}?"
    message += f" Valid names: {', '.join(mismatch.names)[:2000] or '(none)'}."
    return ToolcellError(code, message, {"path": path, "valid_names": list(mismatch.names)})


def spell(path: explain.Path) -> str:
    """A place in a value, as in `rows[2].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)
    return "".join(steps).removeprefix(".")


def _schema_of(document: Any, subject: str) -> Schema:
    return Schema(document, formats=subject == "arguments", rounded=subject == "result")
