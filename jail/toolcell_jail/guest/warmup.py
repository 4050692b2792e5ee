"""Preparing the zygote and snapshots, so that a call finds the guest's paths already run."""

import gc
import importlib
import json
import os
import sys
from collections.abc import Callable, Set
from contextlib import suppress
from functools import cache, partial
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest import jobs, patching
from toolcell_jail.guest.results import pictures

# Small, and in so many tools that a snapshot for them would be a waste.
_ALWAYS = (
    *("__future__", "bisect", "collections", "copy", "datetime", "functools", "heapq", "itertools"),
    *("json", "math", "operator", "re", "string", "textwrap", "typing", "unicodedata"),
)
# What a module imports only once it is used, and nearly every user needs. A rehearsal finds more,
# but only for a hot tool, and only as far as made-up arguments take it.
_ON_FIRST_USE = {
    "markdown": ("importlib.metadata",),
    "matplotlib.pyplot": ("matplotlib.backends.backend_agg",),
    "numpy": ("numpy.random",),
    "pandas": ("pandas.io.formats.csvs", "pandas.io.formats.string"),
    "PIL.Image": ("PIL.JpegImagePlugin", "PIL.PngImagePlugin"),
    "zipfile": ("encodings.cp437",),
}
_NOWHERE = f"{layout.TOOL}/nowhere"
_ROUNDS = 10  # enough for the interpreter to specialize the code, which writes to it
_sample_job: list[Callable[[], object]] = []

_PLAIN = """
def sample(text: str, counts: list[int], scale: float = 1.0) -> dict[str, list[float]]:
    '''Scale some counts.'''
    return {text.strip().lower(): [count * scale for count in counts]}
"""
_PLAIN_PLAN = {"pure": True, "shapes": {"counts": {"list": ["list", {"float": ["int"]}]}}}
_MODEL = """
from typing import Literal
from pydantic import BaseModel, Field

class Item(BaseModel):
    name: str = Field(min_length=1)
    price: float = 0
    tags: list[str] = []
    size: int | None = None
    kind: Literal["a", "b"] = "a"

def sample(item: Item, times: int = 1) -> Item:
    return Item(**item.model_dump())
"""
_MODEL_PLAN = {"pure": True, "shapes": {"item": {"dict": ["model", "Item"]}}}
_TABLE = """
import pandas as pd

def sample(rows: list[dict]) -> dict:
    groups = pd.DataFrame(rows).groupby("key")
    return {"sums": groups["count"].sum().to_dict(), "means": groups.mean()}
"""


class _BytecodeChannel:
    """A channel that keeps only the bytecode."""

    bytecode = b""

    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None:
        if kind == protocol.FAILURE:
            raise RuntimeError(f"The warm-up failed: {head['trace'] or head['message']}")
        if kind == protocol.BYTECODE:
            self.bytecode = body

    def receive(self) -> None:
        return None


def warm_zygote() -> None:
    for name in _ALWAYS:
        importlib.import_module(name)
    pictures.install(layout.WORK)
    patching.apply({"multiprocessing.resource_tracker": _do_without_tracker})
    gc.collect()
    gc.freeze()  # as in a fork, where a job looks through the objects that it made
    _sample_job.append(_warm_up(_PLAIN, _PLAIN_PLAN, {"text": " A ", "counts": [1, 2]}))
    _warm_up_runs()
    _warm_up_channel()


def warm_fork() -> None:
    """Copy the pages that a job writes first, which is most of what a small one costs."""
    _sample_job[0]()


def warm_libraries(new: Set[str]) -> None:
    """Run a fixed workload over these modules, so that a call finds their first use done."""
    for companion in (each for name, more in _ON_FIRST_USE.items() if name in new for each in more):
        with suppress(ModuleNotFoundError):
            importlib.import_module(companion)
    if "importlib.metadata" in sys.modules:
        with suppress(Exception):  # the tool gets the error from its own search
            _read_entry_points()
    gc.collect()
    gc.freeze()
    if "pydantic" in new:
        for source in (_PLAIN, _MODEL):
            _run(source.encode(), b"", {"do": "compile"})
        _warm_up(_MODEL, _MODEL_PLAN, {"item": {"name": "a", "price": 1.5, "tags": ["b"]}})
    if "pandas" in new:
        rows = [{"key": key, "count": 1, "share": 0.5} for key in "aba"]
        _warm_up(_TABLE, {}, {"rows": rows}, spill=(_NOWHERE, 1 << 20))


@cache
def _read_entry_points() -> None:
    """A search for plugins opens a file of every installed package. No call can change those."""
    metadata = sys.modules["importlib.metadata"]
    kind, wanted = metadata.PathDistribution, "entry_points.txt"
    read = kind.read_text
    found = (each for each in metadata.distributions() if type(each) is kind)
    texts = {str(each._path): read(each, wanted) for each in found}

    def read_text(self: Any, filename: str) -> Any:
        is_known = filename == wanted and str(self._path) in texts
        return texts[str(self._path)] if is_known else read(self, filename)

    kind.read_text = read_text


def _do_without_tracker(resource_tracker: Any) -> None:
    """That program removes the shared memory that a process leaks. In a cell, the warden does."""
    for name in ("ensure_running", "register", "unregister"):
        setattr(resource_tracker, name, lambda *arguments: None)


def _warm_up(
    source: str, plan: dict[str, Any], arguments: dict[str, Any], **more: Any
) -> Callable[[], object]:
    """Returns what does that job once more."""
    blank: dict[str, Any] = {key: [] for key in ("helpers", "positional", "adapted", "fields")}
    head = {"do": "call", "plan": {**blank, "context": False, "shapes": {}, **plan}, **more}
    text = json.dumps(arguments).encode()
    again = partial(_run, _run(source.encode(), text, head), text, {**head, "cached": True})
    for _ in range(_ROUNDS):
        again()
    return again


def _warm_up_runs() -> None:
    main = sys.modules["__main__"]
    for _ in range(_ROUNDS):
        _run(b"n = 1\nn + 1", b"", {"do": "call", "plan": {"run": True, "variables": []}})
    sys.modules["__main__"] = main


def _warm_up_channel() -> None:
    reader, writer = map(protocol.Channel, os.pipe())
    for _ in range(_ROUNDS):
        writer.send(protocol.JOB, {"do": "call"}, b"{}")
        reader.receive()
    os.close(reader.fd)
    os.close(writer.fd)


def _run(code: bytes, arguments: bytes, head: dict[str, Any]) -> bytes:
    channel = _BytecodeChannel()
    fixed = {"name": "sample", "warm_up": True, "folder": _NOWHERE, "max_result": 1 << 20}
    jobs.run({**fixed, "code_size": len(code), **head}, code + arguments, channel)
    sys.modules.pop("tool_sample", None)
    return channel.bytecode
