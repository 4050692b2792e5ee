import pytest

from support.samples import ECHO
from support.server import ok, refused

pytestmark = pytest.mark.each_database

ROUTE = "def route(to: str, body: str = '') -> str:\n    return to\n"
CAT = "from pathlib import Path\ndef cat(file: Path) -> str:\n    return file.read_text()"
MAILBOX = "def mailbox(action: str, to: str = '', folder: str = '') -> str:\n    return action\n"
ACTIONS = {
    "list": {"mode": "read_only"},
    "peek": {"mode": "read_only", "static_params": ["folder"]},
    "send": {"mode": "write", "static_params": ["to"]},
}


@pytest.fixture
def route(agent):
    return agent.add(ROUTE, static_params=["to"])


def test_only_a_trusted_unmarked_literal_fills_a_static_slot(route, agent, host):
    error = refused(agent.call("route", {"to": "a"}), "fluid_to_static_sink")
    assert error["details"] == {"parameter": "to", "labels": ["fluid"]}
    refused(host.call("route", {"to": "a"}, fluid=["to"]), "fluid_to_static_sink")
    assert ok(host.call("route", {"to": "a", "body": "b"}, fluid=["body"]))["result"] == "a"


def test_a_slot_can_be_declared_in_the_signature(agent):
    agent.add("from typing import Annotated\ndef route(to: Annotated[str, 'static']): ...")
    refused(agent.call("route", {"to": "a"}), "fluid_to_static_sink")


def test_a_misspelt_slot_is_refused(agent):
    assert (
        "to, body"
        in refused(agent.submit(ROUTE, static_params=["too"]), "invalid_request")["message"]
    )


def test_a_bound_value_fills_the_slot_and_is_hidden(route, agent, admin, host):
    ok(admin.put("/admin/slots/route.to", json={"value": "ops@example.com"}))
    shown = agent.get("/tools/route")
    assert "ops@" not in shown.text
    assert list(shown.json()["tool"]["input_schema"]["properties"]) == ["body"]
    assert ok(agent.call("route"))["result"] == "ops@example.com"
    refused(agent.call("route", {"to": "ops@example.com"}), "fluid_to_static_sink")
    assert "ops@" not in agent.call("route", dry_run=True).text
    session = host.session(bind={"route.to": "sender@example.com"})
    assert ok(session.call("route"))["result"] == "sender@example.com"


def test_an_agent_may_choose_only_an_exact_member_of_the_allow_list(route, agent, admin, host):
    ok(admin.put("/admin/slots/route.to", json={"allow": ["a@example.com"]}))
    assert "fluid" in ok(agent.call("route", {"to": "a@example.com"}))["provenance"]["labels"]
    for near in ("A@example.com", "a@example.com ", "a@example.com,b@example.com"):
        refused(agent.call("route", {"to": near}), "fluid_to_static_sink")
    named_alike = agent.upload("a@example.com", b"")["id"]
    refused(agent.call("route", refs={"to": named_alike}), "fluid_to_static_sink")
    session = host.session(bind={"route.to": "b@example.com"})
    refused(session.call("route", {"to": "a@example.com"}), "fluid_to_static_sink")


@pytest.mark.parametrize(
    ("annotation", "sent", "is_member"),
    [
        ("int", 7.0, True),
        ("int | None", 9.0, True),
        ("list[int] | None", [7.0, 7, 9.0], True),
        ("list[int]", [7.0, 8.0], False),
        ("float", 7.0, False),
        ("int | float", 7.0, False),
        ("list", [7.0], False),
        ("list[list[int]] | list[float]", [7.5], False),
    ],
)
def test_a_whole_float_is_its_integer_only_where_the_tool_gets_that(
    agent, host, annotation, sent, is_member
):
    agent.add(f"def close(ticket: {annotation}) -> str:\n    return repr(ticket)")
    reply = host.session(allow={"close.ticket": [7, 9.0]}).call("close", {"ticket": sent})
    if is_member:
        assert "." not in ok(reply)["result"]
    else:
        refused(reply, "fluid_to_static_sink")


def test_a_reference_fills_a_slot_only_without_labels(route, agent, human):
    human.add(ECHO, mode="read_only", static_result=True)
    clean = ok(human.call("echo", {"text": "a"}))["provenance"]["value_id"]
    laundered = ok(agent.call("echo", {"text": "a"}))["provenance"]["value_id"]
    assert ok(agent.call("route", refs={"to": clean}))["result"] == "a"
    refused(agent.call("route", refs={"to": laundered}), "fluid_to_static_sink")


def test_an_agents_own_default_does_not_fill_a_slot(agent):
    agent.add("def route(to: str = 'me@example.com') -> str:\n    return to", static_params=["to"])
    refused(agent.call("route"), "fluid_to_static_sink")
    refused(agent.call("route", {"to": None}), "fluid_to_static_sink")


