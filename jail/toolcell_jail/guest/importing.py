"""Compiling a tool's files. In them, `import _text` means the tool's own helper `_text.py`.

A helper is a submodule of the tool's module. Where the process runs no other tool, it also has its
plain name, by which pickle, importlib and logging look for it, unless a library has that name.
"""

import builtins
import sys
from importlib import import_module
from importlib.machinery import FileFinder, PathFinder, SourceFileLoader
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
        package, _, plain = self.name.partition(".")
        module.__dict__["__builtins__"] = sys.modules[package].__dict__["__builtins__"]
        if has_plain_name := plain.partition(".")[0] in plain_names:
            module.__name__, sys.modules[plain] = plain, module
        try:
            # Always from source: a bytecode file beside it could hold other code than was reviewed.
            exec(compile_source(self.get_data(self.path), self.path), module.__dict__)
        except BaseException:
            if has_plain_name:
                sys.modules.pop(plain, None)
            raise
        if has_plain_name and sys.modules.get(plain, module) is not module:  # it replaced itself
            sys.modules[self.name] = sys.modules[plain]


class _PlainLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever is in `sys.modules` afterwards."""
        package = plain_names[self.name.partition(".")[0]]
        sys.modules[self.name] = import_module(f"{package}.{self.name}")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        top = name.partition(".")[0]
        if top in plain_names:
            spec = _find(name, path or sys.modules[plain_names[top]].__path__, _PlainLoader)
            if spec and not spec.loader:  # a directory with no `__init__.py`
                spec.loader = _PlainLoader(name, "")
            return spec
        return _find(name, path, _Loader) if path and top in with_helpers else None


def _find(name: str, folders: Any, loader: type[SourceFileLoader]) -> Any:
    return FileFinder(next(iter(folders)), (loader, [".py"])).find_spec(name)
