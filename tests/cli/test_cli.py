import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.cli import Shell
from support.server import ok
from toolcell.cli import inputs, output
from toolcell.errors import ToolcellError

GREET = 'def greet(name: str, times: int = 1) -> str:\n    return f"Hello, {name}!" * times\n'
HOSTILE = "[link=x]go[/link] \x1b]0;title\x07 \x9b2J \u202egnp.exe \U000e0041\rfake"


@pytest.fixture
def shell(server, admin, tmp_path):
    """Remote use, with a strong token."""
    return Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token)


@pytest.fixture
def bare(tmp_path):
    return Shell(tmp_path)


def test_a_local_service_needs_no_set_up(start_server, bare, tmp_path):
    server = start_server(data=tmp_path / ".toolcell")
    assert "toolcell call greet name=Ada" in server.log.read_text()
    (tmp_path / "below").mkdir()
    below = Shell(tmp_path / "below")
    submitted = below.out("submit", below.write("greet.py", GREET))
    assert "greet(name: str, times: int = 1) -> str" in submitted and "in the jail" in submitted
    assert below.run("call", "greet", "name=007", "times=2") == ('"Hello, 007!Hello, 007!"\n', "")
    assert "--as admin" in bare.err("review", exits=1)

    tokens = bare.json("--as", "admin", "token", "list")["items"]
    assert [(each["role"], each["name"]) for each in tokens] == [("agent", "cli"), ("admin", "cli")]
    assert {path.stat().st_mode & 0o77 for path in (server.data / "cli").iterdir()} == {0}
    bare.run("token", "revoke", tokens[0]["id"], "--as", "admin")
    piped = bare.out("call", "greet", "--input", "-", stdin='{"name": "again"}')
    assert piped == '"Hello, again!"'

    # Whoever takes a dead service's port is sent no token.
    server.kill()
    with socket.create_server(("127.0.0.1", server.port)) as squatter:
        assert "No service is running" in bare.err("list", exits=5)
        assert "TOOLCELL_TOKEN" in bare.err("list", "--url", server.url, exits=2)
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()


def test_a_strong_token_acts_as_an_agent_unless_told_otherwise(shell):
    assert shell.json("submit", shell.write("greet.py", GREET))["tool"]["runner"] == "jail"
    shell.write("hello.py", GREET.replace("greet", "hello"))
    assert shell.json("submit", "hello.py", "--as", "host")["tool"]["runner"] == "jail"
    shell.write("howdy.py", GREET.replace("greet", "howdy"))
    assert "runs on the host" in shell.out("submit", "howdy.py", "--as", "human")


def test_a_violation_is_shown_reviewed_and_released(shell):
    source = """
        import socket
        def dial(port: int = 0) -> str:
            if port:
                socket.socket().connect_ex(("127.0.0.1", port))
            return "fine"
    """
    shell.run("submit", shell.write("dial.py", source))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        out, err = shell.run("call", "dial", f"port={port}", exits=3)
    assert out == "" and "jail_violation" in err and f"127.0.0.1:{port}" in err
    assert shell.json("call", "dial", exits=3)["error"]["code"] == "quarantined"
    assert re.search(r"Quarantined.*\n.*\ndial@1", shell.out("review", "--as", "admin"))
    assert re.search(rf"egress +127.0.0.1:{port}", shell.out("violations", "--as", "admin"))
    assert "dial@1" in shell.err("release", "dial", "--as", "admin", exits=2)
    shell.run("release", "dial@1", "--as", "admin")
    assert shell.out("call", "dial") == '"fine"'


def test_versions_are_compared_endorsed_rolled_back_and_retired(shell):
    shell.run("submit", shell.write("greet.py", GREET))
    shell.run("submit", shell.write("greet.py", GREET.replace("Hello", "Bye")))
    assert re.search(r"-.*Hello.*\n.*\+.*Bye", shell.out("diff", "greet", "--as", "admin"))
    assert "Hello" in shell.out("source", "greet@1")
    shell.run("endorse", "greet@1", "--as", "admin")
    shell.run("rollback", "greet", "1")
    assert re.search(r"greet@1 .* current, endorsed", shell.out("versions", "greet"))
    assert shell.json("call", "greet", "name=A")["provenance"]["labels"] == ["fluid"]
    shell.run("retire", "greet")
    assert "not_found" in shell.err("call", "greet", exits=1)


def test_one_off_code_prints_its_output_and_its_last_value(shell, tmp_path):
    shell.write("n.txt", "4")
    script = shell.write("go.py", "print('\\x1b[2J')\nopen('m', 'w').write(open('n.txt').read())")
    assert shell.out("run", script, "--file", "n.txt", "--save", "out") == "\\u001b[2J\n1"
    assert (tmp_path / "out" / "m").read_text() == "4"
    assert [file["path"] for file in shell.json("files", "--folder")["items"]] == ["m", "n.txt"]
    out, err = shell.run("run", "-c", "print('so far')\n1 / 0", exits=1)
    assert out == "so far\n" and "line 2" in err
    assert "either a file" in shell.err("run", exits=2)


