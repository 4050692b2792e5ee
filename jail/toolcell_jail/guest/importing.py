"""Compiling a tool's files. In them, `import _text` means the tool's own helper `_text.py`."""

import builtins
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any


def compile_source(source: bytes, path: str) -> CodeType:
    # As text, so that a `coding:` line cannot make it mean other than what a reviewer reads.
    return compile(source.decode().removeprefix("\ufeff"), path, "exec", dont_inherit=True)


def attach_helpers(module: ModuleType, folder: str, helpers: list[str]) -> None:
    """Make the tool's module a package over its folder, with an `import` that looks there first."""
    package = module.__name__

    def own_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in helpers:
            return builtins.__import__(name, globals, locals, fromlist, level)
        found = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return found if fromlist else sys.modules[f"{package}.{top}"]

    module.__path__ = [folder]
    module.__package__ = package
    module.__dict__["__builtins__"] = {**builtins.__dict__, "__import__": own_import}
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        tool = sys.modules[module.__name__.partition(".")[0]]
        module.__dict__["__builtins__"] = tool.__dict__["__builtins__"]
        # Always from source: a bytecode file beside it could hold other code than was reviewed.
        exec(compile_source(self.get_data(self.path), self.path), module.__dict__)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if not path or not name.startswith("tool_"):
            return None
        scope = vars(sys.modules[name.partition(".")[0]]).get("__builtins__")
        if not isinstance(scope, dict) or scope["__import__"].__module__ != __name__:
            return None
        return FileFinder(next(iter(path)), (_Loader, [".py"])).find_spec(name)
