"""What each release stored still opens whole. `formats/write.py` says how the data was made."""

import errno
import json
import os
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

import psycopg
import pytest

from support import fork_server
from support.console import Console
from support.mock_api import TOKEN, MockApi
from support.server import TOOLCELL, Server, User, eventually, ok, refused
from toolcell.store.database import Database

FORMATS = sorted(Path(__file__).parent.glob("formats/[0-9]*"))
CASES = [
    *product(FORMATS, ("sqlite", "postgresql", "backup"), [False]),
    *product(FORMATS, ("sqlite", "postgresql"), [True]),  # with the key replaced first
]


class Api(MockApi):
    """On the port that the stored connection and approvals name."""

    def __init__(self, port):
        self.port = port
        super().__init__()
        self.routes["/v1/outbox"] = lambda seen: (200, {}, b"")

    def server_bind(self):
        self.server_address = ("127.0.0.1", self.port)
        eventually(self._bind, 120)  # a test that runs beside this one may hold the port

    def _bind(self):
        try:
            super().server_bind()
        except OSError as error:
            assert error.errno == errno.EADDRINUSE
            return False
        return True


def load_sqlite(dump, file):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(dump.read_text())


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0].name}-{case[1]}{'-rotated' * case[2]}")
def old(request, tmp_path):
    """A server on the old data, and the facts that were noted when it was written."""
    folder, kind, rotated = request.param
    facts = json.loads((folder / f"{'sqlite' if kind == 'backup' else kind}.json").read_text())
    data, url = tmp_path / "data", None
    env = os.environ | {"TOOLCELL_SECRET_KEY": facts["passphrase"]}
    if kind == "sqlite":
        data.mkdir()
        (data / "secret.key").write_text(env.pop("TOOLCELL_SECRET_KEY"))
        load_sqlite(folder / "sqlite.sql", data / "toolcell.db")
    elif kind == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as connection:
            connection.execute((folder / "postgresql.sql").read_text())
    else:
        load_sqlite(folder / "backup.sql", tmp_path / "backup")
        command = [*TOOLCELL, "restore", "--data", data, tmp_path / "backup"]
        fork_server.run(command, env=env, check=True)
    if rotated:
        command = [
            *TOOLCELL,
            "key",
            "rotate",
            "--data",
            data,
            *(["--database", url] if url else []),
        ]
        fork_server.run(command, env=env | {"TOOLCELL_NEW_SECRET_KEY": "new"}, check=True)
        env["TOOLCELL_SECRET_KEY"] = "new"
    server = Server(data, database=url, env=env)
    users = {role: User(server.url, token) for role, token in facts["tokens"].items()}
    yield kind, facts, users
    for user in users.values():
        user.close()
    server.stop()


def test_what_a_release_stored_opens_whole(old):
    kind, facts, users = old
    refused(users["revoked"].get("/tools"), "unauthorized")
    check_console(facts, **users)
    check_tools(facts, **users)
    check_provenance(facts, **users)
    check_slots(facts, **users)
    with Api(facts["port"]) as api:
        check_ended_approvals(facts, **users)
        assert api.writes == []
        if kind == "backup":
            reopen_approvals(facts, **users)
        check_open_approvals(facts, api, **users)
    kept = {"checkpoints": [facts["checkpoint"]]}
    verdict = ok(users["admin"].post("/admin/audit/verify", json=kept))
    assert (verdict["ok"], verdict["problems"]) == (True, [])


def check_console(facts, admin, **_):
    with closing(Console(admin)) as console:
        pages = {path: response.status_code for path, response in console.crawl()}
    assert f"/approvals/{facts['approvals']['pending']['id']}" in pages
    assert {path: status for path, status in pages.items() if status >= 400} == {}


def check_tools(facts, agent, admin, **_):
    listed = ok(admin.get("/tools"))["items"]
    assert {each["name"]: each["digest"] for each in listed} == facts["tools"]
    for name, runner in (("quote", "jail"), ("trusted_quote", "trusted")):
        assert ok(agent.get(f"/tools/{name}"))["tool"]["runner"] == runner
        reply = ok(agent.call(name, facts["order"], refs={"sheet": facts["sheet"]["id"]}))
        assert reply["result"] == {"total": 114, "due": "2024-03-31"}
    endorsed = ok(admin.call("report", {"quote": {"total": 1}}))
    assert endorsed["provenance"]["labels"] == []
    assert ok(agent.call("shop_knock"))["result"] is True  # it was given the sealed setting