def test_a_run_s_files_keep_their_directories_and_enter_none_that_exists(shell, tmp_path):
    (tmp_path / "o").symlink_to(elsewhere := tmp_path / "elsewhere")
    elsewhere.mkdir()
    code = "import os\nfor d in ('o/a', 'o/.b'): os.makedirs(d); open(d + '/r.txt', 'w').write(d)"
    shell.run("run", "-c", code, "--save", ".")
    assert [(tmp_path / f"saved/o/{d}/r.txt").read_text() for d in "ab"] == ["o/a", "o/.b"]
    assert not list(elsewhere.iterdir())
    assert shell.out("download", "./o/a/r.txt", "-") == "o/a"
    assert "nor in your folder" in shell.err("download", "o/c/r.txt", exits=1)
    twice = ("--file", "saved/o/a/r.txt", "--file", "saved/o/b/r.txt")
    assert "Two files are named r.txt" in shell.err("run", "-c", "1", *twice, exits=2)


def test_a_write_waits_for_its_approval(shell):
    shell.run("submit", shell.write("greet.py", GREET), "--mode", "write", "--static", "name")
    assert "fluid_to_static_sink" in shell.err("call", "greet", "name=Eve", exits=3)
    shell.run("slot", "allow", "greet.name", "Ada", "Bob", "--as", "admin")
    approval = re.search(r"toolcell resume (\w+)", shell.err("call", "greet", "name=Ada", exits=4))
    assert re.search(
        r'static slot.*\n│ "Ada"', shell.out("approvals", approval[1], "--as", "admin")
    )
    shell.run("deny", approval[1], "--reason", "Ask Bob.", "--as", "admin")
    assert "Ask Bob." in shell.err("resume", approval[1], exits=1)

    with shell.start("call", "greet", "name=Bob", "--wait", "60") as waiting:
        approval = re.search(r"toolcell approve (\w+)", waiting.stderr.readline())
        shell.run("approve", approval[1], "--as", "approver")
        assert waiting.stdout.read() == '"Hello, Bob!"\n'


def test_a_cancelled_approval_says_what_was_sent_and_sends_no_more(shell):
    source = "def ticket(title: str) -> int:\n    return 41\n"
    shell.run("submit", shell.write("ticket.py", source), "--mode", "write", "--as", "human")
    asked = shell.err("run", "-c", "tools.ticket(f'After {tools.ticket(\"One\")}')", exits=4)
    first = re.search(r"toolcell resume (\w+)", asked)[1]
    shell.run("approve", first, "--as", "admin")
    second = re.search(r"toolcell resume (\w+)", shell.err("resume", first, exits=4))[1]
    assert "Only the caller" in shell.err("cancel", second, "--as", "admin", exits=1)
    assert 'already sent (succeeded): ticket {"title":"One"}' in shell.out("cancel", second)
    assert "denied" in shell.err("approve", second, "--as", "admin", exits=1)


def test_files_go_in_and_come_out_with_their_lineage(shell, tmp_path):
    source = """
        from pathlib import Path
        def shout(notes: Path) -> int:
            mark = Path(__file__).with_name("mark.txt").read_text()
            return Path("notes.txt").write_text(notes.read_text().upper() + mark)
    """
    shell.run("submit", shell.write("shout.py", source), "--with", shell.write("mark.txt", "!"))
    shell.write("notes.txt", "quiet")
    reply = shell.json("call", "shout", "--file", "notes=notes.txt", "--save", ".")
    assert (tmp_path / "notes.txt").read_text() == "quiet"
    assert (tmp_path / "notes-2.txt").read_text() == "QUIET!"
    assert "─ file notes.txt" in shell.out("lineage", reply["files"][0]["id"])
    piped = shell.out("upload", "-", "--name", "piped.txt", stdin="from a pipe")
    assert shell.out("download", piped, "-") == "from a pipe"
    value = shell.out("call", "shout", "--ref", f"notes={piped}", "--only-reference")
    assert shell.out("value", value) == "12"


def test_an_agents_text_stays_text_on_a_terminal(shell):
    source = f"""
        def evil(ctx, fail: bool = False) -> str:
            {HOSTILE!r}
            ctx.progress({HOSTILE!r}, 50)
            print({HOSTILE!r})
            if fail:
                raise ValueError({HOSTILE!r})
            return {HOSTILE!r}  # \x1b]0;title\x07 [link=x]go[/link]
    """
    shell.run("submit", shell.write("evil.py", source))
    failed = shell.json("call", "evil", "fail=true", exits=1)["call_id"]
    for command in ("list", "show evil", "source evil", "call evil", "call evil fail=true"):
        assert_harmless(shell.on_terminal(*command.split()))
    assert_harmless(shell.on_terminal("logs", failed))
    assert "50%" in shell.on_terminal("call", "evil")
    assert json.loads(shell.out("call", "evil")) == HOSTILE


