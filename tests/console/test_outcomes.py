"""The console says what happened, and shows what is being decided."""

import re

import pytest

from support.console import Console, ask
from support.mock_api import MockApi
from support.samples import ECHO, sender
from support.server import ok, refused
from toolcell.console.text import decoded, marked_prose

WIPE = "def wipe(what: str = '') -> None: ..."


def shown(admin, approval):
    return ok(admin.get(f"/admin/approvals/{approval}"))


def answer(user, approval, how, **fields):
    digest = shown(user, approval)["action_digest"]
    return Console(user).send_form(
        f"/approvals/{approval}/answer", answer=how, digest=digest, **fields
    )


@pytest.mark.each_database
def test_a_write_that_raised_is_shown_as_failed(admin, agent):
    agent.add("def wipe() -> None:\n    raise ValueError('no such disk')", mode="write")
    answer(admin, approval := ask(agent, "wipe"), "approve")
    refused(agent.call("wipe", key="k"), "execution_failed")
    console = Console(admin)
    assert "no such disk" in console.get(f"/approvals/{approval}").text
    assert 'chip bad">failed' in console.get("/approvals?q=WIP").text
    assert "No approvals here" in console.get("/approvals?q=other").text
    [waited] = ok(admin.get("/admin/calls?outcome=approval_required"))["items"]
    assert f"/approvals/{approval}" in console.get(f"/calls/{waited['id']}").text


def test_a_refused_request_has_failed_even_if_the_tool_ignores_it(admin, agent):
    with MockApi() as api:
        api.routes["/v1/notes"] = lambda _: (500, {}, b"")
        writes = [{"route": "POST /notes", "targets": []}]
        api.connect(admin, grant={"tool": "use", "writes": True}, writes=writes)
        api.add_tool(agent, "requests.post(API + '/notes', json='Zo\\u00eb')", mode="write")
        answer(admin, approval := ask(agent, "use"), "approve")
        call = ok(agent.call("use", key="k"))["call_id"]
    console = Console(admin)
    page = console.get(f"/approvals/{approval}").text
    assert shown(admin, approval)["outcome"] == "failed"
    assert "answered 500" in page and "Zoë" in page and "Zo\\u00eb" in page
    assert 'chip bad">500' in console.get(f"/calls/{call}").text


def test_settling_keeps_the_approvers_answer(admin, approver, human, agent, tmp_path):
    human.add(sender(tmp_path / "outbox", then="os._exit(1)"), mode="write")
    answer(approver, approval := ask(agent, "send", {"to": "x"}), "approve", reason="Looks right.")
    refused(agent.call("send", {"to": "x"}, key="k"), "outcome_unknown")
    console = Console(admin)
    assert console.get("/pending").json() == "1"
    console.send_form(f"/approvals/{approval}/settle", answer="did-not-happen", reason="No mail.")
    page = console.get(f"/approvals/{approval}").text
    assert all(each in page for each in ("Looks right.", "by approver:", "No mail.", "It failed."))
    assert console.get(f"/calls/{shown(admin, approval)['call_id']}").status_code == 200


def test_a_second_denial_is_told_of_the_first_and_both_are_found(admin, approver, agent):
    agent.add(WIPE, mode="write")
    answer(approver, approval := ask(agent, "wipe"), "deny", reason="First.")
    assert "Already denied by approver:" in answer(admin, approval, "deny", reason="Second.").text
    assert "Already denied by approver:" in answer(admin, approval, "approve").text
    console = Console(admin)
    found = re.findall(r"/calls/rec_\w+", console.get("/calls?outcome=approval_denied").text)
    newest = console.get(found[0]).text
    assert len(found) == 2 and "Second." in newest and 'chip bad">denied' in newest


def test_a_replaced_tool_is_warned_of_and_leads_to_its_successor(approver, agent):
    agent.add(WIPE, mode="write")
    old, console = ask(agent, "wipe"), Console(approver)
    agent.add(WIPE + "  # changed", mode="write")
    assert "has been replaced" in console.get(f"/approvals/{old}").text
    new = ask(agent, "wipe")
    assert shown(approver, old)["replaced_by"] == new
    assert "See the approval that replaced" in console.get(f"/approvals/{old}").text