def check_provenance(facts, agent, admin, **_):
    sheet, [output] = facts["sheet"], facts["report"]["files"]
    assert ok(agent.get(f"/files/{sheet['id']}"))["file"].items() >= sheet.items()
    assert agent.get(f"/files/{sheet['id']}/content").content == b"100"
    assert agent.get(f"/files/{output['id']}/content").content == b"Total: 114"
    quote = facts["quote"]
    value = ok(agent.get(f"/values/{quote['provenance']['value_id']}"))
    assert (value["value"], value["provenance"]) == (quote["result"], quote["provenance"])
    sources = ok(admin.get(f"/lineage/{output['id']}?direction=up"))["nodes"]
    assert {sheet["id"], quote["call_id"]} <= {node["id"] for node in sources}
    assert ok(admin.get(f"/values/{facts['tainted']}"))["provenance"]["labels"] == ["fluid"]


def check_slots(facts, agent, session, admin, **_):
    def send(user, arguments, **fields):
        return user.call("send", {"body": "hi"} | arguments, key="slots", dry_run=True, **fields)

    ok(send(agent, {"to": "ada@example.com"}))
    ok(send(session, {}))
    refused(send(agent, {"to": "eve@example.com"}), "fluid_to_static_sink")
    ok(send(agent, {}, refs={"to": facts["endorsed_after_taint"]}))
    refused(send(agent, {}, refs={"to": facts["endorsed_before_taint"]}), "fluid_to_static_sink")


def repeat(agent, facts, key):
    approval = facts["approvals"][key]
    return agent.call(approval["tool"], approval["arguments"], key=key)


def check_ended_approvals(facts, agent, **_):
    assert ok(repeat(agent, facts, "done")) == facts["done"]
    assert refused(repeat(agent, facts, "denied"), "approval_denied")["details"]["reason"]


def reopen_approvals(facts, agent, admin, **_):
    """Open approvals may have run since the backup, so each needs a new key and approval."""
    for key in ("pending", "approved", "request"):
        refused(repeat(agent, facts, key), "outcome_unknown")
        approval = facts["approvals"][key]
        again = agent.call(approval["tool"], approval["arguments"], key=f"{key} again")
        approval["id"] = refused(again, "approval_required")["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{facts['approvals']['approved']['id']}/approve"))


def check_open_approvals(facts, api, agent, admin, **_):
    ids = {key: approval["id"] for key, approval in facts["approvals"].items()}
    for key in ("pending", "request"):
        shown = ok(admin.get(f"/admin/approvals/{ids[key]}"))
        assert shown["state"] == "pending"
        assert {each["name"] for each in shown["arguments"]} >= {"to"}
        ok(admin.post(f"/admin/approvals/{ids[key]}/approve"))
    for key in ("pending", "approved"):
        assert (
            ok(agent.post(f"/approvals/{ids[key]}/resume"))["result"] == "sent to ada@example.com"
        )
    assert ok(agent.post(f"/approvals/{ids['request']}/resume"))["result"] == {"reply": 3}
    first, second, request = api.writes
    assert (first.body, second.body) == (b"pending", b"approved")
    assert json.loads(request.body) == {"to": "zoe@example.com", "text": "héllo"}
    assert request.headers["authorization"] == f"Bearer {TOKEN}"


def test_a_released_write_that_got_an_error_from_its_api_keeps_that_status(tmp_path):
    dump = Path(__file__).with_name("formats") / "0001" / "sqlite.sql"
    write = {"method": "POST", "url": "http://127.0.0.1/v1/notes?draft=1"}
    seen = [("GET", 200), ("POST", 500)]
    requests = [{"method": method, "path": "/v1/notes", "status": got} for method, got in seen]
    with closing(sqlite3.connect(tmp_path / "toolcell.db", isolation_level=None)) as old:
        old.executescript(dump.read_text())
        old.execute("UPDATE approvals SET outgoing = ?", [json.dumps(write)])
        old.execute(
            "UPDATE entries SET detail = ? WHERE kind = 'call'",
            [json.dumps({"requests": requests})],
        )
        Database(tmp_path).close()
        done = "SELECT response_status FROM approvals WHERE state = 'done'"
        assert set(old.execute(done)) == {(500,)}
