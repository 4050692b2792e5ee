"""The jobs after which a process is kept as a snapshot: importing libraries, or loading a tool.

Whatever is refused here is done in each call instead, so a tool cannot tell that it was prepared.
"""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

from toolcell_jail import layout, protocol, start_method
from toolcell_jail.guest import (
    calling,
    failures,
    generators,
    import_warnings,
    jobs,
    native,
    patching,
    postponed,
    rehearsal,
    warmup,
)
from toolcell_jail.guest.channel import FrameLink, JobChannel
from toolcell_jail.guest.ending import shutdown

# The warden sees any other clock, and all entropy.
_UNREPEATABLE = (
    *(time.monotonic, time.perf_counter, time.clock_gettime),
    *(time.monotonic_ns, time.perf_counter_ns, time.clock_gettime_ns),
    os.register_at_fork,
)
# These only time their own steps, for statistics that describe the one compilation.
_TIMING_THEMSELVES = ("numba.core.compiler_machinery", "numba.core.event")
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)

Watch = Callable[[], AbstractContextManager[None]]  # has the warden look at every syscall


class Unrepeatable(failures.Refusal):
    """It did something that each call must do for itself."""

    def __init__(self, reason: str) -> None:
        super().__init__("execution_failed", f"It is not kept, since {reason}.", since=reason)


def prepare(head: dict[str, Any], body: bytes, channel: FrameLink, watched: Watch) -> bool:
    """Do the job and answer it. Returns whether the process should be kept."""
    job_channel, result = JobChannel(channel), b""
    if head["snapshot"] == "rehearsal":
        postponed.run()
        job_channel.answer(protocol.RESULT, {}, rehearsal.rehearse(head, body, job_channel))
        return False
    try:
        rehearsal.compile_patterns(head.get("patterns", []))
        if head["snapshot"] == "libraries":
            result = _import_libraries(head["modules"])
        elif head["snapshot"] == "tool":
            _load_tool(head, body, job_channel, watched)
        elif head["for_run"]:
            os.chdir(layout.FOLDER)
        if any(signal.getitimer(timer)[0] for timer in _TIMERS):
            raise Unrepeatable("it has set a timer")
    except BaseException as error:
        job_channel.answer(protocol.FAILURE, failures.describe(error, head), b"")
        return False
    shutdown.flush_c_streams()
    job_channel.answer(protocol.RESULT, {}, result)
    return True


def reseed() -> None:
    """Give a copy random numbers of its own. `random` and OpenSSL see to theirs."""
    for generator in generators.in_snapshot.values():
        generator.seed()


def _import_libraries(modules: list[str]) -> bytes:
    """Each is "a.b" for `import a.b`, or "a:b" for `from a import b`. Returns `loaded_modules`."""
    before = set(sys.modules)
    with generators.noting(), postponed.collecting(), import_warnings.ahead():
        for each in modules:
            module, _, name = each.partition(":")
            # If it is missing, the tool gets the error from its own import.
            with suppress(ModuleNotFoundError), import_warnings.holding(module):
                __import__(module, fromlist=[name] if name else [])
        warmup.warm_libraries(sys.modules.keys() - before)
    if "numpy.random" in sys.modules.keys() - before:
        generators.in_snapshot["numpy.random"] = sys.modules["numpy.random"]
    if "multiprocessing" in sys.modules:
        start_method.default_to_fork()
    if threading := sys.modules.get("threading"):
        for thread in threading.enumerate()[1:]:  # such as a timer that has been cancelled
            thread.join(0.05)
    gc.collect()
    gc.freeze()
    return json.dumps(loaded_modules(before)).encode()


def loaded_modules(without: set[str]) -> dict[str, bool]:
    """With whether each is a package."""
    modules = list(sys.modules.items())
    return {
        name: "__path__" in getattr(module, "__dict__", ())
        for name, module in modules
        if name not in without
    }


def _load_tool(head: dict[str, Any], body: bytes, channel: JobChannel, watched: Watch) -> None:
    exit_functions = shutdown.count_exit_functions()
    code = jobs.code_of(head, body[: head["code_size"]], channel)
    states = _generator_states()
    rehearsal.note_settings()
    with _refusing_unrepeatable(), watched(), postponed.until_needed():
        tool = jobs.load(head, code)
        calling.prepare(tool, head["plan"])
    if _generator_states() != states:
        raise Unrepeatable("it draws random numbers")
    gc.collect()
    if not head["uses_gc"]:  # or it would miss its own objects
        shutdown.set_aside_tables(tool.module.__name__, exit_functions)
    jobs.keep_loaded(tool, exit_functions)


def _generator_states() -> list[Any]:
    seeded = (*generators.in_snapshot.values(), *filter(None, [sys.modules.get("random")]))
    return [
        each.getstate() if hasattr(each, "getstate") else repr(_numpy_state(each))
        for each in seeded
    ]


def _numpy_state(module: Any) -> tuple[Any, ...]:
    _, keys, *rest = module.get_state()
    return keys.tobytes(), *rest


@contextmanager
def _refusing_unrepeatable() -> Iterator[None]:
    used: list[str] = []

    def noting(function: Any) -> Any:
        @wraps(function)
        def note_and_call(*arguments: Any, **named: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") not in _TIMING_THEMSELVES:
                used.append(function.__name__)
            return function(*arguments, **named)

        return note_and_call

    # Arrow seeds its generator from the processor, where the warden cannot see it.
    patching.apply({"pyarrow.compute": lambda of: setattr(of, "random", noting(of.random))})
    with ExitStack() as stack:
        for builtin in _UNREPEATABLE:
            stack.enter_context(native.redirected(builtin, noting(native.copy_of(builtin))))
        yield
    if used:
        raise Unrepeatable(f"it calls {used[0]}")
