"""Rules approve a kind of write in advance."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import update

from support.cli import Shell
from support.console import Console
from support.mock_api import MockApi
from support.plans import approve
from support.samples import sender, sent
from support.scripts import script
from support.server import User, ok, refused
from toolcell.client import ApprovalRequired, Client
from toolcell.store.database import Database
from toolcell.store.tables import rule_uses, rules

ASKS = "approval_required"


@pytest.fixture
def outbox(tmp_path, human, admin):
    human.add(sender(path := tmp_path / "outbox"), mode="write", static_params=["to"])
    ok(admin.put("/admin/slots/send.to", json={"allow": ["amy"]}))
    return path


def rule(admin, name="mail", **fields):
    effect = {} if "connection" in fields else {"tool": "send"}
    return admin.put(f"/admin/rules/{name}", json=effect | {"per_hour": 100} | fields)


def send(caller, key, to="amy"):
    return caller.call("send", {"to": to, "body": key}, key=key)


def put_back(server, workspace, column, minutes):
    database = Database(server.data, server.database)
    with database.write() as connection:
        earlier = {column.name: column - minutes * 60_000}
        connection.execute(update(column.table).filter_by(workspace=workspace).values(earlier))
    database.close()


@pytest.mark.each_database
def test_a_covered_write_is_sent_at_once_and_recorded(outbox, agent, admin):
    assert ok(admin.get("/admin/rules"))["items"] == []
    refused(send(agent, "before"), ASKS)
    assert ok(rule(admin))["state"] == "active"
    assert ok(send(agent, "a")) == ok(send(agent, "a")) and sent(outbox) == ["amy|a"]
    refused(agent.call("send", {"to": "amy"}), "idempotency_key_required")

    [listed] = ok(admin.get("/admin/approvals?rule=mail"))["items"]
    assert [listed[n] for n in ("decided_by", "state", "outcome")] == [
        "rule:mail",
        "done",
        "succeeded",
    ]
    shown = ok(admin.get(f"/admin/approvals/{listed['id']}"))
    assert [step["rule"] for step in shown["steps"]] == ["mail"]
    assert [each["value"] for each in shown["arguments"]] == ["amy", "a"]
    entries = ok(admin.get("/admin/record?kind=approval"))["items"]
    assert [e["detail"]["approval"] for e in entries if e["actor"] == "rule:mail"] == [listed["id"]]

    with closing(Console(admin)) as console:
        assert "by the rule mail" in console.get(f"/approvals/{listed['id']}").text
        for kind in ("rule", "approval"):
            newest = ok(admin.get(f"/admin/record?kind={kind}"))["items"][0]["id"]
            assert console.get(f"/calls?kind={kind}").is_success
            assert console.get(f"/calls/{newest}").is_success

    ok(admin.delete("/admin/rules/mail"))
    refused(send(agent, "b"), ASKS)
    refused(admin.get("/admin/rules/mail"), "not_found")


@pytest.mark.each_database
def test_the_rate_is_for_any_sixty_minutes(outbox, agent, admin, server, workspace):
    ok(rule(admin, per_hour=2))
    assert [send(agent, key).status_code for key in "abc"] == [200, 200, 409]
    assert ok(rule(admin, per_hour=2))["used"] == 2
    put_back(server, workspace, rule_uses.c.at, 59)
    refused(send(agent, "d"), ASKS)
    put_back(server, workspace, rule_uses.c.at, 2)
    assert [send(agent, key).status_code for key in "efg"] == [200, 200, 409]


def test_replicas_share_the_rate_and_the_keys(postgresql_server, start_server, tmp_path, workspace):
    first, second = postgresql_server, start_server(database=postgresql_server.database)
    admin, agent = (first.user(role, workspace=workspace) for role in ("admin", "agent"))
    admin.add(sender(outbox := tmp_path / "outbox"), mode="write")
    ok(rule(admin, per_hour=5))
    agents = [agent, User(second.url, agent.token)]
    with ThreadPoolExecutor(8) as pool:  # each key goes to both at once
        list(pool.map(lambda n: send(agents[n % 2], f"k{n // 2}"), range(24)))
    assert len(sent(outbox)) == len(set(sent(outbox))) == 5


def test_it_covers_only_its_callers_until_it_expires(outbox, user, admin, server, workspace):
    app, bot = user("host", "app"), user("agent", "bot")
    ok(rule(admin, callers=["agent:bot", "sessions_of:app", "host:app"], expires_in_seconds=60))
    for covered in (bot, app, app.session()):
        ok(send(covered, "a"))
    for other in (user("agent", "app"), user("host").session()):
        refused(send(other, "a"), ASKS)
    user("agent").add(script("tools.send('amy')"), mode="write")
    refused(app.call("outer", key="b"), ASKS)  # a host lends an agent's code nothing
    put_back(server, workspace, rules.c.expires_at, 2)
    refused(send(bot, "c"), ASKS)
    assert ok(admin.get("/admin/rules/mail"))["state"] == "expired"


def test_it_never_covers_a_fluid_target(outbox, agent, host, admin):
    ok(rule(admin))
    refused(send(agent, "a", "eve"), "fluid_to_static_sink")
    assert refused(send(host.session(ask=True), "a", "eve"), ASKS)["details"]["fluid_targets"]
    assert sent(outbox) == []


def test_it_never_covers_a_destructive_write(outbox, human, agent, admin):
    human.add("def purge(): ...", mode="destructive")
    assert "destructive" in refused(rule(admin, tool="purge"), "invalid_request")["message"]
    human.add("def box(action: str): ...", actions={"add": {"mode": "write"}})
    ok(rule(admin, tool="box"))
    ok(agent.call("box", {"action": "add"}, key="a"))
    refused(agent.call("box", {"action": "empty"}, key="b"), ASKS)


def test_it_never_covers_a_jailed_tool(outbox, agent, human, host, admin):
    agent.add("def mine(): ...", mode="write")
    human.add("import tools\ndef ours(): tools.mine()", mode="write")
    for tool in ("mine", "ours"):
        assert "runs in the jail" in refused(rule(admin, tool=tool), "invalid_request")["message"]
    refused(rule(admin, tool="yet_to_be_taken"), "not_found")
    for who in (agent, host):
        refused(rule(who), "forbidden")
        refused(who.get("/admin/rules"), "forbidden")


@pytest.mark.parametrize("change", [{"then": "return 'new'"}, {"authored_by": "agent"}])
def test_a_new_version_pauses_it(outbox, agent, admin, change):
    ok(rule(admin))
    source = sender(outbox, then=change.get("then", "return 'sent'"))
    author = change.get("authored_by", "human")
    admin.add(source, mode="write", static_params=["to"], authored_by=author)
    refused(send(agent, "a"), ASKS)
    assert ok(admin.get("/admin/rules/mail"))["state"] == "paused"
    assert rule(admin).is_success == send(agent, "b").is_success == (author == "human")


def test_in_a_plan_it_sends_only_what_no_unsent_step_precedes(outbox, human, agent, admin):
    human.add("def other() -> None: ...", mode="write")
    ok(rule(admin))
    assert ok(agent.run("[tools.send('amy', n) for n in 'ab']", key="a"))["result"] == ["sent"] * 2

    code = "tools.send('amy', 'c')\ntools.other()\ntools.send('amy', 'd')"
    details = refused(agent.run(code, key="b"), ASKS)["details"]
    assert sent(outbox) == ["amy|a", "amy|b", "amy|c"] and len(details["sent"]) == 1
    approved = ok(admin.post(f"/admin/approvals/{details['approval_id']}/approve"))
    assert [step["tool"] for step in approved["steps"]] == ["other", "send"]
    ok(agent.run(code, key="b"))
    assert sent(outbox)[2:] == ["amy|c", "amy|d"]


def test_it_does_not_send_a_write_again_in_another_form(outbox, human, agent, admin):
    human.add("def close() -> None: ...", mode="write")
    rule(admin)
    agent.upload("text", b"first")
    code = "tools.send(to='amy', body=open('text').read())\ntools.close()"
    approve(admin, agent.run(code, key="k"))
    agent.upload("text", b"second")
    assert "may duplicate" in refused(agent.run(code, key="k"), "execution_failed")["message"]
    assert sent(outbox) == ["amy|first"]


def test_it_covers_a_write_that_the_plan_could_not_foresee(outbox, human, agent, admin):
    human.add("def create() -> dict:\n    return {'id': 'x7'}", mode="write")
    ok(rule(admin))
    code = "tools.send('amy', tools.create()['id'])"
    approval_id = refused(agent.run(code, key="a"), ASKS)["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{approval_id}/approve"))
    ok(agent.run(code, key="a"))
    steps = ok(admin.get(f"/admin/approvals/{approval_id}"))["steps"]
    assert [step["rule"] for step in steps] == [None, "mail"] and sent(outbox) == ["amy|x7"]


def test_it_covers_one_route_of_a_connection(user, admin):
    agent = user("agent", "bot")
    routes = ["POST /**", "POST /notes", "POST /pay", "DELETE /notes"]
    writes = [{"route": each, "targets": []} for each in routes]
    with MockApi() as api:
        api.connect(admin, writes=writes, grant={"agent": "bot", "writes": True})

        def post(path, key):
            return agent.run(f"import requests\nrequests.post('{api.url}{path}').json()", key=key)

        for route in ("DELETE /notes", "POST /note"):
            refused(rule(admin, connection="helpdesk", route=route), "invalid_request")
        ok(rule(admin, "notes", connection="helpdesk", route="POST /notes"))
        assert ok(post("/notes", "a"))["result"] == {"reply": 1}
        assert api.writes[0].headers["idempotency-key"]
        refused(post("/other", "b"), ASKS)
        ok(rule(admin, "rest", connection="helpdesk", route="POST /**"))
        ok(post("/other", "c"))
        refused(post("/pay", "d"), ASKS)

        api.connect(admin, writes=writes, grant={}, base_url=api.origin)
        refused(post("/notes", "e"), ASKS)
        assert "base URL" in ok(admin.get("/admin/rules/notes"))["paused_because"]
        assert len(api.writes) == 2


def test_the_command_line_sets_targets_and_rules_and_endorses(outbox, server, admin, tmp_path):
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token)
    as_admin = ("--as", "admin")
    shell.run("slot", "allow", "send.to", "--ask", *as_admin)
    set_rule = ("rule", "set", "mail", "--tool", "send", *as_admin, "--per-hour")
    assert "up to 1 write an hour" in "".join(shell.run(*set_rule, 1))
    shell.run(*set_rule, 5)
    wider = ("--allow", "send.to=amy", "--trusted-text", "Tell bob.")
    session = User(server.url, shell.out("session", "open", *wider, *as_admin))
    assert [send(session, to, to).status_code for to in ("amy", "bob")] == [200, 200]
    assert "2 of 5" in shell.out("rule", "list", *as_admin)
    assert len(shell.json("approvals", "--rule", "mail", *as_admin)["items"]) == 2

    approval_id = refused(send(session, "c", "eve"), ASKS)["details"]["approval_id"]
    assert "needs --endorse" in shell.out("approvals", approval_id, *as_admin)
    assert "--endorse" in shell.err("approve", approval_id, *as_admin, exits=3)
    shell.run("approve", approval_id, "--endorse", *as_admin)
    ok(send(session, "c", "eve"))
    shell.run("rule", "delete", "mail", *as_admin)
    refused(send(session, "d"), ASKS)


def test_the_client_sets_targets_and_rules_and_endorses(outbox, server, admin):
    wider = {"allow": {"send.to": ["zoe"]}, "trusted_text": "Tell bob.", "ask": True}
    with Client(server.url, admin.token) as client, client.session(**wider) as agent:
        assert client.set_rule("mail", tool="send", per_hour=5).state == "active"
        for to in ("zoe", "bob"):
            agent.call("send", {"to": to})
        assert [each.used for each in client.rules()] == [2]
        with pytest.raises(ApprovalRequired) as waiting:
            agent.call("send", {"to": "eve"})
        approved = client.approve(waiting.value.approval_id, endorse=True)
        assert [each["value"] for each in approved.fluid_targets] == ["eve"]
        client.delete_rule("mail")
        assert client.rules() == []
