"""A session's allow-lists and trusted text hold alike wherever a target is named."""

import pytest

from support.mock_api import REPLIES, MockApi
from support.server import ok, refused

AMY, BOB, EVE = (f"{name}@example.com" for name in ("amy", "bob", "eve"))
MAIL = "def mail(to: list[str], cc: list[str] | None = None) -> list:\n    return to"
REFUSED = "fluid_to_static_sink"


@pytest.fixture
def host(user):
    return user("host", "app")


@pytest.fixture
def mail(human):
    return human.add(MAIL, mode="read_only", static_params=["to", "cc"])


@pytest.fixture
def api(admin):
    with MockApi() as started:
        started.connect(admin, writes=[REPLIES], grant={"sessions_of": "app", "writes": True})
        yield started


def post(api, **body):
    return f"import requests\nrequests.post('{api.url}/tickets/7/replies', json={body!r}).ok"


@pytest.fixture(params=["slot", "inner call", "connection"])
def aim(request, mail):
    """Offers targets in one of the three places. Returns the refusal, if there is one."""
    api = request.getfixturevalue("api") if request.param == "connection" else None

    def offer(session, **targets):
        if api:
            reply = session.run(post(api, **targets), key=repr(targets))
        elif request.param == "slot":
            reply = session.call("mail", targets)
        else:
            reply = session.run(f"tools.mail(**{targets!r})")
        if reply.is_success or reply.json()["error"]["code"] == "approval_required":
            return None
        return refused(reply, REFUSED)["message"]

    offer.slot = "helpdesk:to" if api else "mail.to"
    return offer


def test_each_member_must_be_listed_or_typed_by_the_user(aim, host):
    session = host.session(allow={aim.slot: [AMY]}, trusted_text=f"Tell {BOB}.")
    for to in ([AMY], [BOB], [BOB, AMY, BOB]):
        assert aim(session, to=to) is None
    for to in ([EVE], [AMY, EVE], [f"{AMY},{BOB}"]):
        assert aim(session, to=to)
    assert aim(session, to=[AMY], cc=[BOB]) is None
    assert aim(session, to=[AMY], cc=[AMY])  # a list is for one slot
    assert aim(host.session(), to=[AMY]) and aim(host.session(), to=[BOB])


def test_null_and_an_empty_list_name_no_target(aim, host):
    session = host.session(allow={aim.slot: [AMY]})
    assert aim(session, to=[AMY], cc=None) is aim(session, to=[AMY], cc=[]) is None


def test_the_advice_of_a_refusal_works(aim, host):
    advice = aim(host.session(allow={aim.slot: [AMY]}), to=[EVE])
    assert f'one of ["{AMY}"]' in advice and "static_params" not in advice
    assert f"open a session with {aim.slot!r} in `allow`" in advice
    assert aim(host.session(allow={aim.slot: [EVE]}), to=[EVE]) is None


def test_an_agent_can_get_rid_of_a_slot_that_it_declared_by_mistake(agent):
    agent.add(MAIL, static_params=["to"])
    assert "new name" in refused(agent.call("mail", {"to": [EVE]}), REFUSED)["message"]
    assert "new name" in refused(agent.submit(MAIL), "forbidden")["message"]
    agent.add(MAIL.replace("mail", "mail2"))
    ok(agent.call("mail2", {"to": [EVE]}))


@pytest.mark.each_database
def test_a_sessions_list_adds_to_the_admins_and_makes_a_slot(human, host, admin):
    human.add(MAIL, mode="read_only")
    ok(admin.put("/admin/slots/mail.to", json={"allow": [AMY]}))
    session = host.session(allow={"mail.to": [BOB], "mail.cc": [BOB]})
    ok(session.call("mail", {"to": [AMY, BOB]}))
    refused(session.call("mail", {"to": [AMY], "cc": [EVE]}), REFUSED)
    ok(host.session().call("mail", {"to": [AMY], "cc": [EVE]}))

    shown = ok(session.get("/tools/mail"))["tool"]
    to, cc = shown["input_schema"]["properties"].values()
    assert shown["static_params"] == ["cc", "to"] and to["items"]["enum"] == [AMY, BOB]
    assert [each.get("items", {}).get("enum") for each in cc["anyOf"]] == [[BOB], None]


def test_a_list_is_no_enum_where_the_slot_takes_more(mail, host):
    session = host.session(allow={"mail.to": [AMY]}, trusted_text=BOB)
    to = ok(session.get("/tools/mail"))["tool"]["input_schema"]["properties"]["to"]
    assert "enum" not in str(to) and AMY in to["description"]


