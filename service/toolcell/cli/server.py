"""Running the service, and work on its data folder."""

import gc
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from toolcell.cli import data_folder, hints, inputs, output
from toolcell.cli.options import Data, DatabaseUrl, Jail, Json, PolicyFile, Url
from toolcell.cli.remote import Remote, access, open_client, route

audit = Typer(help="Check the record, sign checkpoints, and export provenance.")
key = Typer(help="Replace the key that signs the record and seals credentials.")

_BANNER = """\
toolcell is listening on {url}; its jail ({jail}) passed the self-test.

  First call, from another terminal{database}:
    echo 'def greet(name: str) -> str: return f"Hello, {{name}}!"' > greet.py
    {toolcell} submit greet.py {data}
    {toolcell} call greet name=Ada {data}

  Console   {url}/console  (sign in with: {toolcell} token create --role admin --name me {data})
  MCP       {url}/mcp  (or over stdio: {toolcell} mcp {data})
  API docs  {url}/docs
"""


def serve(
    data: Data = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8750,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    jail: Jail = "auto",
    policy: PolicyFile = None,
    database: DatabaseUrl = None,
) -> None:
    """Serve the API, MCP and the console."""
    import shlex

    gc.disable()  # collecting while a thousand modules load frees nothing, and slows the start
    from toolcell import server
    from toolcell.service import Service, Settings

    gc.freeze()
    gc.enable()

    home = data_folder.find(data)
    settings = Settings(home, data_folder.policy_of(home, policy), jail, database)

    def on_ready(service: Service, url: str) -> None:
        nearby = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        stack.enter_context(data_folder.announce(home, nearby, database_elsewhere=bool(database)))
        banner = _BANNER.format(
            url=url,
            jail=service.jail.launcher.name,
            toolcell=hints.program(elsewhere=True),
            data=shlex.join(["--data", str(home.resolve())]),
            database=", with TOOLCELL_DATABASE set to this service's database" if database else "",
        )
        output.say(banner)

    with ExitStack() as stack:
        server.serve(settings, host, port, on_ready)


def mcp(url: Url = None, data: Data = None) -> None:
    """Serve MCP over stdio, as an agent, for a client that starts its servers itself."""
    from toolcell.mcp.stdio import serve_stdio

    url, token = access(url, data, "agent")
    with open_client(url, token, "agent") as client:
        client.items("/tools", limit=1)  # a wrong URL or token fails here, in plain words
    serve_stdio(url, token)


def doctor(
    jail: Jail = "auto", policy: PolicyFile = None, data: Data = None, as_json: Json = False
) -> None:
    """Check that this host can run the jail, and say how to mend it if not."""
    from toolcell.runners.jail.doctor import diagnose

    findings = diagnose(data_folder.policy_of(data_folder.find(data), policy), jail)
    can_serve = findings[-1].ok  # they end with the self-test that passed, if one did
    if as_json:
        output.show_json({"ok": can_serve, "findings": [each._asdict() for each in findings]})
    else:
        for finding in findings:
            if finding.ok:
                output.done(f"{finding.check}: {finding.detail}")
            else:
                output.failed(finding.check, f"{finding.detail}\n{finding.remedy}", err=False)
        output.say(f"This host {'can' if can_serve else 'cannot'} run toolcell.", "bold")
    raise Exit(0 if can_serve else 1)


@audit.command()
def verify(
    checkpoint: Annotated[
        list[Path] | None, Option(metavar="FILE", help="One that was kept elsewhere.")
    ] = None,
    data: Data = None,
    database: DatabaseUrl = None,
    as_json: Json = False,
) -> None:
    """Read the whole record and every file. Exits with 0 if all is intact, else with 1."""
    from toolcell.audit.verify import Audit
    from toolcell.errors import SetupError, ToolcellError
    from toolcell.store.keys import Keys

    try:
        kept = [inputs.read_object(path) for path in checkpoint or ()]
        with data_folder.database(data_folder.find(data), database) as opened:
            verdict = Audit(opened, Keys(opened)).verify(kept)
    except (OSError, ToolcellError) as error:  # whatever the cause, the exit code is 1
        raise SetupError(f"The record was not checked: {error}") from error
    if as_json:
        output.show_json(verdict.model_dump(mode="json"))
    elif verdict.ok:
        where = opened.engine.url.database
        output.done(f"The record in {where} is intact (entries: {verdict.entries}).")
        if not kept:
            output.note("Only --checkpoint can prove that the newest entries were not deleted.")
    else:
        output.failed(
            "The record was tampered with or damaged", "\n".join(["", *verdict.problems]), err=False
        )
    raise Exit(0 if verdict.ok else 1)


@audit.command("checkpoint")
def make_checkpoint(data: Data = None, database: DatabaseUrl = None, as_json: Json = False) -> None:
    """Print a signed checkpoint of the record, to keep somewhere else."""
    from toolcell.audit.verify import Audit
    from toolcell.store.keys import Keys

    with data_folder.database(data_folder.find(data), database) as opened:
        output.show_json(Audit(opened, Keys(opened)).checkpoint())


@audit.command()
def export(
    remote: Remote,
    node_id: Annotated[str, Argument(metavar="ID", help="Of a value, file, call or version.")],
) -> None:
    """Print signed in-toto statements for something and all that it came from (--as admin)."""
    output.show_json(remote.get(route("/admin/attestations/{}", node_id)))


@key.command()
def rotate(data: Data = None, database: DatabaseUrl = None, as_json: Json = False) -> None:
    """Replace the install's key, even while the service runs.

    To change its passphrase too, put the new one in TOOLCELL_NEW_SECRET_KEY.
    """
    from dataclasses import asdict

    from toolcell.audit.rotation import rotate_key
    from toolcell.store.keys import NEW_PASSPHRASE_VARIABLE, PASSPHRASE_VARIABLE

    with data_folder.database(data_folder.find(data), database) as opened:
        done = rotate_key(opened, os.environ.get(NEW_PASSPHRASE_VARIABLE))
    if as_json:
        output.show_json({"ok": True, **asdict(done)})
        return
    output.done(f"The key is now {done.public_key['keyid']} (secrets resealed: {done.resealed}).")
    output.note("Give your webhook's receiver its new secret: toolcell webhook-secret --as admin")
    if done.new_passphrase:
        output.note(
            f"Set {PASSPHRASE_VARIABLE} to the new passphrase, and restart each replica that was "
            "started without it. Keep the old one for as long as you keep older backups."
        )


def backup(
    file: Annotated[Path, Argument(help="A new file.")],
    data: Data = None,
    database: DatabaseUrl = None,
) -> None:
    """Copy the whole database to one file, even while the service runs."""
    from toolcell.audit.backup import back_up

    with data_folder.database(data_folder.find(data), database) as opened:
        back_up(opened, file)
    output.done(f"Backed up to {file} ({output.size(file.stat().st_size)}).")
    output.note(
        "A restore needs the passphrase too, which is not in the backup: "
        "TOOLCELL_SECRET_KEY, else PostgreSQL's password, else DATA/secret.key."
    )


def restore(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="From `toolcell backup`.")],
    data: Data = None,
    database: DatabaseUrl = None,
    accept_damage: Annotated[
        bool,
        Option("--accept-damage", help="Restore it even if some of it is damaged."),
    ] = False,
) -> None:
    """Check a backup, and fill a new data folder or database from it."""
    from toolcell.audit import backup

    backup.restore(file, data_folder.find(data), database, accept_damage=accept_damage)
    output.done(f"Restored {file}.")
    output.note("Start the service with the same passphrase.")
