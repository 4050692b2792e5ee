"""Preparing a zygote, so that its forks find the guest's paths imported and already run."""

import gc
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest import jobs
from toolcell_jail.guest.results import pictures

_ROUNDS = 10  # enough for the interpreter to specialize the code, which writes to it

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
_SMALL_MODEL = """
from pydantic import BaseModel

class Item(BaseModel):
    name: str
    count: int

def sample(item: Item) -> str:
    return item.name
"""
_SMALL_TABLE = """
import pandas as pd

def sample(rows: list[dict]) -> int:
    return len(pd.DataFrame(rows).groupby("key"))
"""
_TABLE = """
import pandas as pd

def sample(rows: list[dict]) -> dict:
    groups = pd.DataFrame(rows).groupby("key")
    return {"sums": groups["count"].sum().to_dict(), "means": groups.mean()}
"""

_steps: list[tuple[bytes, bytes, dict[str, Any]]] = []  # of the heaviest library, small ones first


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


def warm_zygote(preloaded: Sequence[str]) -> None:
    """Run a fixed, trusted workload over the libraries that are loaded."""
    pictures.install(layout.WORK)
    gc.collect()
    gc.freeze()  # as in a fork, where a job looks through the objects that it made
    _warm_up([_PLAIN], _PLAIN_PLAN, {"text": " A ", "counts": [1, 2]})
    _warm_up_runs()
    if "pydantic" in preloaded:
        for source in (_PLAIN, _MODEL):
            _run(source.encode(), b"", {"do": "compile"})
        item = {"name": "a", "count": 1, "price": 1.5, "tags": ["b"]}
        _warm_up([_SMALL_MODEL, _MODEL], _MODEL_PLAN, {"item": item})
    if "pandas" in preloaded:
        rows = [{"key": key, "count": 1, "share": 0.5} for key in "aba"]
        _warm_up([_SMALL_TABLE, _TABLE], {}, {"rows": rows})
        code, arguments, head = _steps[-1]
        for _ in range(_ROUNDS):  # here only: most calls return no DataFrame, and need no copy
            _run(code, arguments, head | {"spill": ("/nonexistent", 1 << 20)})


def warm_fork(job_has_come: Callable[[], object]) -> None:
    """Repeat the end of the warm-up, so that a waiting fork copies its pages ahead of time."""
    for step in _steps:
        if job_has_come():
            return
        _run(*step)


def reseed() -> None:
    """Give a fork random numbers of its own."""
    for name in ("random", "numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed()


def _warm_up(sources: list[str], plan: dict[str, Any], arguments: dict[str, Any]) -> None:
    blank: dict[str, Any] = {key: [] for key in ("helpers", "positional", "adapted", "fields")}
    head = {"do": "call", "plan": {**blank, "context": False, "shapes": {}, **plan}}
    text = json.dumps(arguments).encode()
    cached = {**head, "cached": True}
    _steps[:] = [(_run(source.encode(), text, head), text, cached) for source in sources]
    for _ in range(_ROUNDS):
        warm_fork(lambda: False)


def _warm_up_runs() -> None:
    main = sys.modules["__main__"]
    for _ in range(_ROUNDS):
        _run(b"n = 1\nn + 1", b"", {"do": "call", "plan": {"run": True, "variables": []}})
    sys.modules["__main__"] = main


def _run(code: bytes, arguments: bytes, head: dict[str, Any]) -> bytes:
    channel = _BytecodeChannel()
    fixed = {"name": "sample", "warm_up": True, "folder": "/nonexistent", "max_result": 1 << 20}
    jobs.run({**fixed, "code_size": len(code), **head}, code + arguments, channel)
    sys.modules.pop("tool_sample", None)
    return channel.bytecode
