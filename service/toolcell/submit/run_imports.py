"""What a run needs but does not import: for its folder's modules, for pickles and for `refs`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Final, NamedTuple

from packaging.requirements import Requirement
from sqlalchemy import Connection

from toolcell import admission
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.provenance.files import kept_blob, recent_run_sources, stored_files
from toolcell.provenance.folders import Listed
from toolcell.provenance.values import datasets_of
from toolcell.runners.environments.requirements import PACKAGE_OF_MODULE
from toolcell.runners.jail.imports import MAX_SCANNED, changes_imports
from toolcell.store import blobs
from toolcell.store.database import Database
from toolcell.submit.inline_metadata import declared_requirements
from toolcell.submit.run_source import FILE
from toolcell.submit.source import imported_modules, top_level_module

_MOST_HELPERS: Final = 50
_MOST_VALUES: Final = 10
PICKLERS: Final = frozenset({"cloudpickle", "dill", "joblib", "pickle"})
_SAVES_A_PICKLE: Final = re.compile(r"\b(?<!json\.)(?<!yaml\.)dumps?\(|to_pickle")
_LOADS_A_PICKLE: Final = re.compile(r"\b(?<!json\.)(?<!yaml\.)loads?\(")
_RUNS_OTHER_CODE: Final = re.compile(
    r"\b(?:pytest|unittest|doctest|runpy|importlib|__import__|exec)\b|\.py\b"
)
_IMPORT_IN_TEXT: Final = re.compile(r"from (\w{1,30})[\w.]{0,100} import |import ([\w, ]{1,200})")
_QUOTED_NAME: Final = re.compile(r"""['"](\w{1,30})[\w.]{0,100}+['"]""")


class Helpers(NamedTuple):
    """The modules of a folder."""

    imports: Mapping[str, Set[str]]  # of each top-level one
    may_change_imports: bool

    @property
    def footprint(self) -> int:
        return sum(100 + len(name) for names in self.imports.values() for name in names)

    def imported_through(self, names: Set[str]) -> set[str]:
        found, pending = set(names), list(names)
        for name in pending:
            new = self.imports.get(name, frozenset()) - found
            found |= new
            pending += new
        return found


NO_HELPERS: Final = Helpers({}, may_change_imports=False)
_UNREAD: Final = Helpers({}, may_change_imports=True)


def named_for_other_code(text: str) -> set[str] | None:
    """The modules in its strings. None unless it may write a module, run one, or import by name."""
    if not _RUNS_OTHER_CODE.search(start := text[:MAX_SCANNED]):
        return None
    found = " ".join(map(" ".join, _IMPORT_IN_TEXT.findall(start))).replace(",", " ").split()
    if "import_module" in start or "__import__" in start or "find_spec" in start:
        found += _QUOTED_NAME.findall(start)
    return {name for name in found if name.islower() or name in PACKAGE_OF_MODULE}


def modules_in(given: dict[str, Listed]) -> set[str]:
    """Top-level ones. A directory without `__init__.py` counts too, as it does for Python."""
    return {top_level_module(path) for path in given if path.endswith(".py")}


def replaces_library(module: str, given: dict[str, Listed]) -> bool:
    """A directory without `__init__.py` gives way to any library of its name."""
    return f"{module}.py" in given or f"{module}/__init__.py" in given


async def behind_pickles(
    database: Database, caller: Caller, text: str
) -> tuple[set[str], list[list[Requirement]]]:
    """What earlier runs that may have saved a model imported, and declarations to try in turn.

    Code that loads a model needs its library, and seldom names it. The latest declaration of a
    package holds, unless its run only loaded a pickle. None is inherited if this code has its own.
    """

    def find() -> tuple[set[str], list[list[Requirement]]]:
        with database.read() as connection:
            sources = list(recent_run_sources(connection, caller, if_wrote_files=True))
        modules, own = set[str](), _declared_in(text)
        declared: dict[str, Requirement] = {}
        latest: dict[str, Requirement] = {}
        for source in map(bytes.decode, reversed(sources)):
            imports = imported_modules(source)
            if not (imports & PICKLERS or "to_pickle" in source):
                continue
            modules |= imports
            if _SAVES_A_PICKLE.search(source) or not _LOADS_A_PICKLE.search(source):
                latest = _declared_in(source) or latest
                declared |= latest
        choices = [declared] if latest == declared else [declared, latest]  # if they conflict
        return modules, [[each[name] for name in each if name not in own] for each in choices]

    return await admission.in_thread(find)


def _declared_in(text: str) -> dict[str, Requirement]:
    try:
        return {each.name: each for each in declared_requirements({FILE: text}, None)}
    except ToolcellError:  # which only the run with that block is told
        return {}


async def helpers_in(database: Database, given: dict[str, Listed]) -> Helpers:
    """All of the folder's modules, since one may import another."""
    modules = {file.id: path for path, file in given.items() if path.endswith(".py")}
    size = sum(given[path].size for path in modules.values())
    if len(modules) > _MOST_HELPERS or size > MAX_SCANNED:
        return _UNREAD

    def scan(connection: Connection) -> Helpers:
        imports, changes = defaultdict[str, set[str]](set), False
        for file in stored_files(connection, "id", modules):
            source = blobs.get(connection, kept_blob(file))
            name = top_level_module(modules[file.id])
            imports[name] |= imported_modules(source.decode(errors="replace"))
            changes |= changes_imports(source)
        return Helpers(dict(imports), changes)

    try:
        return await database.cached(("helpers", tuple(modules)), scan)
    except ToolcellError:  # a damaged file fails only the run that opens it
        return _UNREAD


async def behind_refs(
    database: Database, caller: Caller, refs: Mapping[str, str | list[str]]
) -> set[str]:
    """The libraries of the datasets among a run's variables."""
    ids = {each for held in refs.values() for each in ([held] if isinstance(held, str) else held)}

    def load(connection: Connection) -> set[str]:
        found: set[str] = set()
        for value_id in value_ids:
            with suppress(ToolcellError):  # the pipeline will say what is wrong with it
                found.update(each.library for each in datasets_of(connection, caller, value_id))
        return found

    value_ids = sorted(each for each in ids if each.startswith("val_"))[-_MOST_VALUES:]
    return await admission.with_room(lambda: database.query(load)) if value_ids else set()
