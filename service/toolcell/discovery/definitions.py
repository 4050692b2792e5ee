"""What a model is shown of a tool, and which few tools it is shown without asking."""

import re
from typing import Any, Final

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.store.cache import READ_EPOCH
from toolcell.store.database import Database
from toolcell.tools.access import check_may_call
from toolcell.tools.catalog import Catalog
from toolcell.tools.contract import Mode
from toolcell.tools.listing import count_names, preferred
from toolcell.tools.version import Version

MANAGEMENT_TOOL: Final = "toolcell"
LISTED: Final = 9  # the management tool makes ten
LARGEST_UNPINNED: Final = 8000  # characters of definition
_CANDIDATES: Final = 50
# Anthropic and Gemini refuse a whole request over one parameter with any other name.
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


class Definition(View):
    """The neutral form: the contract, with no source and no bound value."""

    name: str
    title: str
    description: str
    mode: Mode
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    open_world: bool
    """It can reach beyond the jail: it is trusted, or it names a connection or another tool."""

    @property
    def is_portable(self) -> bool:
        return all(map(_PORTABLE_NAME.fullmatch, self.input_schema.get("properties", ())))


def define(version: Version, caller: Caller) -> Definition:
    contract = version.contract
    title = contract.title or version.name.replace("_", " ").capitalize()
    return Definition(
        name=version.name,
        title=title,
        description=contract.description or title,
        mode=contract.strictest_mode,
        input_schema=version.input_schema_for(caller),
        output_schema=contract.output_schema,
        open_world=version.trusted or bool(contract.connections or contract.uses),
    )


class Definitions:
    """Definitions are read by models, so every method takes its caller as an agent."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog

    async def named(self, caller: Caller, name: str) -> Definition:
        caller = caller.as_agent()
        version = await self._catalog.current(caller, name)
        check_may_call(caller, version)
        return define(version, caller)

    async def described(self, caller: Caller, name: str) -> dict[str, Any]:
        """The definition, with the signature by which code calls it."""
        definition = await self.named(caller, name)
        version = await self._catalog.current(caller.as_agent(), name)
        return definition.model_dump() | {"signature": version.signature_for(caller.as_agent())}

    async def listing(self, caller: Caller) -> list[Definition]:
        """The few tools that a model is shown without asking."""
        caller = caller.as_agent()
        caller.require("call tools")
        total = await self._database.query(lambda connection: count_names(connection, caller))
        candidates = await self._database.cached(
            ("listing", caller.workspace, caller.actor, total),
            lambda connection: preferred(connection, caller, _CANDIDATES),
        )
        listed: list[Definition] = []
        for name, pinned in candidates.items():
            try:
                definition = await self.named(caller, name)
            except ToolcellError as error:
                if error.retryable:
                    raise
                continue
            fits = pinned or len(definition.model_dump_json()) <= LARGEST_UNPINNED
            if fits and definition.is_portable and name != MANAGEMENT_TOOL:
                listed.append(definition)
                if len(listed) == LISTED:
                    break
        return sorted(listed, key=lambda each: each.name)  # a steady order keeps prompts cached

    async def stamp(self) -> tuple[int, int]:
        """Differs from the last one whenever any listing may have changed, on any replica."""
        return await self._database.query(
            lambda connection: (
                connection.execute(READ_EPOCH).scalar_one(),
                count_names(connection),
            )
        )
