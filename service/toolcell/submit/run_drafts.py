"""From one-off code to the anonymous version that the call pipeline runs. It needs no compile."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Final, TypeVar

from packaging.requirements import Requirement

from toolcell import admission, jsontext
from toolcell.audit.writer import RowBeside
from toolcell.caller import Caller
from toolcell.calls.request import RunCall
from toolcell.calls.run import Run
from toolcell.connections.registry import Connections
from toolcell.errors import ToolcellError
from toolcell.policy import KB, Policy
from toolcell.provenance import labels
from toolcell.provenance.files import run_source
from toolcell.provenance.folders import Folder
from toolcell.runners.job import INNER_MODULE
from toolcell.schema.validate import Validator
from toolcell.store.database import Database, upsert
from toolcell.submit.authorship import agent_wrote
from toolcell.submit.build_contract import timeout_for
from toolcell.submit.dependency_approval import DependencyApprovals
from toolcell.submit.draft import Draft, PackageOptions
from toolcell.submit.draft_files import DraftFile
from toolcell.submit.inline_metadata import OPENING, block_declaring
from toolcell.submit.request import Submission
from toolcell.submit.run_imports import (
    NO_HELPERS,
    PICKLERS,
    behind_pickles,
    behind_refs,
    helpers_in,
    modules_in,
    named_for_other_code,
    replaces_library,
)
from toolcell.submit.run_source import FILE, clean_code
from toolcell.submit.secret_scan import refuse_credentials
from toolcell.submit.source import imported_modules
from toolcell.submit.uses import libraries_of_results, named_tools
from toolcell.tools.catalog import Catalog
from toolcell.tools.contract import Contract
from toolcell.tools.version import RUN, Build, Version

T = TypeVar("T")

_QUICK_TO_SCAN: Final = 8 * KB
_NAME: Final = FILE.removesuffix(".py")
_COMMENT_LINE: Final = re.compile(r"^#.*\n", re.MULTILINE)
_PINS_SECONDS: Final = 300


@dataclass(slots=True)
class _Pins:
    pins: tuple[str, ...] = ()
    expires_at: float = 0


class RunDrafts:
    def __init__(
        self,
        database: Database,
        policy: Policy,
        dependencies: DependencyApprovals,
        connections: Connections,
        catalog: Catalog,
    ) -> None:
        self._database, self._policy, self._catalog = database, policy, catalog
        self._dependencies, self._connections = dependencies, connections

    async def prepare(self, caller: Caller, request: RunCall) -> Run:
        """What is refused here leaves no entry, so a credential never reaches the record."""
        limits, code = self._policy.limits, request.arguments["code"]
        if len(code.encode(errors="replace")) > limits.source_kb * KB:
            message = f"The code is larger than the limit of {limits.source_kb} KB."
            raise ToolcellError("invalid_request", message, status=413)
        text, warnings, imports = await _scan(_read, code)
        source = text.encode()
        authorship = agent_wrote(caller, {source, source.lstrip(b"\n")})
        try:
            await _scan(partial(refuse_credentials, where=FILE), source)
            timeout_ms = timeout_for(request.timeout_ms, None, limits)
            of_datasets = await self._libraries_of_datasets(caller, request, text)
            given = await Folder.of(caller).listing(self._database)
            named = await _scan(named_for_other_code, text)
            modules = modules_in(given) if imports or named is not None else set()
            own = modules & imports if named is None else modules
            helpers = await helpers_in(self._database, given) if own else NO_HELPERS
            reached = helpers.imported_through(own).union(named or ())
            indirect = {name for name in reached if not replaces_library(name, given)}
            imports |= indirect & {INNER_MODULE}
            inherited: list[list[Requirement]] = []
            if given and not PICKLERS.isdisjoint(imports | indirect):
                earlier, inherited = await behind_pickles(self._database, caller, text)
                indirect |= earlier - own
            pin = partial(self._pin_inheriting, caller, text, inherited)
            needed = imports - own - {INNER_MODULE}
            wanted = indirect | of_datasets
            pins, more = await self._dependencies.pin_with(caller, pin, needed, wanted)
            imports |= more & of_datasets  # so that they are imported ahead
        except ToolcellError:  # a person may later be asked to submit what was refused
            await admission.in_thread(self._store, authorship)
            raise

        connections = await self._connections.granted_to_runs(caller)
        schema, validator = _signature(tuple(request.refs))
        # A write, since it may reach one. It needs a key and an approval only if it does.
        contract = Contract("", schema, {}, timeout_ms, "write", connections=connections)
        plan = {"run": True, "variables": list(request.refs), "pure": False}
        file, rows = run_source(caller, FILE, source)
        digest = jsontext.digest(jsontext.dumps([file.digest, pins]))
        version = Version(
            id=digest,
            number=0,
            digest=digest,
            author=caller.actor,
            authored_by="agent" if authorship else "unknown",
            created_at=file.created_at,
            contract=contract,
            build=Build(_NAME, tuple(sorted(imports)), pins, tuple(warnings), plan),
            source=source,
            files=(file,),
            workspace=caller.workspace,
            name=RUN,
            owner=caller.actor,
            helpers_change_imports=helpers.may_change_imports,
            session=caller.session,
        )
        vars(version)["validator"] = validator  # as the cached property would, at far more cost
        most_files = self._policy.quotas.folder_files
        return Run(self._database, caller, version, [*rows, *authorship], given, most_files)

    async def _libraries_of_datasets(self, caller: Caller, request: RunCall, text: str) -> set[str]:
        found = await behind_refs(self._database, caller, request.refs)
        if INNER_MODULE in text:
            called = await _scan(lambda code: named_tools([code]), text)
            found |= await libraries_of_results(self._catalog, caller, called)
        return found

    async def _pin_inheriting(
        self, caller: Caller, text: str, inherited: list[list[Requirement]], imports: set[str]
    ) -> tuple[str, ...]:
        """The code may do without the inherited packages, so they ask no admin and fail no run."""
        allowed = await self._dependencies.allowed(caller.workspace) if inherited else ()
        for choice in inherited:
            if declared := [str(each) for each in choice if each.name in allowed]:
                with suppress(ToolcellError):
                    return await self._pin(caller, text, imports, declared)
        return await self._pin(caller, text, imports, [])

    async def _pin(
        self, caller: Caller, text: str, imports: set[str], inherited: list[str]
    ) -> tuple[str, ...]:
        """As for a submit, but remembered: one run after another asks for the same libraries."""
        imports = imports - sys.stdlib_module_names
        comments = "".join(_COMMENT_LINE.findall(text)) if OPENING in text else ""
        if not (imports or comments or inherited):
            return ()
        wanted = jsontext.digest(jsontext.dumps([sorted(imports), comments, inherited]))
        # An admin's decision about a package empties this cache.
        known = await self._database.cached(("pins", caller.workspace, wanted), lambda _: _Pins())
        if known.expires_at < time.monotonic():
            submission = Submission.model_construct(name=_NAME, source=text)
            draft = Draft(caller, submission, PackageOptions(RUN))
            own = DraftFile("tool", FILE, text.encode(), labels.submitted(marked_fluid=False))
            block = DraftFile(
                "helper", "_earlier.py", block_declaring(inherited).encode(), own.labels
            )
            draft.files, draft.authored_by = [own, block], "agent"
            known.pins = await self._dependencies.pin(draft, imports)
            known.expires_at = time.monotonic() + _PINS_SECONDS
        return known.pins

    def _store(self, rows: list[RowBeside]) -> None:
        with self._database.write() as connection:
            for table, row in rows:
                upsert(connection, table, row)


def _read(code: str) -> tuple[str, list[str], set[str]]:
    text, warnings = clean_code(code)
    imports = imported_modules(text)
    if "await" in text:  # which the guest needs it for
        imports.add("asyncio")
    if INNER_MODULE in text:  # it needs no import
        imports.add(INNER_MODULE)
    return text, warnings, imports


async def _scan(work: Callable[[Any], T], text: str | bytes) -> T:
    return work(text) if len(text) <= _QUICK_TO_SCAN else await admission.in_thread(work, text)


@lru_cache(maxsize=64)
def _signature(variables: tuple[str, ...]) -> tuple[dict[str, Any], Validator]:
    properties: dict[str, Any] = {"code": {"type": "string"}} | {name: {} for name in variables}
    schema = {"type": "object", "properties": properties, "required": ["code"]}
    return schema, Validator(schema, {})
