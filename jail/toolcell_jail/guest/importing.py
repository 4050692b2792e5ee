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
        top, source = self.name.partition(".")[0], self.get_data(self.path)
        tool = plain_names.get(top, top)
        module.__dict__["__builtins__"] = sys.modules[tool].__dict__["__builtins__"]
        if top in plain_names and module.__spec__ and _climbs_out(module.__spec__, source):
            module.__spec__.__class__ = _BeneathTheTool
            module.__package__ = module.__spec__.parent
        # Always from source: a bytecode file beside it could hold other code than was reviewed.
        exec(compile_source(source, self.path), module.__dict__)
        if top in plain_names and self.name in sys.modules:
            # Loading an alias later would put it in place of a function of its package's.
            sys.modules[f"{tool}.{self.name}"] = sys.modules[self.name]


class _AliasLoader(SourceFileLoader):
    """For a relative import, which names the helper as a submodule of the tool's."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = import_module(self.name.partition(".")[2])
        self._own_spec = getattr(module, "__spec__", None)  # it may have replaced itself
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self._own_spec:  # which the import has overwritten
            module.__spec__ = self._own_spec


class _BeneathTheTool(ModuleSpec):
    """So that a relative import can reach the tool's folder, as it does in a worker."""

    @property
    def parent(self) -> str:
        return f"{plain_names[self.name.partition('.')[0]]}.{super().parent}".removesuffix(".")


def _climbs_out(spec: ModuleSpec, source: bytes) -> bool:
    depth = len(spec.parent.split(".")) if spec.parent else 0
    return b"from " + b"." * (depth + 1) in source


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top, _, within = name.partition(".")
        if top in plain_names:
            spec = _find(name, path or sys.modules[plain_names[top]].__path__)
            return spec if spec and spec.loader else None  # Python makes namespace packages
        if not (path and top in with_helpers):
            return None
        if (spec := _find(name, path)) and within.partition(".")[0] in plain_names:
            spec.loader = _AliasLoader(name, "")
        return spec


def _find(name: str, folders: Any) -> ModuleSpec | None:
    return FileFinder(next(iter(folders)), (_Loader, [".py"])).find_spec(name)
