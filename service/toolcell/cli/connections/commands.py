"""Connections and their grants. A credential is never typed as an argument, where `ps` shows it."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Final

from typer import Argument, Option, Typer

from toolcell.cli import inputs, output
from toolcell.cli.connections import proposals
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote, route

connection = Typer(help="Define connections to outside services, and grant them to tools.")

Grantee = Annotated[str, Argument(help="A tool's name, agent:NAME, or sessions_of:HOST.")]
AllowPrivate = Annotated[
    bool, Option("--allow-private", help="The host may have a private address.")
]
SecretEnv = Annotated[
    str | None, Option(metavar="VARIABLE", help="The variable that holds the credential's secret.")
]

_SECRETS: Final = {
    "bearer": "token",
    "header": "value",
    "query": "value",
    "basic": "password",
    "oauth2": "client_secret",
    "aws_sigv4": "secret_access_key",
}


@connection.command("list")
def list_connections(remote: Remote) -> None:
    """List the connections; for an admin, with their grants."""
    columns: dict[str, output.Column] = {"connection": "name", "url": "base_url"}
    if remote.role == "admin":
        columns |= {"auth": "auth", "grants": _grants}
    else:
        columns |= {"reads": _few("reads"), "writes": _few("writes"), "description": "description"}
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
    secret_env: SecretEnv = None,
    allow_private: AllowPrivate = False,
) -> None:
    """Define a connection, or replace its whole definition."""
    body = inputs.read_object(file) if file else {}
    if base_url:
        body["base_url"] = base_url
    if allow_private:
        body["allow_private"] = True
    if bearer_env:
        body["auth"] = {"type": "bearer", "token": _secret("--bearer-env", bearer_env)}
    _add_secret(body, secret_env)
    _show(remote, remote.send("PUT", route("/admin/connections/{}", name), body))


@connection.command("import")
def import_document(
    remote: Remote,
    name: str,
    document: Annotated[Path, Argument(help="OpenAPI 3 or Swagger 2, in JSON or YAML.")],
    base_url: Annotated[str | None, Option(metavar="URL", help="In place of its own.")] = None,
    only: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Routes to keep, as in '*/issues*'.")
    ] = None,
    auth: Annotated[
        list[str] | None, Option(metavar="FIELD=VALUE", help="Such as type=bearer or client_id=ID.")
    ] = None,
    secret_env: SecretEnv = None,
    allow_private: AllowPrivate = False,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Only write it out, to edit and give to `set`.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Confirm without being asked.")] = False,
) -> None:
    """Propose a connection from an OpenAPI document, and define it once you confirm."""
    text = inputs.read_text(document)
    proposal = remote.send("POST", "/admin/connection-proposals", {"document": text})
    body = proposals.definition(proposal, only or ["*"], inputs.pairs(auth, "FIELD=VALUE"))
    body |= {"base_url": base_url or body["base_url"], "allow_private": allow_private}
    if save or not (yes and remote.as_json):  # else the one JSON answer is that of storing it
        remote.show(
            proposal | {"definition": body}, lambda: proposals.show(body, proposal["notes"])
        )
    if save:
        save.write_text(json.dumps(body, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        output.note(f"Nothing is stored. Edit {save}, then give it to `connection set --input`.")
    elif yes or proposals.is_confirmed(remote, name, body):
        if (kind := body.get("auth", {}).get("type")) in _SECRETS and not secret_env:
            raise usage(f"It takes {kind} auth. Give --secret-env VARIABLE, or --auth type=none.")
        _add_secret(body, secret_env)
        done = f"Defined {name}, with {proposals.counts(body)}. Only a grant lets a tool use it."
        remote.change("PUT", route("/admin/connections/{}", name), body, done=done)
    else:
        output.note("Nothing is stored. To confirm, add --yes.")


@connection.command()
def routes(remote: Remote, words: list[str]) -> None:
    """Find the routes that best match some words."""
    found = remote.get("/connections/routes", query=" ".join(words))
    columns = {each: each for each in ("connection", "route", "mode", "summary")}
    remote.show(found, lambda: output.table(found["items"], columns, "No route matches."))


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


def _secret(option: str, variable: str) -> str:
    if not os.environ.get(variable):  # not quoted, in case it is the secret itself
        raise usage(f"{option} takes the name of an exported variable, and found no such.")
    return os.environ[variable]


def _add_secret(body: dict[str, Any], variable: str | None) -> None:
    if variable:
        auth = body.setdefault("auth", {"type": "bearer"})
        if not (isinstance(auth, dict) and (field := _SECRETS.get(str(auth.get("type"))))):
            raise usage(f"--secret-env needs an auth type among {', '.join(_SECRETS)}.")
        auth[field] = _secret("--secret-env", variable)


def _few(kind: str) -> output.Column:
    return lambda offer: offer[kind] if len(offer[kind]) <= 5 else f"{len(offer[kind])} routes"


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
