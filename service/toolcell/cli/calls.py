"""Running code and calling tools; resuming, waiting for and cancelling a call; and its logs."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import Argument, Option

from toolcell.cli import hints, inputs, output
from toolcell.cli.approvals import describe_sent
from toolcell.cli.failures import usage
from toolcell.cli.remote import Remote, route
from toolcell.cli.tools import NameArgument
from toolcell.cli.values import fetch_all, send_file
from toolcell.errors import RUN, ToolcellError

if TYPE_CHECKING:
    from toolcell.client import Reply, Running

Wait = Annotated[float, Option(metavar="SECONDS", min=0, help="How long to wait for an approval.")]
Key = Annotated[str | None, Option(help="A write's idempotency key; else a new one.")]
OnlyReference = Annotated[
    bool, Option("--only-reference", help="Print the result's id, not the result.")
]
Detach = Annotated[
    bool, Option("--detach", help="Print the call's id, and leave it running in the background.")
]
Save = Annotated[
    Path | None, Option(metavar="DIR", help="Download the files that the call writes.")
]
_HUNG_UP: Final = "A read stops now. A write that was approved runs to its end."


def run(
    remote: Remote,
    script: Annotated[Path | None, Argument(metavar="FILE", help="Python; - is stdin.")] = None,
    code: Annotated[str | None, Option("--code", "-c", help="In place of a file.")] = None,
    ref: Annotated[
        list[str] | None,
        Option(metavar="NAME=ID", help="A variable that holds an earlier value, or a file's path."),
    ] = None,
    file: Annotated[
        list[Path] | None, Option(metavar="PATH", help="First upload this to your folder.")
    ] = None,
    timeout_ms: Annotated[int | None, Option(min=1, help="Its wall time.")] = None,
    key: Key = None,
    wait: Wait = 0,
    save: Save = None,
    detach: Detach = False,
) -> None:
    """Run Python once, in the jail and in your folder. Print its output and its last value."""
    if (script is None) == (code is None):
        raise usage("Give either a file, or the code with -c.")
    _check_detach(detach, wait=wait, save=save)
    source = inputs.read_text(script) if script else code or ""
    pairs = inputs.repeatable_pairs(ref, "NAME=ID")
    refs = {name: ids if len(ids) > 1 else ids[0] for name, ids in pairs.items()}
    names = Counter(path.name for path in set(file or ()))
    if twice := [name for name, count in names.items() if count > 1]:
        raise usage(f"Two files are named {twice[0]}. Send one with `upload --name` first.")
    for path in file or ():
        send_file(remote, path, None, fluid=False)
    request: dict[str, Any] = {"refs": refs, "timeout_ms": timeout_ms, "key": key}
    if detach:
        return _show_started(remote, remote.client.start_run(source, **request))
    start = partial(remote.client.run, source, **request)
    return _show(remote, _follow(remote, start, wait), save, only_reference=False)


def call(
    remote: Remote,
    name: NameArgument,
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="KEY=VALUE", help="Typed by the schema; KEY:=JSON is always JSON."),
    ] = None,
    input_file: Annotated[
        Path | None,
        Option("--input", metavar="FILE", help="Arguments as a JSON object; - is stdin."),
    ] = None,
    ref: Annotated[
        list[str] | None,
        Option(metavar="KEY=ID", help="Pass an earlier value or file; repeat for a list."),
    ] = None,
    file: Annotated[
        list[str] | None,
        Option(metavar="KEY=PATH", help="Upload a file and pass it; repeat for a list."),
    ] = None,
    fluid: Annotated[
        list[str] | None, Option(metavar="KEY", help="It came from somewhere untrusted.")
    ] = None,
    only_reference: OnlyReference = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Make every check; run nothing.")] = False,
    key: Key = None,
    wait: Wait = 0,
    save: Save = None,
    detach: Detach = False,
) -> None:
    """Call a tool, and print its result as JSON."""
    from toolcell import jsontext

    _check_detach(detach, dry_run=dry_run, wait=wait, save=save)
    schema = remote.get(route("/tools/{}", name))["tool"]["input_schema"] if arguments else None
    values = (inputs.read_object(input_file) if input_file else {}) | inputs.values(
        arguments, schema
    )
    refs = inputs.repeatable_pairs(ref, "KEY=ID")
    uploads = inputs.repeatable_pairs(file, "KEY=PATH")
    if twice := uploads.keys() & (refs | values):
        raise usage(f"{min(twice)} is given twice.")
    marked = set(fluid or ())
    for parameter, paths in uploads.items():
        sent = (send_file(remote, Path(p).expanduser(), None, parameter in marked) for p in paths)
        refs[parameter] = [each.id for each in sent]

    request: dict[str, Any] = {
        "arguments": jsontext.dumps(values).decode(),  # which keeps every digit of a number
        "refs": {key: ids if len(ids) > 1 else ids[0] for key, ids in refs.items()},
        "fluid": sorted(marked - uploads.keys()),
        "only_reference": only_reference,
        "key": key,
    }
    if detach:
        return _show_started(remote, remote.client.start(name, **request))
    start = partial(remote.client.call, name, dry_run=dry_run, **request)
    return _show(remote, _follow(remote, start, wait), save, only_reference)


def resume(
    remote: Remote, approval_id: str, wait: Wait = 0, save: Save = None, detach: Detach = False
) -> None:
    """Run a call that has been approved, or replay its reply."""
    _check_detach(detach, wait=wait, save=save)
    if detach:
        return _show_started(remote, remote.client.start_approved(approval_id))
    reply = _follow(remote, partial(remote.client.resume, approval_id), wait)
    return _show(remote, reply, save, only_reference=False)


def running(remote: Remote) -> None:
    """List the calls that are running in the background."""
    columns: dict[str, output.Column] = {"id": "id", "tool": "tool", "by": "actor"}
    columns["since"] = lambda each: output.when(each["started_at"])
    columns["code"] = lambda each: each["source_id"] or ""
    remote.table("/calls", columns, "No call is running in the background.")


def wait_(
    remote: Remote, call_id: str, only_reference: OnlyReference = False, save: Save = None
) -> None:
    """Follow a background call to its end, and print its result."""
    left = f"The call goes on. To stop it: {hints.command(f'cancel {call_id}')}"
    reply = _follow(remote, partial(remote.client.wait, call_id), 0, at_ctrl_c=left)
    _show(remote, reply, save, only_reference)


def cancel(remote: Remote, call_id: Annotated[str, Argument(metavar="ID")]) -> None:
    """Stop a background call, or take back your own request for approval."""
    if call_id.startswith("apr_"):
        return _cancel_approval(remote, call_id)
    if (state := remote.client.cancel(call_id)) != "cancelled":
        why = "It has already ended" if state == "ended" else "Its write is on its way"
        message = f"{why}. For its reply: {hints.command(f'wait {call_id}')}"
        raise ToolcellError("not_cancelled", message, {"state": state})
    answer = {"ok": True, "call_id": call_id, "state": state}
    return remote.show(answer, lambda: output.done("Cancelled."))


def _cancel_approval(remote: Remote, approval_id: str) -> None:
    sent = remote.client.cancel_approval(approval_id)

    def readably() -> None:
        output.done("Cancelled.")
        describe_sent(sent)

    remote.show({"ok": True, "approval_id": approval_id, "sent": sent}, readably)


def logs(remote: Remote, call_id: str) -> None:
    """Show the trace and logs of a call or a failed submit; to an admin, all of any entry."""
    entry = remote.get(route("/calls/{}", call_id))

    def readably() -> None:
        arguments = entry["arguments"]
        code = arguments.pop("code") if arguments and entry["tool"] == RUN else ""
        output.fields(
            {
                entry["kind"]: entry["tool"] or entry["id"],
                "by": f"{entry['actor']} at {output.when(entry['at'])}",
                "outcome": f"{entry['outcome']} in {entry['duration_ms']:.1f} ms",
                "error": (entry["error"] or {}).get("message"),
                "labels": entry["labels"],
                "arguments": arguments or None,
                "result": None if entry["result"] is None else output.as_json(entry["result"]),
            }
            | entry["detail"]
        )
        output.block("code", code)
        output.block("trace", entry["trace"])
        output.block("logs (cut at the limit)" if entry["logs_cut"] else "logs", entry["logs"])
        if entry["payload_dropped"]:
            output.note("Retention has dropped its arguments, result and logs.")

    remote.show(entry, readably)


def _check_detach(detach: bool, **others: object) -> None:
    if detach and (given := [name for name in others if others[name]]):
        raise usage(f"--detach does not go with --{given[0].replace('_', '-')}.")


def _follow(
    remote: Remote, start: Callable[..., "Reply"], wait: float, at_ctrl_c: str = _HUNG_UP
) -> "Reply":
    from toolcell.client import ApprovalRequired, Progress

    with output.progress_bar() as report:

        def on_progress(progress: Progress) -> None:
            report(progress.message, progress.percent)

        try:
            return start(on_progress=on_progress)
        except KeyboardInterrupt:
            output.note(at_ctrl_c, "warn")
            raise
        except ApprovalRequired as asked:
            if not wait:
                raise
            approve = hints.command(f"approve {asked.approval_id}", "approver")
            output.note(f"Waiting up to {wait:g} s for: {approve}", "warn")
            return remote.client.resume(asked.approval_id, wait=wait, on_progress=on_progress)


def _show_started(remote: Remote, started: "Running | Reply") -> None:
    from toolcell.client import Reply

    if isinstance(started, Reply):  # such as a repeat of a write, for which `wait` has no id
        output.note("The call has already ended.")
        return _show(remote, started, None, only_reference=False)
    return remote.show(started, lambda: output.say(started.call_id))


def _show(remote: Remote, reply: "Reply", save: Path | None, only_reference: bool) -> None:
    def readably() -> None:
        if reply.dry_run:
            return _show_dry_run(reply.dry_run)
        provenance = reply.provenance
        if only_reference:
            output.say(provenance.value_id)
        elif reply.tool_name == RUN:
            _show_as_python_does(reply)
        else:
            output.show_json(reply.result)
        if sys.stdout.isatty():  # a pipe or a script gets the result alone
            labels = ", ".join(provenance.labels) or "no labels"
            output.note(labels if only_reference else f"{provenance.value_id} · {labels}")
        for file in () if save else reply.files:
            about = f"{output.line(file.path)} ({output.size(file.size)})"
            output.note(f"wrote {about}: {hints.command(f'download {file.id}')}")
        output.warn(reply.warnings)
        if any(reply.call_id in warning for warning in reply.warnings):
            output.fields({"logs": hints.command(f"logs {reply.call_id}")}, err=True)
        return None

    remote.show(reply, readably)
    for saved in fetch_all(remote, reply.files, save) if save else ():
        output.note(f"saved {output.line(saved)}")


def _show_as_python_does(reply: "Reply") -> None:
    output.printed(reply.stdout)
    if isinstance(reply.result, str):  # such as a table
        output.say(reply.result)
    elif reply.result is not None:
        output.show_json(reply.result)


def _show_dry_run(would: dict[str, Any]) -> None:
    output.done("Every check passed, and nothing ran.")
    output.fields({name.replace("_", " "): would[name] for name in would if name != "arguments"})
    if would["arguments"]:
        columns = {"argument": "name", "static": "static", "labels": "labels", "origin": "origin"}
        output.table(would["arguments"], columns)
