"""Turning a tool's code into a module, and finding its function.

The module is a package with a name of its own, and its helpers are its submodules. So a tool may be
called `json`, and two tools in one process may each have a `_helpers.py`.
"""

import builtins
import os
import sys
from collections.abc import Callable
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from toolcell_jail.guest.arguments.numbers import Numbers
from toolcell_jail.guest.failures import LoadFailed, Refusal
from toolcell_jail.guest.frameworks import undecorated
from toolcell_jail.guest.importing import attach_helpers, compile_source, plain_names, with_helpers

_packages: set[str] = set()  # the names of the tools' modules


class Tool:
    """A loaded tool."""

    def __init__(
        self,
        name: str,
        module: ModuleType,
        helpers: list[str],
        function: Callable[..., Any],
        code: CodeType,
    ) -> None:
        self.name = name
        self.module = module
        self.helpers = helpers
        self.function = function
        self.code = code
        self.adapters: dict[str, Callable[[Any], Any]] = {}  # by parameter, built on first use
        self.loads_a_figure = False  # whether its top-level code left one open

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers()


class LoadedToolCache:
    """The tools that a warm guest keeps loaded, by folder. The least recently used makes room."""

    SIZE = 256

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}

    def get(self, head: dict[str, Any], source: bytes) -> Tool:
        tool = self._tools.pop(head["folder"], None)
        if tool is None:
            package = f"tool_{head['name']}_{os.urandom(6).hex()}"
            tool = load(head, to_code(head, source), helpers_of(head), package)
            pyplot = sys.modules.get("matplotlib.pyplot")
            tool.loads_a_figure = bool(pyplot and pyplot.get_fignums())
            if len(self._tools) >= self.SIZE:
                _unload(self._tools.pop(next(iter(self._tools))).module.__name__)
        self._tools[head["folder"]] = tool
        return tool

    def peek(self, head: dict[str, Any]) -> Tool | None:
        return self._tools.get(head["folder"])

    def forget(self) -> None:
        """Let go of the tools, but leave their modules for a shutdown to finish."""
        self._tools.clear()

    def close(self) -> None:
        while self._tools:
            _unload(self._tools.popitem()[1].module.__name__)


def to_code(head: dict[str, Any], source: bytes) -> CodeType:
    try:
        return compile_source(source, file_of(head))
    except Exception as error:
        raise LoadFailed from error


def helpers_of(head: dict[str, Any]) -> list[str]:
    """The top-level names under which the tool can import its own files."""
    if head["do"] == "call":
        return head["plan"]["helpers"]  # type: ignore[no-any-return]
    folder = head["folder"]
    paths = (
        os.path.join(parent, name)[len(folder) :].lstrip("/")
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
    )
    return sorted({path.removesuffix(".py").partition("/")[0] for path in paths} - {head["name"]})


def load(head: dict[str, Any], code: CodeType, helpers: list[str], package: str) -> Tool:
    name = head["name"]
    module = sys.modules[package] = ModuleType(package)
    _packages.add(package)
    module.__file__ = file_of(head)
    module.__dict__["__builtins__"] = builtins
    if helpers:
        attach_helpers(module, head["folder"], helpers)
    try:
        exec(code, module.__dict__)
    except BaseException as error:
        _unload(package)
        raise LoadFailed from error
    function = module.__dict__.get(name)
    if type(function) is not FunctionType and function is not None:
        function = undecorated(function, name, package)
    if not callable(function):
        _unload(package)
        raise _no_function(name, module)
    return Tool(name, module, helpers, function, code)


def adopt(package: str) -> None:
    """Count a module that was made elsewhere as a tool's, so that a shutdown finishes it."""
    _packages.add(package)


def is_tool_module(name: str) -> bool:
    return (top := name.partition(".")[0]) in _packages or top in plain_names


def is_tool_file(path: str) -> bool:
    sources = (getattr(sys.modules.get(name), "__file__", None) for name in list(_packages))
    return any(path.startswith(f"{os.path.dirname(source)}/") for source in sources if source)


def file_of(head: dict[str, Any]) -> str:
    return f"{head['folder']}/{head['name']}.py"


def _unload(package: str) -> None:
    _packages.discard(package)
    with_helpers.discard(package)
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)


def _no_function(name: str, module: ModuleType) -> Refusal:
    defined = {
        key: value.__code__.co_firstlineno
        for key, value in module.__dict__.items()
        if isinstance(value, FunctionType) and value.__module__ == module.__name__
    }
    message = (
        f"{name}.py has no top-level function named {name}. It defines: "
        f"{', '.join(defined) or 'no functions'}. Give the function and the tool the same name."
    )
    if name in module.__dict__:
        message = (
            f"{name} in {name}.py is a {type(module.__dict__[name]).__name__}, not a function. "
            "If a decorator such as `@tool` made it, remove that: a plain function is a tool."
        )
    return Refusal(
        "definition_load_error",
        message,
        file=f"{name}.py",
        line=min(defined.values(), default=1),
        functions=list(defined),
    )
