"""A connection proposed from an OpenAPI document: narrowing it, showing it and asking about it."""

import sys
from fnmatch import fnmatchcase
from typing import Any

from typer import confirm

from toolcell.cli import output
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote


def definition(proposal: dict[str, Any], only: list[str], auth: dict[str, str]) -> dict[str, Any]:
    def is_kept(route: str) -> bool:
        spellings = (route, route.partition(" ")[2])
        return any(fnmatchcase(each, pattern) for each in spellings for pattern in only)

    whole: dict[str, Any] = proposal["definition"]
    body = whole | {
        "reads": list(filter(is_kept, whole["reads"])),
        "writes": [write for write in whole["writes"] if is_kept(write["route"])],
        "summaries": {route: text for route, text in whole["summaries"].items() if is_kept(route)},
    }
    if not (body["reads"] or body["writes"]):
        raise usage("No route matches --only. Give a pattern such as '/issues*' or 'GET *'.")
    is_same_kind = auth.get("type") in (None, proposal["auth"].get("type"))
    if credential := (proposal["auth"] if is_same_kind else {}) | auth:
        body["auth"] = credential
    return body


def show(body: dict[str, Any], notes: list[str]) -> None:
    rows = [{"mode": "read", "route": each, "targets": []} for each in body["reads"]]
    rows += [w | {"mode": "destructive" if w["destructive"] else "write"} for w in body["writes"]]
    output.table(rows, {each: each for each in ("mode", "route", "targets")})
    output.say()
    output.fields({"url": body["base_url"], "auth": body.get("auth"), "headers": body["headers"]})
    output.warn(notes)


def is_confirmed(remote: Remote, name: str, body: dict[str, Any]) -> bool:
    if remote.as_json or not sys.stdin.isatty():
        return False
    exists = any(each["name"] == name for each in remote.get("/connections")["items"])
    return confirm(f"{'Replace' if exists else 'Define'} {name}, with {counts(body)}?")


def counts(body: dict[str, Any]) -> str:
    return f"{len(body['reads'])} read and {len(body['writes'])} write routes"
