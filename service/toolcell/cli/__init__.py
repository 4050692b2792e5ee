"""The `toolcell` command. Each command's module loads only when it is named, to start quickly.

A command that talks to the service says so by taking a `remote`; see `remote.connected`.
"""

import gc
import importlib
import sys
from typing import Annotated, Any, Final

import typer
from typer.core import TyperGroup

from toolcell.cli import options
from toolcell.cli.failures import explain

# Heading in the help -> module -> its commands.
COMMANDS: Final = {
    "Write and call tools": {
        "tools": "submit list search show source versions rollback retire definitions",
        "calls": "run call resume running wait cancel logs",
        "authoring": "new check push",
        "packages": "package skills manifest",
    },
    "Values, files and sessions": {"values": "upload download files delete value lineage session"},
    "Review (--as admin)": {
        "review": "review diff endorse quarantine release pin unpin taint violations calls record "
        "usage",
        "approvals": "approvals approve deny settle",
    },
    "Settings (--as admin)": {
        "connections.commands": "connection",
        "mounts": "mcp-server",
        "settings": "token slot rule dependency webhook-secret",
    },
    "Run the service": {"server": "serve mcp doctor audit key backup restore"},
}
_HOMES: Final = {
    name: (heading, module)
    for heading, modules in COMMANDS.items()
    for module, names in modules.items()
    for name in names.split()
}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _HOMES:
            self.commands = dict.fromkeys(_HOMES, self)  # the names, for "Did you mean ...?"
            return None
        from toolcell.cli.remote import connected

        heading, module_name = _HOMES[cmd_name]
        module = importlib.import_module(f"{__name__}.{module_name}")
        name = cmd_name.replace("-", "_")
        found = getattr(module, name, None) or getattr(module, f"{name}_")
        holder = typer.Typer(add_completion=False)
        if isinstance(found, typer.Typer):
            for each in found.registered_commands:
                each.callback = each.callback and connected(each.callback)
            holder.add_typer(found, name=cmd_name, no_args_is_help=True, rich_help_panel=heading)
        else:
            own_class = getattr(found, "command_class", None)
            holder.command(cmd_name, cls=own_class, rich_help_panel=heading)(connected(found))
        return typer.main.get_group(holder).commands[cmd_name]


app = typer.Typer(
    cls=_LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"toolcell {version('toolcell')}")
        raise typer.Exit


@app.callback()
def _root(
    role: options.As = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Let an AI agent write its own tools, and run each call in a fresh, watched jail."""
    options.chosen.role = role or "agent"


def main() -> None:
    # httpx would load its own command line, with click, rich and Pygments: slow, and of no use.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        app(prog_name="toolcell")
    except Exception as error:
        sys.exit(explain(error))
    finally:
        gc.freeze()  # spares the collection at exit, a tenth of a short command