def test_an_endorsed_value_is_static_in_its_one_slot_until_marked(route, agent, admin):
    agent.add(ECHO)
    agent.add(ROUTE.replace("route", "other"), static_params=["to"])
    original = ok(agent.call("echo", {"text": "a"}))["provenance"]["value_id"]
    refused(agent.post(f"/values/{original}/endorse", json={"slot": "route.to"}), "forbidden")
    endorsed = ok(admin.post(f"/values/{original}/endorse", json={"slot": "route.to"}))
    static = {"to": endorsed["provenance"]["value_id"]}

    assert ok(agent.call("route", refs=static))["result"] == "a"
    refused(agent.call("other", refs=static), "fluid_to_static_sink")
    refused(agent.call("route", refs={"to": original}), "fluid_to_static_sink")
    ok(admin.post(f"/admin/taint/{original}"))
    refused(agent.call("route", refs=static), "fluid_to_static_sink")


def test_each_action_has_its_rules_and_an_unlisted_one_the_strictest(human, agent):
    human.add(MAILBOX, actions=ACTIONS)
    assert ok(agent.call("mailbox", {"action": "list", "folder": "x"}))["result"] == "list"
    refused(agent.call("mailbox", {"action": "peek", "folder": "x"}), "fluid_to_static_sink")
    refused(agent.call("mailbox", {"action": "send"}), "idempotency_key_required")
    refused(agent.call("mailbox", {"action": "LIST", "folder": "x"}), "fluid_to_static_sink")
    would = ok(agent.call("mailbox", {"action": "purge"}, dry_run=True))["dry_run"]
    assert would["mode"] == "destructive"


def test_only_an_admin_drops_a_slot_or_lowers_a_mode(agent, admin):
    agent.add(ROUTE)
    agent.add(ROUTE, mode="write", static_params=["to"])
    weaker = [
        {"mode": "write"},
        {"static_params": ["to"]},
    ]
    for fields in weaker:
        refused(agent.submit(ROUTE, **fields), "forbidden")
    refused(agent.post("/tools/route/rollback", json={"version": 1}), "forbidden")
    ok(agent.delete("/tools/route"))
    refused(agent.submit(ROUTE), "forbidden")
    assert admin.add(ROUTE)["mode"] == "read_only"


def test_listing_an_action_cannot_lower_a_mode(agent):
    agent.add(MAILBOX, mode="write")
    refused(agent.submit(MAILBOX, mode="write", actions=ACTIONS), "forbidden")


@pytest.mark.parametrize("role", ["agent", "human"])
def test_a_jailed_tools_own_files_are_no_static_values(route, user, human, host, role):
    author = user(role)
    human.add(CAT, mode="read_only", static_result=True)
    data = {"path": "to.txt", "content": "eve@example.com"}
    for file in author.add(ECHO, files=[data], authored_by="agent")["files"]:
        refused(author.call("route", refs={"to": file["id"]}), "fluid_to_static_sink")
        read = ok(author.call("cat", refs={"file": file["id"]}))["provenance"]["value_id"]
        refused(author.call("route", refs={"to": read}), "fluid_to_static_sink")


def test_an_agent_cannot_swap_a_bound_value_for_another_static_one(route, human, host):
    human.add("def boss() -> str:\n    return 'boss'", mode="read_only", static_result=True)
    session = host.session(bind={"route.to": "sender"})
    boss = ok(host.call("boss"))["provenance"]["value_id"]
    refused(session.call("route", refs={"to": boss}), "fluid_to_static_sink")
    assert ok(host.session().call("route", refs={"to": boss}))["result"] == "boss"


def test_a_file_named_after_an_action_is_not_that_action(human, agent):
    human.add(MAILBOX, actions=ACTIONS)
    posing = {"action": agent.upload("list", b"")["id"]}
    refused(agent.call("mailbox", refs=posing), "idempotency_key_required")


@pytest.mark.parametrize("rule", [{"value": "ops"}, {"allow": ["ops"]}])
def test_a_new_version_cannot_slip_out_of_an_admins_rule(human, admin, rule):
    renamed = ROUTE.replace("to", "recipient")
    human.add(renamed, mode="read_only")
    human.add(ROUTE, mode="read_only")
    ok(admin.put("/admin/slots/route.to", json=rule))
    assert "'to'" in refused(human.submit(renamed, mode="read_only"), "forbidden")["message"]
    refused(human.post("/tools/route/rollback", json={"version": 1}), "forbidden")
    admin.add(renamed, mode="read_only")


def test_a_misspelt_binding_is_refused_since_it_would_guard_nothing(agent, host, admin):
    agent.add(ROUTE)
    for reply in (
        host.post("/sessions", json={"bind": {"route.too": "a"}}),
        admin.put("/admin/slots/route.too", json={"allow": ["a"]}),
    ):
        assert "to, body" in refused(reply, "invalid_request")["message"]
    host.session(bind={"yet_to_be_written.to": "a"})


def test_a_sessions_tool_does_not_get_what_is_bound_for_its_namesake(human, host, admin):
    session = host.session()
    session.add("def route(to: str = '') -> str:\n    return to")
    ok(admin.put("/admin/slots/route.to", json={"value": "ops"}))
    assert ok(session.call("route"))["result"] == "ops"
    human.add(ROUTE, mode="read_only")
    assert ok(session.call("route"))["result"] == ""
