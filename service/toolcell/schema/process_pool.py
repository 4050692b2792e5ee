"""A few processes for checks that may be slow, each under a limit on processor time and memory.

They are new interpreters, not forks, so they never hold the service's keys or its environment.
`concurrent.futures` would pass on that environment, unpickle their answers, and fail every job
when one process is killed. Here a job is one line of JSON each way, and has a process to itself.
"""

import atexit
import gc
import logging
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from toolcell import jsontext
from toolcell.errors import ToolcellError, internal_error

PROCESSES: Final = 4
MAX_SECONDS: Final = 2  # of processor time, and as much again for each 8 MB of a job
MAX_MB: Final = 1024

_TO_START_PYTHON: Final = ("LD_LIBRARY_PATH", "PYTHONHOME")
_TIMERS: Final = {
    signal.SIGPROF: (signal.ITIMER_PROF, 1),
    signal.SIGALRM: (signal.ITIMER_REAL, 15),
}
_free: Final = threading.Semaphore(PROCESSES)
_idle: Final[list[subprocess.Popen[bytes]]] = []

log = logging.getLogger(__name__)


def run(what: str, work: Callable[..., Any], *arguments: Any, seconds: int = MAX_SECONDS) -> Any:
    """Call a module's function on JSON values. Returns its JSON, or raises its ToolcellError."""
    job = jsontext.dumps((f"{work.__module__}:{work.__qualname__}", arguments, seconds))
    with _free:
        ending, content = _exchange(_take(), job, seconds)
    if ending == "returned":
        return content
    if ending == "refused":
        raise ToolcellError(*content)
    if ending == "limit":
        message = f"Checking the {what} takes {content}. Use simpler types or a smaller value."
        raise ToolcellError("resource_limit", message, {"limit": "validation"})
    log.error("The process that was checking the %s crashed: %s", what, content)
    raise internal_error()


def _take() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _stop(process)
        return process
    needed = {name: os.environ[name] for name in _TO_START_PYTHON if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=needed | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C must not end the checks of calls that are finishing
    )


def _exchange(process: subprocess.Popen[bytes], job: bytes, seconds: int) -> Any:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.writelines((job, b"\n"))
        process.stdin.flush()
    if (answer := process.stdout.readline()).endswith(b"\n"):
        _idle.append(process)
        return jsontext.loads_stored(answer)
    _stop(process)
    if -process.returncode in _TIMERS:
        return "limit", f"longer than the limit of {seconds} seconds for each 8 MB"
    return "crashed", f"it ended with status {process.returncode}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        pass  # leaving the block closes its pipes, which ends it, and waits for it


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle[-1].kill()
        _stop(_idle.pop())


def _serve() -> None:
    with suppress(ValueError):  # the host's own limit is lower, or it has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MB << 20, MAX_MB << 20))
    for number in _TIMERS:
        signal.signal(number, signal.SIG_DFL)
    gc.set_threshold(100_000, 100)  # a large value is many objects, and no garbage
    for answer in map(_answer, sys.stdin.buffer):
        sys.stdout.buffer.writelines((answer, b"\n"))
        sys.stdout.buffer.flush()


def _answer(job: bytes) -> bytes:
    try:
        name, arguments, seconds = jsontext.loads_stored(job)
        work = pkgutil.resolve_name(name)
        for timer, factor in _TIMERS.values():
            signal.setitimer(timer, factor * seconds * (1 + len(job) // (8 << 20)))
        return jsontext.dumps(("returned", work(*arguments)))
    except ToolcellError as error:
        return jsontext.dumps(("refused", (error.code, error.message, error.details)))
    except MemoryError:
        return jsontext.dumps(("limit", f"more than the limit of {MAX_MB} MB of memory"))
    except Exception:
        return jsontext.dumps(("crashed", traceback.format_exc()))
    finally:
        for timer, _ in _TIMERS.values():
            signal.setitimer(timer, 0)


if __name__ == "__main__":
    _serve()