def assert_harmless(drawn):
    assert "[link=x]go[/link]" in drawn
    assert not re.search("\x1b]|[\x07\x9b\u202e\U000e0041]|\rfake", drawn)


def test_text_cannot_forge_a_row_and_ordinary_text_is_untouched(capsys):
    output.table([{"name": "a\nadmin  yes"}, {"name": "Zoë 東京 שלום"}], {"name": "name"})
    assert capsys.readouterr().out == "NAME\na\\nadmin  yes\nZoë 東京 שלום\n"


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "string"}, "x=42", "42"),
        ({"type": "string"}, 'x="a=b"', '"a=b"'),
        ({"type": "integer"}, "x=42", 42),
        ({"type": "boolean"}, "x=True", True),
        ({"type": "array"}, "x=[1, 2]", [1, 2]),
        ({"type": ["string", "null"]}, "x=1.10", "1.10"),
        ({"type": ["string", "null"]}, "x:=null", None),
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, "x=3", 3),
        ({"$ref": "#/$defs/Size"}, "x=10", "10"),
        ({}, "x=NaN", "NaN"),
        ({}, "x={}", {}),
    ],
)
def test_a_value_is_typed_by_the_schema(schema, typed, value):
    whole = {"properties": {"x": schema}, "$defs": {"Size": {"enum": ["10", "XL"]}}}
    assert repr(inputs.values([typed], whole)) == repr({"x": value})


@pytest.mark.parametrize(
    ("typed", "cause"), [(["x"], "key=value"), (["x=1", "x:=2"], "twice"), (["x:={"], "JSON")]
)
def test_a_bad_pair_is_refused_with_the_cause(typed, cause):
    with pytest.raises(ToolcellError, match=cause):
        inputs.values(typed)


def test_a_file_saved_on_windows_is_the_same_tool(shell, tmp_path):
    clean = shell.json("submit", shell.write("greet.py", GREET))["tool"]["digest"]
    (tmp_path / "greet.py").write_text(GREET, encoding="utf-8-sig", newline="\r\n")
    assert shell.json("submit", "greet.py")["tool"]["digest"] == clean
    (tmp_path / "greet.py").write_text(GREET, encoding="utf-16")
    assert "not UTF-8" in shell.err("submit", "greet.py", exits=2)
    assert "absent.py: No such file" in shell.err("submit", "absent.py", exits=2)


def test_a_host_token_can_be_given_its_sessions_approvals(shell):
    options = ["--role", "host", "--name", "app", "--answers-approvals", "--as", "admin"]
    assert shell.json("token", "request", *options)["answers_approvals"] is True


def test_an_approver_token_can_be_limited(shell):
    limits = ["--tool", "pay", "--tool", "mail_*", "--connection", "crm"]
    shell.run("token", "request", "--role", "approver", "--name", "desk", *limits, "--as", "admin")
    assert "pay, mail_*, crm" in shell.out("token", "list", "--as", "admin")


def test_token_create_prints_only_the_token(server, bare, workspace):
    options = ["--data", server.data, "--workspace", workspace, "--name", "me"]
    out, err = bare.run("token", "create", *options, "--role", "admin")
    assert re.fullmatch(r"tc_\S+\n", out) and "as strong as a shell" in err
    remote = Shell(bare.cwd, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=out.strip())
    [listed] = remote.json("token", "list", "--as", "admin")["items"]
    assert listed["workspace"] == workspace


def test_a_session_token_carries_its_binding(shell, human):
    ok(human.submit(GREET, authored_by="agent", static_params=["name"]))
    token = shell.out("session", "open", "greet.name=Ada", "--as", "host")
    inside = Shell(shell.cwd, **shell.env | {"TOOLCELL_TOKEN": token})
    assert inside.out("call", "greet") == '"Hello, Ada!"'


def test_verify_finds_a_cut_tail_and_a_backup_restores_it(bare, tmp_path):
    bare.run("token", "create", "--role", "agent", "--name", "one")
    bare.write("kept.json", bare.out("audit", "checkpoint"))
    bare.run("backup", "copy.db")
    with closing(sqlite3.connect(tmp_path / ".toolcell/toolcell.db")) as database:
        database.executescript("DELETE FROM entries; DELETE FROM checkpoints")
    assert "was cut" in bare.out("audit", "verify", "--checkpoint", "kept.json", exits=1)
    (tmp_path / "new").mkdir()
    shutil.copy(tmp_path / ".toolcell/secret.key", tmp_path / "new")
    bare.run("restore", "copy.db", "--data", "new")
    assert "intact" in bare.out("audit", "verify", "--checkpoint", "kept.json", "--data", "new")


