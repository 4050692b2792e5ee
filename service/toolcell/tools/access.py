"""Whether a caller may call a version. Calls, listings and search all ask here."""

from toolcell.caller import Caller, is_agent
from toolcell.errors import ToolcellError
from toolcell.tools.contract import Contract
from toolcell.tools.version import Version


def is_open_to_agents(contract: Contract, *, trusted: bool) -> bool:
    """Nothing checks what a trusted tool does, so its author must have said."""
    return contract.states_mode or not trusted


def check_may_call(caller: Caller, version: Version) -> None:
    if version.quarantine_reason is not None:
        raise ToolcellError(
            "quarantined",
            f"Version {version.number} of {version.name} is held for review. "
            "An admin may release it, and its author may submit a repaired version.",
        )
    if caller.role == "agent" and not is_open_to_agents(version.contract, trusted=version.trusted):
        raise ToolcellError(
            "forbidden", "Agents may call a trusted tool only once its author has stated its mode."
        )


def check_uses(outer: Version, name: str) -> None:
    """Whether this code may make an inner call of that name."""
    if name not in outer.contract.uses:
        message = (
            f"It is not in the `uses` of {outer.name}, which has: "
            f"{', '.join(outer.contract.uses) or 'nothing'}. Submit it again with that name there."
        )
        raise ToolcellError("forbidden", message)


def check_may_use(outer: Version, inner: Version) -> None:
    """An agent that takes a name later must not be handed what the code passes to it."""
    expected = (outer.author, outer.contract.used_from.get(inner.name))
    if is_agent(inner.owner) and inner.owner not in expected:
        message = (
            f"Another agent has taken this name since {outer.name} was submitted. "
            f"To call that agent's tool, submit {outer.name} again."
        )
        raise ToolcellError("forbidden", message)
