"""Installed packages, their skills, and the manifests of tools."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option, Typer, prompt

from toolcell.cli import hints, inputs, output
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote, route

NameArgument = Annotated[str, Argument(metavar="PACKAGE", help="The package's name.")]

package = Typer(help="List, enable, disable, configure and remove packages.")


def show_package(shown: dict[str, Any]) -> None:
    def setting(each: dict[str, Any]) -> str:
        value = "(set)" if each["value"] is None else output.as_json(each["value"])
        return f"{each['name']} = {value if each['is_set'] else '(not set)'}"

    def tool(each: dict[str, Any]) -> str:
        return f"{each['name']}@{each['version']} ({each['mode']}, {each['runner']})"

    output.fields(
        {
            "title": shown["title"],
            "owner": shown["owner"],
            "enabled": shown["enabled"],
            "tools": [tool(each) for each in shown["tools"]],
            "for people": [tool(each) for each in shown["actions"]],
            "skills": [each["name"] for each in shown["skills"]],
            "settings": [setting(each) for each in shown["settings"]],
            "schedules": [f"{s['tool']} every {s['every_seconds']} s" for s in shown["schedules"]],
        }
    )
    output.warn(shown["warnings"])


@package.command("list")
def list_packages(remote: Remote) -> None:
    """List the packages."""
    columns: dict[str, output.Column] = {
        "package": "name",
        "enabled": "enabled",
        "tools": lambda each: len(each["tools"]),
        "owner": "owner",
        "description": "description",
    }
    empty = f"No packages. Install one: {hints.command('push DIR', 'agent')}"
    remote.table("/packages", columns, empty)


@package.command()
def show(remote: Remote, name: NameArgument) -> None:
    """Show a package's tools, skills, settings and schedules."""
    answer = remote.get(route("/packages/{}", name))
    remote.show(answer, lambda: show_package(answer))


@package.command()
def enable(remote: Remote, name: NameArgument) -> None:
    """Serve its tools and skills, and run its schedules."""
    remote.change("POST", route("/admin/packages/{}/enable", name), done=f"Enabled {name}.")


@package.command()
def disable(remote: Remote, name: NameArgument) -> None:
    """Stop serving it. Nothing is lost."""
    remote.change("POST", route("/admin/packages/{}/disable", name), done=f"Disabled {name}.")


@package.command()
def remove(remote: Remote, name: NameArgument) -> None:
    """Retire its tools, and delete its skills, settings and schedules."""
    remote.change("DELETE", route("/packages/{}", name), done=f"Removed {name}.")


@package.command("set")
def configure(
    remote: Remote,
    name: NameArgument,
    pairs: Annotated[list[str] | None, Argument(metavar="[SETTING=VALUE]...")] = None,
    secret: Annotated[
        str | None, Option(metavar="SETTING", help="Ask for its value, or read it from stdin.")
    ] = None,
    unset: Annotated[list[str] | None, Option(metavar="SETTING", help="Remove its value.")] = None,
) -> None:
    """Change a package's settings."""
    declared = {each["name"]: each for each in remote.get(route("/packages/{}", name))["settings"]}
    values = inputs.values(pairs, {"properties": declared}) | dict.fromkeys(unset or ())
    if secret and sys.stdin.isatty():
        values[secret] = prompt(secret, hide_input=True, err=True)
    elif secret:
        values[secret] = sys.stdin.read().rstrip("\r\n")
    if not values:
        raise usage("Give SETTING=VALUE, --secret SETTING or --unset SETTING.")
    path = route("/admin/packages/{}/settings", name)
    remote.change("PATCH", path, {"values": values}, done=f"Changed {', '.join(values)}.")


def skills(
    remote: Remote,
    name: Annotated[str | None, Argument(metavar="[PACKAGE/SKILL]", help="One to read.")] = None,
) -> None:
    """List the skills of enabled packages, or read one."""
    if name is None:
        columns: dict[str, output.Column] = {
            "skill": lambda each: f"{each['package']}/{each['name']}",
            "description": "description",
        }
        return remote.table("/skills", columns, "No skills.")
    if name.count("/") != 1:
        raise usage("Name a skill as PACKAGE/SKILL.")
    answer = remote.get(route("/skills/{}/{}", *name.split("/")))
    return remote.show(answer, lambda: output.block(name, answer["text"]))


def manifest(remote: Remote, tool: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Print a tool's portable manifest, to save as NAME.tool.json."""
    document = remote.get(route("/tools/{}/manifest", tool))
    output.say(json.dumps(document, indent=2, ensure_ascii=False))
