"""How a mounted server is shown to an admin."""

from collections import Counter
from typing import Any

import msgspec

from toolcell import jsontext
from toolcell.mounts.definition import ServerSummary, ServerView, ToolView
from toolcell.mounts.listing import adapt
from toolcell.mounts.schemas import Json
from toolcell.mounts.stored import MountedTool, Server
from toolcell.tools.diffs import unified_diff


def summary(server: Server, problem: str | None) -> ServerSummary:
    return ServerSummary(**_common(server, problem))


def server_view(server: Server, problem: str | None) -> ServerView:
    access = server.access
    return ServerView(
        **_common(server, problem),
        allow_private=access.allow_private,
        auth=access.auth.type,
        connection=access.connection,
        headers=sorted(access.headers),
        env=sorted(access.env),
        cwd=access.cwd,
        timeout_ms=server.timeout_ms,
        tools=[_tool_view(name, tool) for name, tool in _shown(server).items()],
    )


def _shown(server: Server) -> dict[str, MountedTool]:
    return {name: tool for name, tool in sorted(server.tools.items()) if tool.listed or tool.mode}


def _common(server: Server, problem: str | None) -> dict[str, Any]:
    return {
        "name": server.name,
        "url": server.access.shown_url,
        "command": server.access.shown_command,
        "counts": Counter(tool.state for tool in _shown(server).values()),
        "problem": problem,
        "updated_at": server.updated_at,
    }


def _tool_view(name: str, tool: MountedTool) -> ToolView:
    adapted, state = adapt(tool.listed or tool.accepted or {"name": name}), tool.state
    notes = [adapted.problem] if adapted.problem else list(adapted.notes)
    if tool.name_taken:
        notes.append(f"Another tool is named {tool.local_name}. Retire it, and save this again.")
    differs = tool.listed and not tool.is_accepted and (tool.accepted or state == "new")
    return ToolView(
        name=name,
        tool_name=tool.local_name,
        state=state,
        mode=tool.mode,
        static_params=list(tool.static_params),
        timeout_ms=tool.timeout_ms,
        description=adapted.description,
        parameters=adapted.parameters,
        suggested_mode=adapted.suggested_mode,
        suggested_static_params=adapted.suggested_slots,
        digest=tool.digest,
        definition=tool.listed,
        diff=unified_diff(_text(tool, tool.accepted), _text(tool, tool.listed)) if differs else "",
        notes=notes,
    )


def _text(tool: MountedTool, definition: Json | None) -> dict[str, str]:
    if definition is None:
        return {}
    return {tool.local_name: msgspec.json.format(jsontext.canonical(definition)).decode()}