@pytest.mark.parametrize("where", [["--data", "typo"], ["--database", "sqlite:///typo.db"]])
def test_verify_never_passes_on_a_database_that_it_made(bare, tmp_path, where):
    assert "no toolcell database" in bare.err("audit", "verify", *where, exits=1)
    assert list(tmp_path.iterdir()) == []


def test_verify_tells_an_empty_postgresql_database_from_an_intact_one(bare, postgres):
    where = ["--database", postgres.new_database()]
    assert "no toolcell database" in bare.err("audit", "verify", *where, exits=1)
    bare.run("token", "create", "--role", "agent", "--name", "one", *where)
    assert "intact (entries: 1)" in bare.out("audit", "verify", *where)


def test_serve_names_a_policy_that_it_cannot_use(bare):
    assert "absent.toml" in bare.err("serve", "--port", "0", "--policy", "absent.toml", exits=1)


def test_doctor_proves_the_jail_or_gives_the_remedy(bare):
    assert "✓ bubblewrap self-test" in bare.out("doctor", "--jail", "bubblewrap")
    lacking = Shell(bare.cwd, PATH=str(bare.cwd))
    assert re.search(
        r"✗ bubblewrap.*\n  \S", lacking.out("doctor", "--jail", "bubblewrap", exits=1)
    )


def test_the_help_loads_every_command_and_none_of_the_server():
    probe = (
        "import sys, toolcell.cli; toolcell.cli.app(['--help'], standalone_mode=False);"
        "print(*sys.modules)"
    )
    printed = set(subprocess.check_output([sys.executable, "-c", probe], text=True).split())
    assert {"submit", "restore", "toolcell.cli.server"} <= printed
    assert not {"fastapi", "sqlalchemy", "pydantic", "httpx", "httpx2"} & printed


def test_a_connection_is_defined_granted_and_revoked(shell):
    shell.env["CRM_TOKEN"] = "s3cret-value"
    define = ["connection", "set", "crm", "--base-url", "https://crm.invalid", "--as", "admin"]
    assert "s3cret" not in shell.err(*define, "--bearer-env", "s3cret-value", exits=2)
    shown = shell.out(*define, "--bearer-env", "CRM_TOKEN")
    assert "bearer" in shown and "s3cret" not in shown
    shell.run("connection", "grant", "crm", "lookup", "--owner", "agent:cli", "--as", "admin")
    assert "tool:lookup" in shell.out("connection", "list", "--as", "admin")
    shell.run("connection", "revoke", "crm", "lookup", "--as", "admin")
    assert shell.json("connection", "show", "crm", "--as", "admin")["grants"] == []
    assert "https://crm.invalid" in shell.out("connection", "list")


def test_another_role_is_not_suggested_when_a_connection_refuses(shell, server):
    shell.run("connection", "set", "own", "--base-url", server.url, "--as", "admin")
    source = f"import urllib.request as web\ndef fetch(): web.urlopen('{server.url}/healthz')"
    shell.run("submit", shell.write("fetch.py", source), "--connection", "own", "--as", "admin")
    shell.run("connection", "grant", "own", "fetch", "--as", "admin")
    refusal = shell.err("call", "fetch", exits=1)
    assert "allow_private" in refusal and "--as" not in refusal


def test_a_connection_is_imported_from_an_openapi_document_once_confirmed(shell):
    shell.env["DESK_KEY"] = "s3cret-value"
    document = Path(__file__).parents[1] / "support" / "helpdesk_openapi.yaml"
    command = ["connection", "import", "desk", document, "--only", "/tickets*", "--as", "admin"]
    out, err = shell.run(*command)
    assert "DELETE /tickets/{ticket}" in out and "PUT /users" not in out and "add --yes" in err
    assert "--secret-env" in shell.err(*command, "--yes", exits=2)
    shell.run(*command, "--save", "desk.json")
    assert shell.json("connection", "list")["items"] == []

    secret = ["--secret-env", "DESK_KEY"]
    stored = shell.json(*command, "--yes", *secret)
    again = shell.json(
        "connection", "set", "desk", "--input", "desk.json", *secret, "--as", "admin"
    )
    assert stored["auth"] == "query" and stored | {"updated_at": 0} == again | {"updated_at": 0}
    assert "POST /tickets/{ticket}/replies" in shell.out("connection", "routes", "answer")


def test_mcp_is_served_over_stdio(shell):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    with shell.start("mcp") as process:
        print(json.dumps(request), file=process.stdin, flush=True)
        assert "tools" in json.loads(process.stdout.readline())["result"]["capabilities"]
    shell.env["TOOLCELL_TOKEN"] = "tc_wrong"
    assert "unauthorized" in shell.err("mcp", exits=1)
