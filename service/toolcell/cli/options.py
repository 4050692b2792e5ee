"""The options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from toolcell.caller import Role as Role
from toolcell.enums import LauncherChoice


@dataclass(slots=True)
class _Chosen:
    """What the running command was told, for reporting its failure in the same way."""

    role: Role = "agent"
    as_json: bool = False
    service: tuple[str, ...] = ()  # the option that named it


chosen = _Chosen()


def _choose_json(wanted: bool) -> bool:
    chosen.as_json = wanted
    return wanted


_WHERE = "Where and as whom"

As = Annotated[
    Role | None,
    Option("--as", help="The role to act in; agent unless given.", rich_help_panel=_WHERE),
]
Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="TOOLCELL_URL",
        metavar="URL",
        help="A remote service. Its token comes from TOOLCELL_TOKEN.",
        rich_help_panel=_WHERE,
    ),
]
Data = Annotated[
    Path | None,
    Option(
        "--data",
        envvar="TOOLCELL_DATA",
        metavar="DIR",
        help="The data folder; the nearest .toolcell unless given.",
        rich_help_panel=_WHERE,
    ),
]
DatabaseUrl = Annotated[
    str | None,
    Option(
        "--database",
        envvar="TOOLCELL_DATABASE",
        metavar="URL",
        help="postgresql://... in place of SQLite in the data folder.",
        rich_help_panel=_WHERE,
    ),
]
Json = Annotated[
    bool, Option("--json", callback=_choose_json, help="Print JSON, for a failure too.")
]
Jail = Annotated[LauncherChoice, Option("--jail", help="The launcher of cells.")]
PolicyFile = Annotated[
    Path | None,
    Option("--policy", metavar="FILE", help="The policy; DATA/policy.toml if that exists."),
]
Reason = Annotated[str, Option("--reason", help="Why; it is kept in the record.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, help="The most to show.")]
