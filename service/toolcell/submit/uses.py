"""Which tools a draft may call: those that it states, or else those that its source names."""

import re
from collections.abc import Iterable, Set
from contextlib import suppress
from typing import Final

from msgspec import convert
from msgspec.structs import replace
from sqlalchemy import Connection

from toolcell.caller import Caller, is_agent
from toolcell.errors import ToolcellError
from toolcell.runners.environments.target import Platform
from toolcell.runners.job import INNER_MODULE, calls_tools
from toolcell.schema.datasets import may_be_a_dataset
from toolcell.submit.draft import Draft
from toolcell.submit.inline_metadata import declared_requirements
from toolcell.submit.request import MAX_USES
from toolcell.submit.source import imported_modules, without_text
from toolcell.tools import listing
from toolcell.tools.catalog import Catalog
from toolcell.tools.contract import Contract
from toolcell_jail.protocol import DATASET_CLASSES

_NAME: Final = r"[a-z][a-z0-9_]{1,63}\b"
_ALIAS: Final = re.compile(rf"(?:\bimport|,)[ \t]++{INNER_MODULE}[ \t]++as[ \t]++(\w++)")
_FROM: Final = re.compile(
    rf"\bfrom[ \t]++{INNER_MODULE}[ \t]++import\b[ \t]*+(\([\w\s,]*+|(?:[\w, \t]|\\\n)*+)"
)
_MOST_ALIASES: Final = 10
_MOST_LOOKED_AT: Final = 20
_OF_DATASETS: Final = frozenset(library for library, _ in DATASET_CLASSES.values())


def named_tools(sources: Iterable[str]) -> set[str]:
    """From `tools.NAME`, also under an alias, and from `from tools import NAME`."""
    names: set[str] = set()
    for code in map(without_text, sources):
        modules = "|".join([INNER_MODULE, *_ALIAS.findall(code)[:_MOST_ALIASES]])
        names.update(re.findall(rf"(?<![\w.])(?:{modules})\.({_NAME})", code))
        for imported in _FROM.findall(code):
            names.update(re.findall(rf"(?:^|,)[\s(\\]*+({_NAME})", imported))
    return names


async def libraries_of_results(catalog: Catalog, caller: Caller, names: Set[str]) -> set[str]:
    """What code needs, and seldom imports, for the datasets that these tools say they return."""
    found: set[str] = set()
    for name in sorted(names)[:_MOST_LOOKED_AT]:
        with suppress(ToolcellError):  # the code will hear of it, if it gets that far
            version = await catalog.current(caller.as_agent(), name)
            libraries = _OF_DATASETS.intersection(version.build.imports)
            if (
                libraries
                and (schema := version.contract.output_schema)
                and may_be_a_dataset(schema)
            ):
                found |= libraries
    return found


def require_jail(draft: Draft) -> None:
    """For a person's draft that imports `tools`, unless that is a package which it declares."""
    sources = draft.sources
    declared = declared_requirements(sources, Platform.of_service().python_version)
    if any(requirement.name == INNER_MODULE for requirement in declared):
        return
    importing = [path for path, text in sources.items() if INNER_MODULE in imported_modules(text)]
    if importing and draft.files[0].path not in importing:
        draft.require_jail(f"has the helper {importing[0]}, which imports `{INNER_MODULE}`")
    elif importing and draft.package:  # where another function in the file may be the one to call
        draft.require_jail(f"is in a file that imports `{INNER_MODULE}`")
    else:
        draft.require_jail("calls other tools")


def add_uses(connection: Connection, draft: Draft) -> None:
    stated = draft.submission.uses
    if draft.trusted or not calls_tools(draft.build.imports, draft.build.requirements):
        if stated:
            message = f"It has `uses`, so it cannot have a helper or package named {INNER_MODULE}."
            raise ToolcellError("invalid_request", message)
        return
    named = named_tools(draft.sources.values())
    uses = sorted(named if stated is None else set(stated))
    if len(uses) > MAX_USES:
        raise ToolcellError("invalid_request", f"A tool may use at most {MAX_USES} others.")
    found = listing.served(connection, draft.caller.as_agent(), uses)
    used_from = {
        name: row.owner
        for name, row in found.items()
        if is_agent(row.owner) and row.owner != draft.caller.actor
    }
    draft.contract = replace(draft.contract, uses=tuple(uses), used_from=used_from)

    warnings = []
    if left_out := sorted(named - set(uses))[:MAX_USES]:
        warnings.append(f"`uses` leaves out {', '.join(left_out)}, so those calls will be refused.")
    missing = [name for name in uses if name not in found and name != draft.name]
    if missing and not draft.package:  # whose tools arrive together
        warnings.append(f"It uses {', '.join(missing)}, but agents can call no such tool yet.")
    writers = [name for name, row in found.items() if _writes(convert(row.contract, Contract))]
    if writers and not _writes(draft.contract):
        warnings.append(
            f"It is read_only, so it cannot write through {', '.join(writers)}. "
            'To let it, submit it with "mode": "write".'
        )
    draft.build = replace(draft.build, warnings=(*draft.build.warnings, *warnings))


def _writes(contract: Contract) -> bool:
    return contract.strictest_mode != "read_only"
