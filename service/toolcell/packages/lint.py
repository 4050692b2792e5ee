"""Warnings about a package that works, but that a model will find hard to use."""

import re
from collections.abc import Iterator
from typing import Final

from toolcell.packages.manifest import PackageManifest
from toolcell.schema.tree import alternatives, members_of, parameters_of
from toolcell.tools.contract import Contract
from toolcell.tools.version import Version

FEW_TOOLS: Final = 10
_GENERIC: Final = re.compile(
    r"(?:my_?)?(?:api|call|common|data|do|do_it|exec|execute|func|function|get|handle|handler|helper"
    r"|invoke|main|misc|package|process|run|set|stuff|task|test|tool|util|utility|utilities)s?\d*"
)


def advise(manifest: PackageManifest, versions: list[Version]) -> Iterator[str]:
    for_agents = [version for version in versions if not version.contract.people_only]
    if _GENERIC.fullmatch(manifest.name):
        yield f"The name {manifest.name!r} is generic. Name a package after what it works on."
    if len(for_agents) > FEW_TOOLS:
        yield (
            f"The package has {len(for_agents)} tools, and a model chooses badly among more than "
            f"{FEW_TOOLS}. Split it, or join related tools behind an `action` parameter."
        )
    for version in for_agents:
        if _GENERIC.fullmatch(version.build.function):
            yield f"{version.name}: the name is generic. Say what it does, and to what."
        if advice := _on_actions(version.contract):
            yield f"{version.name}: {advice}"
    for version in versions:
        yield from (f"{version.name}: {warning}" for warning in version.build.warnings)
    taken = {name for version in versions for name in version.contract.setting_names}
    for name in sorted(manifest.settings.keys() - taken):
        yield f"No tool has a parameter named {name!r}, so that setting goes unused."


def _on_actions(contract: Contract) -> str | None:
    action = parameters_of(contract.input_schema).get("action")
    if action is None:
        return None
    members = [each for option in alternatives(action) for each in members_of(option) or ()]
    actions = {*contract.actions, *(each for each in members if isinstance(each, str))}
    if not actions:
        return "`action` takes any text. Make it a `Literal`, and list each in the description."
    described = f"{contract.description} {action.keywords.get('description', '')}".lower()
    words = {*re.findall(r"\w+", described)}
    if unlisted := sorted(a for a in actions if not words >= {*re.findall(r"\w+", a.lower())}):
        return f"its description does not list the action {', '.join(unlisted)[:300]}."
    return None
