"""An admin's choices for a server's tools: their modes, their slots, and what is accepted."""

from collections.abc import Mapping

from toolcell.errors import ToolcellError
from toolcell.mounts.definition import ToolChoice
from toolcell.mounts.listing import adapt
from toolcell.mounts.stored import MountedTool, Server


def choose(
    server: Server, choices: Mapping[str, ToolChoice], shown: Mapping[str, str | None], most_ms: int
) -> None:
    """Apply the fields that each choice sets. `shown` has the digests that the admin could see.

    Giving a tool its first mode accepts its definition. Any later one must be named by its digest,
    so that sending the same choices again never accepts a change.
    """
    server.add(set(choices), are_new=False)
    check_timeout(server.timeout_ms, most_ms)
    for name, choice in choices.items():
        tool, given = server.tools[name], choice.model_fields_set
        is_first = choice.mode and not (tool.mode or tool.accepted)
        if choice.accept is not None and choice.accept != tool.digest:
            message = (
                f"The definition of {name!r} is no longer the one that you read. Read it again."
            )
            raise ToolcellError("invalid_request", message, status=409)
        accepts = choice.accept or (is_first and shown.get(name) in (None, tool.digest))
        if accepts and tool.listed and not adapt(tool.listed).problem:
            tool.accepted = tool.listed
        elif choice.accept and tool.listed:
            raise ToolcellError("invalid_request", f"{name!r}: {adapt(tool.listed).problem}")
        if "mode" in given:
            tool.mode = choice.mode
        if "static_params" in given:
            tool.static_params = tuple(dict.fromkeys(choice.static_params))
        if "timeout_ms" in given:
            tool.timeout_ms = check_timeout(choice.timeout_ms, most_ms)
        tool.is_new = False
        _check_slots(name, tool)


def check_timeout(timeout_ms: int | None, most_ms: int) -> int | None:
    if timeout_ms and timeout_ms > most_ms:
        message = f"`timeout_ms` may be at most {most_ms}, the policy's `max_timeout_ms`."
        raise ToolcellError("invalid_request", message)
    return timeout_ms


def _check_slots(name: str, tool: MountedTool) -> None:
    """A misspelt slot, or one that the server has renamed, would leave its target unguarded."""
    if tool.mode and tool.accepted:
        parameters = adapt(tool.accepted).parameters
        if stray := [slot for slot in tool.static_params if slot not in parameters]:
            message = (
                f"`static_params` of {name!r} names {stray[0]!r}, which is not one of its "
                f"parameters: {', '.join(parameters)[:1000] or 'it has none'}."
            )
            raise ToolcellError("invalid_request", message)
