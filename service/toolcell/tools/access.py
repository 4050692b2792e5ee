"""Whether a caller may call a version. Calls, listings and search all ask here."""

from toolcell.caller import Caller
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
