"""Starting a tool or a package, checking it with no server, and pushing it."""

import keyword
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Context, Exit, Option

from toolcell.cli import data_folder, hints, output, scaffold
from toolcell.cli.failures import usage
from toolcell.cli.options import Jail, Json, PolicyFile
from toolcell.cli.packages import show_package
from toolcell.cli.remote import Remote
from toolcell.cli.sources import package_body, tool_body
from toolcell.cli.submit_options import submit_options
from toolcell.tools.contract import Mode

if TYPE_CHECKING:
    from toolcell.tool_check import Report

_MARKS: Final[dict[str, tuple[str, output.Tone]]] = {
    "verified": ("✓ verified", "plain"),
    "dry_run": ("~ dry run", "warn"),
    "open": ("? open", "warn"),
    "failed": ("✗ failed", "bad"),
    "needless": ("- needless", "dim"),
}


def new(
    name: Annotated[str, Argument(metavar="NAME", help="In snake_case.")],
    mode: Annotated[Mode, Option(help="What a call can do.")] = "read_only",
    package: Annotated[bool, Option("--package", help="Make a package's folder.")] = False,
    where: Annotated[Path, Option("--in", metavar="DIR", help="Where to put it.")] = Path(),
) -> None:
    """Start a tool with its manifest, or a package."""
    longest = 32 if package else 64
    if not re.fullmatch("[a-z][a-z0-9_]+", name) or len(name) > longest or keyword.iskeyword(name):
        raise usage(
            f"A name is 2 to {longest} small letters, digits and underscores, starts with a "
            "letter, and is not a Python keyword."
        )
    texts = scaffold.package_files(name, mode) if package else scaffold.tool_files(name, mode)
    files = {where / path: text for path, text in texts.items()}
    if taken := [path for path in files if path.exists() or path.is_symlink()]:
        raise usage(f"{taken[0]} exists already, so nothing was written.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        output.done(path)
    made = shlex.quote(str(where / (name if package else f"{name}.py")))
    toolcell, send = hints.program(), "push" if package else "submit"
    output.note(f"Next: {toolcell} check {made} && {toolcell} {send} {made}")


@submit_options(omit=("authored_by", "derived_from"))
def check(
    context: Context,
    path: Annotated[Path, Argument(metavar="PATH", help="A tool's .py file, or a package.")],
    beside: Annotated[
        list[Path] | None, Option("--with", metavar="PATH", help="A data file beside the tool.")
    ] = None,
    trusted: Annotated[
        bool, Option("--trusted", help="Run it outside the jail. Only for code that you wrote.")
    ] = False,
    jail: Jail = "auto",
    policy: PolicyFile = None,
    as_json: Json = False,
) -> None:
    """Try a tool or a package in the jail, with no server, and say what that showed."""
    import asyncio

    from toolcell import tool_check

    if path.is_dir():
        if beside or context.obj:
            raise usage("A package states its tools' options in package.toml.")
        body = package_body(path)
    else:
        body = tool_body(path, beside or ()) | context.obj
    body["authored_by"] = "human" if trusted else "agent"
    report = asyncio.run(
        tool_check.check(body, data_folder.policy_of(data_folder.find(None), policy), jail)
    )
    if as_json:
        output.show_json(report.model_dump())
    else:
        _show(report)
    if not report.ok:
        raise Exit(1)


def push(
    remote: Remote,
    package: Annotated[Path, Argument(metavar="DIR", help="The folder that has package.toml.")],
) -> None:
    """Install a package or replace it, whole or not at all."""
    answer = remote.send("POST", "/packages", package_body(package))

    def readably() -> None:
        output.done(f"Installed {answer['name']}.")
        show_package(answer)

    remote.show(answer, readably)


def _show(report: "Report") -> None:
    for tool in report.tools:
        output.say(f"{tool.name} ({tool.mode}, {tool.runner})", "bold")
        width = max(len(finding.check) for finding in tool.findings)
        for finding in tool.findings:
            mark, tone = _MARKS[finding.standing]
            output.say(output.line(f"  {mark:10}  {finding.check:{width}}  {finding.note}"), tone)
    output.warn(report.warnings)
    count = Counter(finding.standing for tool in report.tools for finding in tool.findings)
    output.say(
        f"{count['verified']} verified, {count['dry_run']} only dry-run, "
        f"{count['open']} open, {count['failed']} failed.",
        "good" if report.ok else "bad",
    )
