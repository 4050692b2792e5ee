"""Connections and their grants. A credential is never typed as an argument, where `ps` shows it."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from toolcell.cli import inputs, output
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote, route

connection = Typer(help="Define connections to outside services, and grant them to tools.")

Grantee = Annotated[str, Argument(help="A tool's name, agent:NAME, or sessions_of:HOST.")]


@connection.command("list")
def list_connections(remote: Remote) -> None:
    """List the connections; for an admin, with their grants."""
    columns: dict[str, output.Column] = {"connection": "name", "url": "base_url"}
    if remote.role == "admin":
        columns |= {"auth": "auth", "grants": _grants}
    else:
        columns |= {"reads": "reads", "writes": "writes", "description": "description"}
    path = "/admin/connections" if remote.role == "admin" else "/connections"
    remote.table(path, columns, "No connections.")


@connection.command()
def show(remote: Remote, name: str) -> None:
    """Show a connection's routes and grants."""
    _show(remote, remote.get(route("/admin/connections/{}", name)))


@connection.command("set")
def define(
    remote: Remote,
    name: str,
    file: Annotated[
        Path | None, Option("--input", metavar="FILE", help="The definition as JSON; - is stdin.")
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL")] = None,
    bearer_env: Annotated[
        str | None, Option(metavar="VARIABLE", help="The variable that holds a bearer token.")
    ] = None,
    allow_private: Annotated[
        bool, Option("--allow-private", help="The host may have a private address.")
    ] = False,
) -> None:
    """Define a connection, or replace its whole definition."""
    body = inputs.read_object(file) if file else {}
    if base_url:
        body["base_url"] = base_url
    if allow_private:
        body["allow_private"] = True
    if bearer_env:
        if not os.environ.get(bearer_env):  # not quoted, in case it is the token itself
            raise usage("--bearer-env takes the name of an exported variable, and found no such.")
        body["auth"] = {"type": "bearer", "token": os.environ[bearer_env]}
    _show(remote, remote.send("PUT", route("/admin/connections/{}", name), body))


@connection.command()
def remove(remote: Remote, name: str) -> None:
    """Delete a connection, with its credential and its grants."""
    remote.change("DELETE", route("/admin/connections/{}", name), done=f"Removed {name}.")


@connection.command()
def grant(
    remote: Remote,
    name: str,
    grantee: Grantee,
    writes: Annotated[bool, Option("--writes", help="Its write routes too.")] = False,
    owner: Annotated[
        str | None,
        Option(metavar="ROLE:NAME", help="Who will submit a tool that is not there yet."),
    ] = None,
) -> None:
    """Let tools use a connection's reads."""
    kind, who = _kind_and_name(grantee)
    done = f"Granted {'reads and writes' if writes else 'reads'} on {name} to {kind}:{who}."
    path = route("/admin/connections/{}/grants", name)
    remote.change("POST", path, {kind: who, "writes": writes, "owner": owner}, done=done)


@connection.command()
def revoke(remote: Remote, name: str, grantee: Grantee) -> None:
    """Take a grant back."""
    grantee = ":".join(_kind_and_name(grantee))
    path = route("/admin/connections/{}/grants/{}", name, grantee)
    remote.change("DELETE", path, done=f"Revoked {name} from {grantee}.")


def _kind_and_name(grantee: str) -> tuple[str, str]:
    kind, colon, name = grantee.partition(":")
    return (kind, name) if colon else ("tool", grantee)


def _grants(shown: dict[str, Any]) -> list[str]:
    return [each["grantee"] + " (writes)" * each["writes"] for each in shown["grants"]]


def _show(remote: Remote, shown: dict[str, Any]) -> None:
    def readably() -> None:
        output.say(shown["name"], "bold")
        output.fields(
            {
                "url": shown["base_url"],
                "description": shown["description"],
                "auth": shown["auth"] + " (log in from the console)" * shown["needs_login"],
                "private addresses": shown["allow_private"],
                "reads": shown["reads"],
                "writes": shown["writes"],
                "headers": shown["headers"],
                "grants": _grants(shown) or "none",
            }
        )

    remote.show(shown, readably)
