"""What a person's groups give them, by the policy's `sign_on.groups`."""

from collections.abc import Collection
from typing import Final, NamedTuple

from toolcell.caller import Coverage, Role
from toolcell.policy import SignOnSection

IN_THE_CONSOLE: Final[tuple[Role, ...]] = ("admin", "approver")
OVER_MCP: Final[tuple[Role, ...]] = ("admin", "agent")


class Membership(NamedTuple):
    workspace: str
    role: Role
    coverage: Coverage | None = None


def workspaces_of(
    settings: SignOnSection, groups: Collection[str], roles: Collection[Role]
) -> list[str]:
    """Those in which the groups give one of `roles`, in the policy's order."""
    given = (each for each in settings.groups if each.name in groups and each.role in roles)
    return list(dict.fromkeys(each.workspace for each in given))


def console_access(
    settings: SignOnSection, groups: Collection[str], workspace: str
) -> Membership | None:
    """Groups add up: the strongest role counts, and an approver covers what any of them covers."""
    given = [
        each for each in settings.groups if each.name in groups and each.workspace == workspace
    ]
    if any(each.role == "admin" for each in given):
        return Membership(workspace, "admin")
    if not (approving := [each for each in given if each.role == "approver"]):
        return None
    if not all(each.tools or each.connections for each in approving):
        return Membership(workspace, "approver")
    tools = tuple(name for each in approving for name in each.tools or ())
    connections = tuple(name for each in approving for name in each.connections or ())
    return Membership(workspace, "approver", Coverage(tools, connections))
