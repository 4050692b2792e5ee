"""What Python does at a normal exit, for a process that is killed as soon as it has answered.

Without it, a file that the tool never closed would come back cut short.
"""

import _thread
import atexit
import ctypes
import errno
import gc
import io
import os
import stat
import sys
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from toolcell_jail.guest import loading, postponed

# An object with one of these may have work left: a file, a log handler, a `weakref.finalize`.
_SIGNS = ("__del__", "close", "atexit")
ORDINARY = {
    *(dict, list, tuple, set, frozenset, type, str, int, float, bool, type(None)),
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType),
    *(types.CellType, types.GenericAlias),
}
# Outermost first, so that each layer can still write to the one beneath it.
_LAYERS = (io.TextIOBase, io.BufferedIOBase, io.BufferedWriter | io.BufferedRandom, io.RawIOBase)
_CONTAINERS = (list, dict, set, frozenset, tuple)
_LOCK_SECONDS = 0.1
_LARGE = 1000  # members
_fflush = ctypes.CDLL(None).fflush

# In a snapshot of a version: see `set_aside_tables`.
_tables: list[Any] = []
_has_frozen_work = False


def flush_c_streams() -> None:
    """What C code has printed, or written to a `FILE` that it left open."""
    _fflush(None)


def count_exit_functions() -> int:
    """Without those of a postponed step, which belong to an import that came before the job."""
    return atexit._ncallbacks() - postponed.exit_functions


def is_needed(module: str, exit_functions: int) -> bool:
    """`exit_functions` is how many there were before the job.

    The zygote's objects are frozen, so this sees only the few that the job made.
    """
    if _has_frozen_work or _thread._count() or count_exit_functions() != exit_functions:
        return True
    scope = getattr(sys.modules.get(module), "__dict__", {})  # for those that gc does not track
    kinds = {*map(type, gc.get_objects()), *map(type, scope.values())} - ORDINARY
    return any(sign in vars(base) for kind in kinds for base in kind.__mro__ for sign in _SIGNS)


def set_aside_tables(module: str, exit_functions: int) -> None:
    """Spare each call's end from searching and freeing what the tool's top-level code has built."""
    global _has_frozen_work
    objects = gc.get_objects() + list(vars(sys.modules[module]).values())
    if _any_needs_finalizing(objects):
        return  # only the collector runs those in the right order
    classes = set(map(type, objects))
    kinds = {kind: base for kind in classes for base in _CONTAINERS if issubclass(kind, base)}
    _tables.extend(
        each for each in objects if (base := kinds.get(type(each))) and base.__len__(each) > _LARGE
    )
    needed = is_needed(module, exit_functions)
    if _tables or not needed:
        _has_frozen_work = needed
        gc.freeze()


def _any_needs_finalizing(objects: list[Any]) -> bool:
    """Whether freeing one would run Python code: a `__del__`, or a generator's `finally`."""
    classes = set(map(type, objects))
    finalizers = (vars(base).get("__del__") for kind in classes for base in kind.__mro__)
    return types.FunctionType in map(type, finalizers) or (
        types.GeneratorType in classes
        and any(type(each) is types.GeneratorType and each.gi_suspended for each in objects)
    )


def flush_log_handlers() -> None:
    """All that is done for a call that has failed: its files are not kept, but its logs are."""
    if logging := sys.modules.get("logging"):
        with suppress(Exception):
            handlers = filter(None, (each() for each in list(logging._handlerList)))
            # Another thread might hold one's lock until the time limit.
            if all(each.lock.acquire(timeout=_LOCK_SECONDS) for each in handlers if each.lock):
                logging.shutdown()


def shut_down() -> None:
    """The caller must hold no tool, and the process can run no other."""
    if threading := sys.modules.get("threading"):
        threads_at_work()
        threading._shutdown()
        vars(threading)["excepthook"] = lambda _: None  # daemon threads lose their globals next
    atexit._run_exitfuncs()
    # Held meanwhile: the collector might close a file before the archive that writes to it.
    files = open_files()
    if _tables and _any_needs_finalizing(gc.get_objects()):  # it may be in one of them
        _tables.clear()
    _drop_modules()
    _finalize_survivors()
    flush(files)
    files.sort(key=_layer, reverse=True)
    while files:
        _finish(files.pop().close)


def threads_at_work() -> list[Any]:
    """The threads that an exit waits for. The logs name them, in case the call then times out."""
    threading = sys.modules["threading"]
    exempt = {threading.current_thread(), threading.main_thread()}
    for module, pools in (("thread", "_threads_queues"), ("process", "_threads_wakeups")):
        exempt.update(getattr(sys.modules.get(f"concurrent.futures.{module}"), pools, ()))
    threads = [each for each in threading.enumerate() if not each.daemon and each not in exempt]
    for thread in threads:
        with suppress(Exception):  # the tool closed the stream
            print(f"Waiting for the non-daemon thread {thread.name}.", file=sys.stderr)
    return threads


def open_files() -> list[Any]:
    """The file objects that are open for writing, without pipes and sockets, which may block."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase)}
    return [each for each in objects if type(each) in kinds and _is_written(each)]


def flush(files: Iterable[Any]) -> None:
    for file in sorted(files, key=_layer):
        _finish(file.flush)


def _is_written(file: Any) -> bool:
    try:
        return not file.closed and file.writable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # no descriptor of its own, as with a member of an archive
        return True
    except Exception:
        return False


def _layer(file: Any) -> int:
    return max((n for n, layer in enumerate(_LAYERS) if isinstance(file, layer)), default=1)


def _finish(step: Any) -> None:
    try:
        step()
    except Exception as error:  # Python ignores these at exit, but a full disk must fail the call
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
            raise


class _Globals:
    """Lives in a module's globals, to tell whether they outlast the module."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        scope["__globals_of_tool__"] = self


def _drop_modules() -> None:
    import weakref

    names = [name for name in list(sys.modules) if loading.is_tool_module(name)]
    scopes = (getattr(sys.modules.pop(name), "__dict__", None) for name in names)
    dropped = [weakref.ref(_Globals(scope)) for scope in scopes if type(scope) is dict]
    gc.collect()
    for survivor in filter(None, (each() for each in dropped)):
        scope = survivor.scope  # held by something else, such as a cache in `typing`
        for name in reversed(list(scope)):
            scope.pop(name, None)
        gc.collect()


def _finalize_survivors() -> None:
    """An exit would go on to drop the libraries, and so all that they hold."""
    objects = gc.get_objects()
    finalizers = {kind: getattr(kind, "__del__", None) for kind in set(map(type, objects))}
    for each in objects:
        finalizer = finalizers[type(each)]
        if isinstance(finalizer, types.FunctionType) and not isinstance(each, io.IOBase):
            _finish(types.MethodType(finalizer, each))
