"""joblib's tasks work on copies, as they would in its worker processes.

Those are new programs, which a cell forbids, so tasks run in turn in the tool's own process. Forks
would not do: one hangs if a library has started threads, and all would draw the same numbers.
"""

import functools
import importlib
import io
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

Task = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def patch(parallel: Any) -> None:
    # A trusted worker can start programs. Before joblib 1.3, there is no `parallel_config`.
    if parallel.mp is not None or not hasattr(parallel, "parallel_config"):
        return
    # So that `prefer="threads"` and `require="sharedmem"` pass it over, and tasks then share.
    traits = {"uses_threads": False, "supports_sharedmem": False}
    traits["supports_inner_max_num_threads"] = True
    backend = type("CopyingBackend", (parallel.SequentialBackend,), traits)
    as_if_forked = type("ForkLikeBackend", (backend,), {})
    parallel.BACKENDS.update(loky=backend, multiprocessing=as_if_forked)
    parallel.DEFAULT_BACKEND = parallel.DEFAULT_PROCESS_BACKEND = "loky"
    run_all = parallel.Parallel.__call__

    def run(task: Task, largest: int | None, inherits: bool) -> Any:
        if inherits and isinstance(task[0], FunctionType):  # its globals need not pickle
            function, (arguments, named) = task[0], _copy(task[1:], largest)
        else:
            function, arguments, named = _copy(task, largest)
        with parallel.parallel_config("threading"):  # as in a worker, for a loop inside the task
            return _copy(function(*arguments, **named), None)

    def call(self: Any, iterable: Iterable[Task]) -> Any:
        if isinstance(self._backend, backend) and self.n_jobs != 1:
            options = getattr(self, "_backend_kwargs", None) or self._backend_args  # before 1.5
            largest = options["max_nbytes"] if options["mmap_mode"] == "r" else None
            inherits = isinstance(self._backend, as_if_forked)
            iterable = ((run, (task, largest, inherits), {}) for task in iterable)
        return run_all(self, iterable)

    parallel.Parallel.__call__ = call


def _copy(value: Any, largest: int | None) -> Any:
    """As a worker would get it. An array of over `largest` bytes is read-only, and not copied."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    pickler, unpickler = _picklers()
    writer = pickler(stream := io.BytesIO())
    writer.largest, writer.kept = largest, []
    writer.dump(value)
    stream.seek(0)
    reader = unpickler(stream)
    reader.kept = writer.kept
    return reader.load()


@functools.cache
def _picklers() -> tuple[Any, Any]:
    import pickle

    try:
        cloudpickle = importlib.import_module("joblib.externals.cloudpickle")  # before 1.6
    except ModuleNotFoundError:
        cloudpickle = importlib.import_module("cloudpickle")

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if (same := _uncopied(value, self.largest)) is None:
                return super().reducer_override(value)
            self.kept.append(same)
            return _kept, (len(self.kept) - 1,)

    class Unpickler(pickle.Unpickler):
        kept: list[Any]

        def find_class(self, module: str, name: str) -> Any:
            return self.kept.__getitem__ if module == __name__ else super().find_class(module, name)

    return Pickler, Unpickler


def _kept(position: int) -> None:
    """Stands in a pickle for an object that is not copied."""


def _uncopied(value: Any, largest: int | None) -> Any:
    if isinstance(value, type):  # cloudpickle would overwrite the methods of a run's own class
        return value
    module = str(type(value).__module__)
    if module.startswith("toolcell_jail."):  # such as `tools.NAME`
        return value
    if (module == "random" or module.startswith("numpy.random.")) and hasattr(value, "random"):
        return value  # or every task would draw the same numbers
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    owner = value
    while isinstance(owner.base, numpy.ndarray):
        owner = owner.base
    if isinstance(owner, numpy.memmap) and owner.base is not None:  # workers share a mapped file
        return value
    if largest is None or value.nbytes <= largest or value.dtype.hasobject:
        return None
    view = value.view()
    view.flags.writeable = False
    return view
