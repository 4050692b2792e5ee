"""One-off code, run as a notebook runs a cell: its last expression is its result."""

import _ast  # `ast` without the cost of its import
import builtins
import marshal
import os
import sys
from types import CodeType, ModuleType
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest import calling, loading
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.datasets import receiving
from toolcell_jail.guest.failures import LoadFailed
from toolcell_jail.guest.results import display, pictures

MODULE = "__main__"
_LAST_VALUE = "__last_value__"
_MOST_NAMES = 20
_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def run(head: dict[str, Any], body: bytes, channel: JobChannel) -> tuple[bytes, dict[str, Any]]:
    """The result as JSON, and the head that goes with it."""
    text, arguments = body[: head["code_size"]], body[head["code_size"] :]
    if head.get("cached"):
        code = marshal.loads(text)
    else:
        code = _compile(text, loading.file_of(head))
        channel.send(protocol.BYTECODE, {}, marshal.dumps(code))
    scope = vars(_main_module(os.path.basename(code.co_filename)))
    if head.get("tools"):
        scope["tools"] = sys.modules["tools"]
    if head["plan"]["variables"]:
        scope.update(_variables(head, arguments))
    if "warm_up" not in head:
        if os.getcwd() != layout.FOLDER:  # a copy that may be rewound is there already
            os.chdir(layout.FOLDER)
        display.widen_tables()
        pictures.begin_run(layout.FOLDER)
        sys.meta_path.append(_FolderFinder)
    value = _execute(code, scope)
    encoded = display.encode(value, head["max_result"], head.get("spill"))
    pictures.save_open_figures()
    return encoded


def _compile(source: bytes, path: str) -> CodeType:
    try:
        # As text, so that a `coding:` line cannot make it mean other than what an approver reads.
        tree: Any = compile(source.decode(), path, "exec", _AWAIT | _ast.PyCF_ONLY_AST, True)
        if tree.body and isinstance(last := tree.body[-1], _ast.Expr):
            place: dict[str, Any] = {name: getattr(last, name) for name in last._attributes}
            target = _ast.Name(_LAST_VALUE, _ast.Store(), **place)
            tree.body[-1] = _ast.Assign([target], last.value, **place)
        code: CodeType = compile(tree, path, "exec", _AWAIT, True)
    except Exception as error:
        raise LoadFailed from error
    return code


def _main_module(name: str) -> ModuleType:
    path = f"{layout.FOLDER}/{name}"  # scripts look for their data beside `__file__`
    module = sys.modules[MODULE] = ModuleType(MODULE)
    loading.adopt(MODULE)
    vars(module).update(__builtins__=builtins, __file__=path, display=display.show)
    return module


def _variables(head: dict[str, Any], text: bytes) -> dict[str, Any]:
    """Each of `refs` as a value, or as the path of a file."""
    arguments = protocol.parse(text.decode())[0]
    if head.get("datasets"):
        receiving.restore(receiving.in_job(head, arguments), arguments)
    calling.put_paths(arguments, head.get("inputs", {}))
    return {name: arguments[name] for name in head["plan"]["variables"]}


def _execute(code: CodeType, scope: dict[str, Any]) -> Any:
    try:
        if (awaiting := eval(code, scope)) is not None:
            import asyncio

            asyncio.run(awaiting)
    except SystemExit as stop:  # as scripts end: `sys.exit(main())`
        if stop.code:
            raise
    except FileNotFoundError as error:
        if isinstance(error.strerror, str):  # which spares a turn of looking for the right name
            error.strerror += f" (the folder has {_first_names(error.filename)})"
        raise
    return scope.pop(_LAST_VALUE, None)


def _first_names(wanted: object) -> str:
    """First any that looks the same, with escapes, since nobody could see how it differs."""
    from unicodedata import normalize

    def look(name: str) -> str:
        return normalize("NFKC", name).casefold()

    names, meant = sorted(os.listdir(layout.FOLDER)), look(os.path.basename(str(wanted)))
    if alike := [name for name in names if look(name) == meant]:
        return f"{alike[0]!a}, spelt exactly so"
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return (", ".join(name[:60] for name in names[:_MOST_NAMES]) or "no files") + more


class _FolderFinder:
    """Lets the code import a module from the folder. No library can, or an upload that is named
    after one of its optional imports would run unasked."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        importer: Any = sys._getframe(1)
        while importer and importer.f_globals.get("__name__", "").startswith("importlib"):
            importer = importer.f_back
        own = (f"{layout.TOOL}/", f"{layout.FOLDER}/")
        if path is None and importer and importer.f_code.co_filename.startswith(own):
            from importlib.machinery import ModuleSpec
            from importlib.util import spec_from_file_location

            for file in (f"{layout.FOLDER}/{name}/__init__.py", f"{layout.FOLDER}/{name}.py"):
                if os.path.isfile(file):
                    return spec_from_file_location(name, file)
            if os.path.isdir(folder := f"{layout.FOLDER}/{name}"):  # a namespace package
                spec = ModuleSpec(name, None)
                spec.submodule_search_locations = [folder]
                return spec
        return None