def test_a_list_of_references_is_checked_member_by_member(mail, human, host):
    human.add("def say(text: str) -> str:\n    return text", mode="read_only", static_result=True)
    session = host.session(trusted_text=BOB)
    amy, bob, eve = (
        ok(who.call("say", {"text": text}))["provenance"]["value_id"]
        for who, text in ((host, AMY), (session, BOB), (session, EVE))
    )
    assert ok(session.call("mail", refs={"to": [amy, bob]}))["result"] == [AMY, BOB]
    refused(session.call("mail", refs={"to": [amy, eve]}), REFUSED)


def test_a_binding_still_leaves_no_choice(mail, host):
    more = {"allow": {"mail.to": [BOB]}, "trusted_text": BOB, "ask": True}
    session = host.session(bind={"mail.to": [AMY]}, **more)
    for to in ([BOB], []):
        refused(session.call("mail", {"to": to}), REFUSED)


def test_a_file_does_not_pass_for_the_name_that_the_user_typed(human, host):
    human.add("def aim(to: str) -> str:\n    return to", mode="read_only", static_params=["to"])
    session = host.session(trusted_text="Use notes.txt")
    ok(session.call("aim", {"to": "notes.txt"}))
    refused(session.call("aim", refs={"to": session.upload("notes.txt", b"")["id"]}), REFUSED)


def test_no_agent_can_widen_a_slot(host, agent):
    as_agent = {"Toolcell-As": "agent"}
    for wider in ({"allow": {"mail.to": [EVE]}}, {"trusted_text": EVE}, {"ask": True}):
        for who in (agent, host.session(), host):
            refused(who.post("/sessions", json=wider, headers=as_agent), "forbidden")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"allow": {"mail.too": [AMY]}}, "to, cc"),
        ({"allow": {"mail.to": AMY}}, "valid list"),
        ({"allow": {"to": [AMY]}}, "TOOL.PARAMETER or CONNECTION:TARGET"),
        ({"allow": {"mail.to": list(map(str, range(10_001)))}}, "10,000"),
        ({"trusted_text": "a" * 50_001}, "50000"),
    ],
)
def test_a_faulty_session_is_refused(mail, host, fields, complaint):
    assert complaint in refused(host.post("/sessions", json=fields), "invalid_request")["message"]


def test_the_record_has_only_a_digest_of_what_the_user_typed(host, admin):
    host.session(trusted_text="my secret", allow={"mail.to": [AMY]}, ask=True)
    [entry] = ok(admin.get("/admin/record?kind=session"))["items"]
    assert "secret" not in str(entry) and entry["detail"]["trusted_text"].startswith("sha256:")
    assert (entry["detail"]["allows"], entry["detail"]["ask"]) == (["mail.to"], True)


def test_a_session_s_user_cannot_name_a_file_on_the_server(human, host, tmp_path):
    (canary := tmp_path / "canary.txt").write_text("canary")
    human.add(
        "import pathlib\ndef show(doc: pathlib.Path) -> str: return doc.name", mode="read_only"
    )
    session = host.session(trusted_text=f"Show {canary}", ask=True)
    error = refused(session.call("show", {"doc": str(canary)}, key="k"), "fluid_to_static_sink")
    assert "send its id in `refs`" in error["message"]
    error = refused(session.run("tools.show('typo.txt')", key="r"), "fluid_to_static_sink")
    assert "there is none at that path" in error["message"]
    session.add("import tools\ndef via(p: str) -> str: return tools.show(p)", static_params=["p"])
    refused(session.call("via", {"p": str(canary)}, key="v"), "fluid_to_static_sink")
    allowed = host.session(allow={"show.doc": [str(canary)]})
    assert ok(allowed.call("show", {"doc": str(canary)}))["result"] == "canary.txt"


def test_a_slot_checks_the_date_that_the_tool_will_get(human, host):
    source = "import datetime\ndef close(day: datetime.date) -> str: return str(day)"
    human.add(source, mode="read_only", static_params=["day"])
    session = host.session(allow={"close.day": ["2024-01-05"]})
    assert ok(session.call("close", {"day": "2024-01-05T00:00:00"}))["result"] == "2024-01-05"
    refused(session.call("close", {"day": "2024-01-06T00:00:00"}), "fluid_to_static_sink")
