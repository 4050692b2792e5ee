"""Tokens, static slots, rules, dependencies and the webhook's secret."""

from typing import Annotated, Any, Final

from typer import Argument, Option, Typer

from toolcell.cli import data_folder, inputs, output
from toolcell.cli.failures import usage
from toolcell.cli.options import Data, DatabaseUrl, Json, Limit, Role
from toolcell.cli.remote import Remote, route

token = Typer(help="Make, list and revoke tokens.")
slot = Typer(help="Bind static slots, and keep their allow-lists.")
rule = Typer(help="Approve a kind of write in advance.")
dependency = Typer(help="Decide on the libraries that tools ask for.")

Slot = Annotated[str, Argument(metavar="TOOL.PARAM")]
Typed = Annotated[bool, Option("--typed", help="Values are JSON, not text.")]
RoleOption = Annotated[Role, Option("--role", help="What it may do.")]
NameOption = Annotated[
    str, Option("--name", help="Tokens of one role and name own the same tools.")
]
ExpiresIn = Annotated[int | None, Option("--expires-in", metavar="SECONDS", help="Else never.")]
AnswersApprovals = Annotated[
    bool, Option("--answers-approvals", help="Let a host answer its own sessions' approvals.")
]
Tools = Annotated[
    list[str] | None,
    Option("--tool", help="Limit an approver to this tool, or to PREFIX*. Repeat it for more."),
]
Connections = Annotated[
    list[str] | None,
    Option("--connection", help="Limit an approver to this connection. Repeat it for more."),
]

DEPENDENCY_COLUMNS: Final[dict[str, output.Column]] = {
    "dependency": "name",
    "state": "state",
    "tool": "tool",
    "wanted by": "wanted_by",
}


@token.command("create")
def create_token(
    role: RoleOption,
    name: NameOption,
    workspace: Annotated[str, Option(help="Tokens and tools belong to one.")] = "default",
    expires_in: ExpiresIn = None,
    answers_approvals: AnswersApprovals = False,
    tools: Tools = None,
    connections: Connections = None,
    data: Data = None,
    database: DatabaseUrl = None,
    as_json: Json = False,
) -> None:
    """Make a token through the data folder, before or while the service runs, and print it."""
    home = data_folder.find(data)
    # Only by its file for SQLite, which another process may be creating at this moment.
    exists = (
        data_folder.holds_a_record(home, database)
        if database
        else (home / data_folder.SQLITE).exists()
    )
    with data_folder.database(home, database, create=True) as opened:
        issued = data_folder.issue_token(
            opened,
            workspace,
            role=role,
            name=name,
            expires_in_seconds=expires_in,
            answers_approvals=answers_approvals,
            tools=tools,
            connections=connections,
        ).model_dump(mode="json")
    where = "at that --database" if database else f"in {home.absolute()}"
    advice = (
        "Only a service that uses it will take this token. For another service, give its --data or "
        "--database, or use `token request`."
    )
    if not exists:
        issued["warnings"].append(f"Made a new database {where}. {advice}")
    elif not database and not data_folder.running(home):
        issued["warnings"].append(f"No service is running on the database {where}. {advice}")
    _show_token(issued, as_json)


@token.command("request")
def request_token(
    remote: Remote,
    role: RoleOption,
    name: NameOption,
    expires_in: ExpiresIn = None,
    answers_approvals: AnswersApprovals = False,
    tools: Tools = None,
    connections: Connections = None,
) -> None:
    """Make a token through the API, in your own workspace, and print it."""
    body: dict[str, object] = {"role": role, "name": name, "expires_in_seconds": expires_in}
    body |= {"answers_approvals": answers_approvals, "tools": tools, "connections": connections}
    _show_token(remote.send("POST", "/admin/tokens", body), remote.as_json)


@token.command("list")
def list_tokens(remote: Remote, limit: Limit = 1000) -> None:
    """List tokens, without their secrets."""
    columns: dict[str, output.Column] = {
        "id": "id",
        "role": lambda each: each["role"] + ", answers approvals" * each["answers_approvals"],
        "name": "name",
        "limited to": lambda each: ", ".join(
            [*(each["tools"] or ()), *(each["connections"] or ())]
        ),
        "created": lambda each: output.when(each["created_at"]),
        "expires": lambda each: output.when(each["expires_at"]),
        "revoked": lambda each: output.when(each["revoked_at"]),
    }
    remote.table("/admin/tokens", columns, "No tokens.", limit)


@token.command("revoke")
def revoke_token(remote: Remote, token_id: str) -> None:
    """End a token, and the sessions that it opened."""
    remote.change("DELETE", route("/admin/tokens/{}", token_id), done=f"Revoked {token_id}.")


@slot.command("list")
def list_slots(remote: Remote) -> None:
    """List the bindings and allow-lists."""
    columns: dict[str, output.Column] = {
        "slot": lambda each: f"{each['tool']}.{each['parameter']}",
        "rule": "rule",
    }
    remote.table("/admin/slots", columns, "No slot has a binding or an allow-list.")