@pytest.mark.parametrize("inner", [False, True])
def test_an_approver_reads_the_file_that_is_sent_and_no_other(approver, human, agent, inner):
    human.add(
        'from pathlib import Path\ndef mail(file: Path) -> None:\n    "Mails it."', mode="write"
    )
    content = b"name,pay\nann,90\n"
    file, other = agent.upload("pay.csv", content), agent.upload("other.csv", b"secret")
    if inner:
        asked = agent.run("import tools\ntools.mail('pay.csv')", key="k")
        approval = refused(asked, "approval_required")["details"]["approval_id"]
    else:
        approval = ask(agent, "mail", refs={"file": file["id"]})
    console = Console(approver)
    page = console.get(f"/approvals/{approval}").text
    assert "<td>ann</td>" in page and "16 B" in page and (inner or "Mails it." in page)
    saved = console.get(re.search(r'/approvals/\w+/download[^"]+', page)[0])
    assert saved.content == content and "pay.csv" in saved.headers["content-disposition"]
    assert console.get(f"/approvals/{approval}/download?file={other['id']}").status_code == 404


def test_a_later_mark_shows_on_derived_calls(admin, human):
    human.add(ECHO, mode="read_only", static_result=True)
    value = ok(human.call("echo", {"text": "a"}))["provenance"]["value_id"]
    call, console = ok(human.call("echo", refs={"text": value}))["call_id"], Console(admin)
    assert "label fluid" not in console.get("/calls").text
    console.send_form(f"/lineage/{value}/taint", reason="From a ticket.")
    assert "label fluid" in console.get("/calls?tool=ech&actor=human").text
    assert re.search(r"admin:\S+ marked .*From a ticket", console.get(f"/calls/{call}").text, re.S)


@pytest.mark.each_database
def test_search_finds_what_happened_and_not_keys_or_advice(admin, agent):
    agent.add(WIPE, mode="write")
    approval, console = ask(agent, "wipe", {"what": "Tape"}), Console(admin)
    hits = {"tape": True, approval[4:]: True, "retryable": False, "same key": False}
    assert {q: "/calls/call_" in console.get("/calls", params={"q": q}).text for q in hits} == hits


def test_the_diff_is_against_the_last_endorsed_version(admin, agent):
    first, console = agent.add("RATE = 1\n" + ECHO), Console(admin)
    console.send_form(f"/versions/{first['id']}/decide", decision="endorse", digest=first["digest"])
    agent.add("RATE = 9\n" + ECHO)
    third = agent.add("RATE = 9\n# tidy\n" + ECHO)
    assert re.search('"removed">.*RATE = 1', console.get(f"/versions/{third['id']}/changes").text)


@pytest.mark.each_database
def test_usage_is_shown_against_each_quota(admin, host, agent):
    agent.add(WIPE, mode="write")
    ask(host.session(), "wipe")
    agent.upload("a.txt", b"x" * 2048)
    page = Console(admin).get("/settings/usage").text
    assert "2.0 kB of" in page and "sessions@host:" in page and page.count(">1 of ") == 3


def test_only_what_could_mislead_is_marked_in_prose():
    assert marked_prose("a\r\n❤️ 👩‍💻 1️⃣") == "a\r\n❤️ 👩‍💻 1️⃣"
    assert marked_prose("a\rb\u200dc❤\ufe0f\ufe0f<").count("<mark") == 3


@pytest.mark.parametrize(
    ("kind", "body", "readable"),
    [
        ("application/json", r'"\ud83d\ude42 \u0022 \\u00eb"', r'"🙂 \" \\u00eb"'),
        ("application/x-www-form-urlencoded", "a=%D0%9F+x&b=1", "a=П x\nb=1"),
        ("text/plain", "%D0%9F", None),
    ],
)
def test_a_body_is_decoded_by_its_type(kind, body, readable):
    assert decoded("body", {"body": body, "headers": {"content-type": kind}}) == readable
