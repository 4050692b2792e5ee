"""Checking the names under which hosts and admins bind values."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from toolcell.errors import ToolcellError
from toolcell.store.tables import tools, versions


def check_slot_names(connection: Connection, workspace: str, slots: Collection[str]) -> None:
    """A misspelt TOOL.PARAMETER would leave the real one unguarded. The tool may come later."""
    named = [slot.split(".") for slot in slots]
    query = (
        select(tools.c.name, versions.c.contract)
        .join_from(tools, versions, tools.c.version_id == versions.c.id)
        .where(tools.c.workspace == workspace, tools.c.session == "", ~tools.c.retired)
        .where(tools.c.name.in_({tool for tool, _ in named}))
    )
    known = {
        row.name: row.contract["input_schema"]["properties"] for row in connection.execute(query)
    }
    for tool, parameter in named:
        if tool in known and parameter not in known[tool]:
            listed = ", ".join(known[tool]) or "none"
            message = f"{tool} has no parameter {parameter!r}. Its parameters are: {listed}."
            raise ToolcellError("invalid_request", message)
