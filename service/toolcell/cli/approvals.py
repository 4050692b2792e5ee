"""Answering approvals."""

from typing import Annotated, Any, Final, Literal

from typer import Argument, Option

from toolcell.cli import output
from toolcell.cli.options import Limit, Reason
from toolcell.cli.remote import Remote, route
from toolcell.enums import ApprovalState
from toolcell.errors import RUN

APPROVAL_COLUMNS: Final[dict[str, output.Column]] = {
    "approval": "id",
    "tool": "tool",
    "mode": "mode",
    "writes": "step_count",
    "state": lambda approval: _state_of(approval),
    "asked": lambda approval: output.when(approval["created_at"]),
    "by": "actor",
}


def approvals(
    remote: Remote,
    approval_id: Annotated[str | None, Argument(help="Show this one in full.")] = None,
    state: Annotated[Literal[ApprovalState, "all"] | None, Option(help="Else pending.")] = None,
    rule: Annotated[str, Option(help="Those in which this rule approved a write.")] = "",
    limit: Limit = 50,
) -> None:
    """List approvals, or show exactly what one would do."""
    if approval_id is None:
        state = state or ("all" if rule else "pending")
        wanted = None if state == "all" else state
        empty = f"No approval is {state}." if wanted else "No approvals."
        return remote.table(
            "/admin/approvals", APPROVAL_COLUMNS, empty, limit, state=wanted, rule=rule
        )
    approval = remote.get(route("/admin/approvals/{}", approval_id))
    return remote.show(approval, lambda: _describe(approval))


def approve(
    remote: Remote,
    approval_id: str,
    reason: Reason = "",
    endorse: Annotated[bool, Option("--endorse", help="Vouch for its fluid targets.")] = False,
) -> None:
    """Permit its writes, each once."""
    body = {"reason": reason, "endorse": endorse}
    approval = remote.send("POST", route("/admin/approvals/{}/approve", approval_id), body)

    def readably() -> None:
        output.done(f"Approved {approval_id}.")
        _describe(approval)

    remote.show(approval, readably)


def deny(remote: Remote, approval_id: str, reason: Reason = "") -> None:
    """Refuse an action. The caller is told the reason."""
    path = route("/admin/approvals/{}/deny", approval_id)
    remote.change("POST", path, {"reason": reason}, done=f"Denied {approval_id}.")


def settle(
    remote: Remote,
    approval_id: str,
    happened: Annotated[bool, Option("--happened/--did-not-happen", help="What you found.")],
    reason: Reason = "",
) -> None:
    """Say what became of a write whose outcome is unknown."""
    path = route("/admin/approvals/{}/settle", approval_id)
    body = {"happened": happened, "reason": reason}
    remote.change("POST", path, body, done=f"Settled {approval_id}.")


def describe_sent(writes: list[dict[str, Any]]) -> None:
    for each in writes:
        what = each["tool"] or f"{each['route']} on {each['connection']}"
        said = " ".join(filter(None, [what, each["path"], each["data"]]))
        output.say(output.line(f"already sent ({each['outcome']}): {said}"))


def _state_of(approval: dict[str, Any]) -> str:
    return ", ".join(filter(None, [approval["state"], approval["outcome"]]))


def _describe(approval: dict[str, Any]) -> None:
    """Nothing here is cut short unsaid: an approver answers for all of it."""
    is_run = approval["tool"] == RUN  # which has no author but its caller
    author = "" if is_run else f", by {approval['authored_by']}"
    is_open, found = approval["state"] in ("pending", "approved"), approval["settlement"]
    happened = found and ("it happened" if found["happened"] else "it did not happen")
    output.fields(
        {
            "tool": f"{approval['tool']} ({approval['mode']}{author})",
            "version": approval["version_id"],
            "asked by": f"{approval['actor']} at {output.when(approval['created_at'])}",
            "state": _state_of(approval),
            "expires": output.when(approval["expires_at"]) if is_open else None,
            "decided by": approval["decided_by"],
            "reason": approval["reason"],
            "planned by": approval["planned_by"],
            "call": approval["call_id"],
            "settled by": found and f"{found['by']}: {happened}. {found['reason']}",
            "replaced by": approval["replaced_by"],
        }
    )
    output.block("it failed with", approval["failure"] or "")
    output.warn(approval["warnings"])
    for each in approval["fluid_targets"]:
        output.block(
            f"fluid target in {each['slot']} (needs --endorse)", output.as_json(each["value"])
        )
        seen = each["first_seen"]
        where = (
            f"first seen in {seen['tool']}: {seen['excerpt']}" if seen else "not seen in a result"
        )
        output.say(output.line(f"  {where}"))
    _describe_arguments(approval["arguments"])
    describe_sent(approval["sent_before"])
    for step in approval["steps"]:
        what = f"call {step['tool']}" if step["tool"] else f"request to {step['connection']}"
        facts = [step["mode"], step["state"], step["outcome"], step["response_status"]]
        facts.append(step["rule"] and f"by the rule {step['rule']}")
        heading = f"step {step['number']} of {approval['step_count']}: {what}"
        output.say(output.line(f"{heading} ({', '.join(str(e) for e in facts if e)})"), "bold")
        output.fields(step["outgoing"] or {})
        if approval["step_count"] > 1:  # else they are the approval's
            _describe_arguments(step["arguments"])
    if approval["code"] and not (is_run and approval["step_count"] > 1):  # else an argument above
        output.block("the code that makes the inner calls", approval["code"])
    for helper in approval["helpers"]:
        file, source = helper["file"], helper["source"]
        title = f"the helper {file['path']} ({file['id']})"
        if source is None:
            why = "was deleted" if file["deleted"] else "is not shown: download it in the console"
            output.say(output.line(f"{title} {why}"), "bold")
        output.block(title, source or "")
    if approval["stopped_by"]:
        output.block("more writes may follow, since planning stopped with", approval["stopped_by"])


def _describe_arguments(arguments: list[dict[str, Any]] | None) -> None:
    for argument in arguments or ():
        facts = ["static slot"] * argument["static"] + [argument["origin"], *argument["labels"]]
        shown = argument["value"]
        text = shown if isinstance(shown, str) and "\n" in shown else output.as_json(shown)
        output.block(f"{argument['name']} ({', '.join(facts)})", text)
        if argument.get("is_preview"):
            output.say("  This is only a preview of a dataset. The tool gets every row.", "warn")
        for file in argument.get("files", ()):
            output.say(output.line(f"  file {file['path']} ({file['size']:,} bytes, {file['id']})"))
        for number, member in enumerate(argument.get("members") or ()):
            about = ", ".join([member["origin"], *member["labels"]])
            output.say(output.line(f"  {argument['name']}[{number}]: {about}"))
