"""Naming the place in the code where a reading is taken, alike in every pass.

Passes differ: a stand-in takes another path through a library than a real response, and threads
take turns differently. So each stack in each thread or task has a sequence of readings of its own.
"""

import itertools
import os
import sys
from _blake2 import blake2s  # `hashlib` would load OpenSSL
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

import toolcell_jail
from toolcell_jail import layout
from toolcell_jail.guest import patching

_DEPTH = 16
_NOT_THE_CODE = (os.path.dirname(toolcell_jail.__file__), "<string>")
_OWN_CODE = (f"{layout.TOOL}/", f"{layout.FOLDER}/")


class Strand:
    """A thread or task, named after where it was started."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.generators: dict[bytes, Any] = {}  # its own, by the seed of the shared one


MAIN = Strand("")
strand = ContextVar("strand", default=MAIN)
_turns: dict[str, "itertools.count[int]"] = {}
_process = {"name": "", "next": ""}
_waiting: list[Callable[[], None]] = []  # for a second strand
_has_strands = False


def here() -> str:
    """A short name for the current stack, in the current thread or task."""
    frames: list[Any] = [_process["name"], strand.get().name]
    frame: FrameType | None = sys._getframe(1)
    while frame and len(frames) < 2 * _DEPTH:
        if not (file := frame.f_code.co_filename).startswith(_NOT_THE_CODE):
            frames += file, frame.f_lasti
        frame = frame.f_back
    return short(ascii(frames))


def short(name: str) -> str:
    return blake2s(name.encode(), digest_size=8).hexdigest()


def process() -> str:
    """Empty, except in a fork."""
    return _process["name"]


def next_turn(kind: str) -> str:
    """A name that no other visit to any place has."""
    place = kind + here()
    return f"{place}.{next(_turns.setdefault(place, itertools.count()))}"


def is_own_code() -> bool:
    """Whether the tool's own code called, and not a library."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_CODE):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_OWN_CODE)


def is_in_an_import() -> bool:
    """Whether a library's top-level code is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_code.co_filename.startswith(_OWN_CODE):
            return False
        frame = frame.f_back
    return frame is not None and not frame.f_code.co_filename.startswith(_NOT_THE_CODE + _OWN_CODE)


def before_a_second_strand(prepare: Callable[[], None]) -> None:
    """Or now, if there has been one."""
    if _has_strands:
        prepare()
    else:
        _waiting.append(prepare)


def follow_threads_and_tasks() -> None:
    os.register_at_fork(
        before=lambda: _process.update(next=next_turn("fork")),
        after_in_child=lambda: _process.update(name=_process["next"]),
    )
    patching.apply(
        {
            "threading": _patch_threads,
            "concurrent.futures.thread": _patch_pools,
            "asyncio.base_events": _patch_tasks,
        }
    )


def _in_new_strand(function: Callable[..., Any]) -> Callable[..., Any]:
    global _has_strands
    name, _has_strands = next_turn("strand"), True
    while _waiting:
        _waiting.pop()()

    def run(*arguments: Any, **named: Any) -> Any:
        token = strand.set(Strand(name))
        try:
            return function(*arguments, **named)
        finally:
            strand.reset(token)

    return run


def _patch_threads(threading: Any) -> None:
    start = threading.Thread.start

    def start_strand(self: Any) -> None:
        self.run = _in_new_strand(self.run)
        start(self)

    threading.Thread.start = start_strand


def _patch_pools(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    def submit_strand(self: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        return submit(self, _in_new_strand(function), *arguments, **named)

    module.ThreadPoolExecutor.submit = submit_strand


def _patch_tasks(module: Any) -> None:
    create = module.BaseEventLoop.create_task

    def create_strand(*arguments: Any, **named: Any) -> Any:
        return _in_new_strand(create)(*arguments, **named)  # a task copies the current context

    module.BaseEventLoop.create_task = create_strand
