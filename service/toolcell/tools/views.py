"""How tools and versions are shown."""

from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Row

from toolcell.caller import Caller
from toolcell.enums import Authorship, RunnerName
from toolcell.models import Success, View
from toolcell.provenance.files import FileView
from toolcell.tools.contract import Contract, Mode
from toolcell.tools.version import Version, runner_of


class VersionSummary(View):
    id: str
    name: str
    version: int
    digest: str
    author: str
    authored_by: Authorship
    runner: RunnerName
    created_at: datetime
    title: str
    description: str
    mode: Mode
    package: str | None
    current: bool
    retired: bool
    pinned: bool
    endorsed: bool
    quarantined: bool
    flagged: bool
    """It caused a violation, or replaced a version that did, and no admin has cleared it."""


class VersionView(VersionSummary):
    tainted: bool
    labels: list[str]
    signature: str
    """In Python, as code calls it."""
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    timeout_ms: int
    static_params: list[str]
    actions: dict[str, Any]
    connections: list[str]
    uses: list[str]
    """The tools that it may call."""
    requirements: list[str]
    files: list[FileView]
    """Shown to the tool's author and to admins."""


class ToolReply(Success):
    tool_name: str
    tool: VersionView
    warnings: list[str]


def summary(row: Row[Any]) -> VersionSummary:
    """From a row of `select_versions`."""
    return VersionSummary(**_common(row, msgspec.convert(row.contract, Contract)))


def tool_reply(version: Version, caller: Caller) -> ToolReply:
    contract = version.contract
    view = VersionView(
        **_common(version, contract),
        tainted=bool(version.labels),
        labels=sorted(version.labels),
        signature=version.signature_for(caller),
        input_schema=version.input_schema_for(caller),
        output_schema=contract.output_schema,
        timeout_ms=contract.timeout_ms,
        static_params=sorted(
            {*contract.static_params, *version.bound, *version.allow_lists(caller)}
        ),
        actions=msgspec.to_builtins(contract.actions),
        connections=list(contract.connections),
        uses=list(contract.uses),
        requirements=list(version.build.requirements),
        files=[file.view() for file in version.files if caller.oversees(version.author)],
    )
    return ToolReply(tool_name=version.name, tool=view, warnings=list(version.build.warnings))


def _common(version: Version | Row[Any], contract: Contract) -> dict[str, Any]:
    same = ("id", "name", "digest", "author", "authored_by", "created_at", "package")
    state = ("current", "retired", "pinned", "flagged")
    server = version.build.server if isinstance(version, Version) else version.build.get("server")
    return {name: getattr(version, name) for name in same + state} | {
        "version": version.number,
        "runner": runner_of(version.authored_by, server),
        "title": contract.title,
        "description": contract.description,
        "mode": contract.strictest_mode,
        "endorsed": version.endorsed_by is not None,
        "quarantined": version.quarantine_reason is not None,
    }
