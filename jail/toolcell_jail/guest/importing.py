"""Compiling a tool's files. In them, `import _text` means the tool's own helper `_text.py`.

Where the process runs no other tool, a helper has its plain name, by which pickle, importlib and
logging look for it. In a worker, or if a library has that name, it is a submodule of the tool's.
"""

import builtins
import sys
from importlib import import_module
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

with_helpers: set[str] = set()  # the names of such tools' modules
plain_names: dict[str, str] = {}  # of top-level helpers, each with the name of its tool's module


def compile_source(source: bytes, path: str) -> CodeType:
    # As text, so that a `coding:` line cannot make it mean other than what a reviewer reads.
    return compile(source.decode().removeprefix("\ufeff"), path, "exec", dont_inherit=True)


def claim_plain_names(package: str, helpers: list[str]) -> None:
    """Before the tool's folder is on the path, where each would be found."""
    for name in helpers:
        is_taken = name in sys.modules or name in sys.stdlib_module_names
        if not (is_taken or PathFinder.find_spec(name)):
            plain_names[name] = package


def attach_helpers(module: ModuleType, folder: str, helpers: list[str]) -> None:
    """Make the tool's module a package over its folder, with an `import` that looks there first."""
    package, hidden = module.__name__, set(helpers) - plain_names.keys()

    def own_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in hidden:
            return builtins.__import__(name, globals, locals, fromlist, level)
        found = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return found if fromlist else sys.modules[f"{package}.{top}"]

    module.__path__ = [folder]
    module.__package__ = package
    if hidden:  # only then, since a copy misses what is added later, as by `gettext.install`
        module.__dict__["__builtins__"] = {**builtins.__dict__, "__import__": own_import}
    with_helpers.add(package)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        top = self.name.partition(".")[0]
        tool = sys.modules[plain_names.get(top, top)]
        module.__dict__["__builtins__"] = tool.__dict__["__builtins__"]
        # Always from source: a bytecode file beside it could hold other code than was reviewed.
        exec(compile_source(self.get_data(self.path), self.path), module.__dict__)


class _AliasLoader(SourceFileLoader):
    """For a relative import, which names the helper as a submodule of the tool's."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = import_module(self.name.partition(".")[2])
        self._own_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._own_spec  # which the import has overwritten


class _BesideTheTool(ModuleSpec):
    """So that `from . import other` works in a helper, as it does in the tool."""

    @property
    def parent(self) -> str:
        return plain_names[self.name]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top, _, within = name.partition(".")
        if top in plain_names:
            spec = _find(name, path or sys.modules[plain_names[top]].__path__)
            if spec and not within and spec.submodule_search_locations is None:
                spec.__class__ = _BesideTheTool
            return spec if spec and spec.loader else None  # Python makes namespace packages
        if not (path and top in with_helpers):
            return None
        if (spec := _find(name, path)) and within.partition(".")[0] in plain_names:
            spec.loader = _AliasLoader(name, "")
        return spec


def _find(name: str, folders: Any) -> ModuleSpec | None:
    return FileFinder(next(iter(folders)), (_Loader, [".py"])).find_spec(name)