@slot.command("bind")
def bind_slot(remote: Remote, name: Slot, value: str, typed: Typed = False) -> None:
    """Fill a slot in every call, and hide it from the model."""
    body = {"value": inputs.parse_json(value, "The value") if typed else value}
    remote.change("PUT", route("/admin/slots/{}", name), body, done=f"Bound {name}.")


@slot.command("allow")
def allow_in_slot(
    remote: Remote,
    name: Slot,
    values: Annotated[list[str] | None, Argument()] = None,
    typed: Typed = False,
    ask: Annotated[bool, Option("--ask", help="Any other value goes to the approver.")] = False,
) -> None:
    """Set the exact values among which an agent may choose. This replaces what the slot had."""
    if not (values := values or []) and not ask:
        raise usage("Give the values to allow, or --ask, or both.")
    allowed = [inputs.parse_json(each, repr(each)) for each in values] if typed else values
    done = f"{name} now takes only these {len(allowed)} from an agent"
    done += ", and asks an approver about any other." if ask else "."
    remote.change("PUT", route("/admin/slots/{}", name), {"allow": allowed, "ask": ask}, done=done)


@slot.command("clear")
def clear_slot(remote: Remote, name: Slot) -> None:
    """Remove a slot's binding or allow-list."""
    remote.change("DELETE", route("/admin/slots/{}", name), done=f"Cleared {name}.")


@rule.command("list")
def list_rules(remote: Remote) -> None:
    """List them, with what each has approved in the last hour."""
    columns: dict[str, output.Column] = {
        "rule": "name",
        "covers": lambda each: each["tool"] or f"{each['connection']}: {each['route']}",
        "used": lambda each: f"{each['used']} of {each['per_hour']}",
        "callers": lambda each: each["callers"] or "all",
        "expires": lambda each: output.when(each["expires_at"]),
        "state": lambda each: ". ".join(filter(None, [each["state"], each["paused_because"]])),
    }
    remote.table("/admin/rules", columns, "There are no rules, so every write waits for a person.")


@rule.command("set")
def set_rule(
    remote: Remote,
    name: str,
    per_hour: Annotated[int, Option(help="Further writes wait for a person.")],
    tool: Annotated[str | None, Option(help="A trusted or mounted tool, as it is now.")] = None,
    connection: Annotated[str | None, Option(help="With --route, in place of --tool.")] = None,
    write: Annotated[str | None, Option("--route", help="Such as 'POST /notes'.")] = None,
    caller: Annotated[
        list[str] | None, Option(help="Such as agent:triage or sessions_of:app. Else everyone.")
    ] = None,
    expires_in: ExpiresIn = None,
) -> None:
    """Make or renew a rule. No person sees what the writes that it covers say."""
    body = {"tool": tool, "connection": connection, "route": write, "per_hour": per_hour}
    terms = {"callers": caller or None, "expires_in_seconds": expires_in}
    writes = "1 write" if per_hour == 1 else f"{per_hour} writes"
    done = f"{name} now approves up to {writes} an hour, with no person."
    remote.change("PUT", route("/admin/rules/{}", name), body | terms, done=done)


@rule.command("delete")
def delete_rule(remote: Remote, name: str) -> None:
    """Have its writes wait for a person again."""
    remote.change("DELETE", route("/admin/rules/{}", name), done=f"Deleted {name}.")


@dependency.command("list")
def list_dependencies(remote: Remote) -> None:
    """List those that tools have asked for, or that an admin has decided on."""
    columns = DEPENDENCY_COLUMNS | {"stopped tools": "stopped_tools"}
    remote.table("/admin/dependencies", columns, "No tool has asked for one.")


@dependency.command("allow")
def allow_dependency(remote: Remote, name: str) -> None:
    """Let tools use it."""
    remote.change("POST", route("/admin/dependencies/{}/allow", name), done=f"Allowed {name}.")


@dependency.command("deny")
def deny_dependency(remote: Remote, name: str) -> None:
    """Refuse it, and stop the tools that use it."""
    answer = remote.send("POST", route("/admin/dependencies/{}/deny", name), None)
    tools = output.cell(answer["stopped_tools"])
    outcome = f"These tools are stopped: {tools}" if tools else "No tool uses it."
    remote.show(answer, lambda: output.done(f"Denied {name}. {outcome}"))


def webhook_secret(remote: Remote) -> None:
    """Print the secret that signs webhooks."""
    answer = remote.get("/admin/webhook")
    remote.show(answer, lambda: output.say(answer["secret"]))


def _show_token(issued: dict[str, Any], as_json: bool) -> None:
    if as_json:
        output.show_json(issued)
    else:
        output.say(issued["token"])
    output.warn(issued["warnings"])
