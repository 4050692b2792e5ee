"""An inner write is an effect of the outermost call, however deep it is made."""

import pytest

from support.mock_api import REPLIES, MockApi
from support.samples import sender, sent
from support.scripts import catching, children, script
from support.server import ok, refused

SWALLOW = "try:\n    return {}\nexcept BaseException:\n    return 'swallowed'"


@pytest.fixture
def outbox(admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="destructive", static_params=["to"])
    ok(admin.put("/admin/slots/send.to", json={"allow": ["zoe"]}))
    return tmp_path / "outbox"


@pytest.fixture
def approve(agent, approver):
    def ask_and_approve():
        error = refused(agent.call("outer", key="k"), "approval_required")
        return ok(approver.post(f"/admin/approvals/{error['details']['approval_id']}/approve"))

    return ask_and_approve


def test_a_deep_write_waits_whatever_the_code_catches_and_is_sent_once(
    agent, admin, outbox, approve
):
    agent.add(script(SWALLOW.format("tools.send('zoe', 'hi')"), name="middle"), mode="write")
    agent.add(source := script(SWALLOW.format("tools.middle()")), mode="write")
    refused(agent.call("outer"), "idempotency_key_required")
    approval = approve()
    assert sent(outbox) == []
    assert (approval["tool"], approval["mode"]) == ("outer", "destructive")
    assert [(a["value"], a["static"]) for a in approval["arguments"]] == [
        ("zoe", True),
        ("hi", False),
    ]
    shown = approval["outgoing"]
    assert (shown["tool"], shown["called_by"]) == ("send", ["outer", "middle"])
    assert shown["code"] == source

    reply = ok(agent.post(f"/approvals/{approval['id']}/resume"))
    assert reply["result"] == "sent" and ok(agent.call("outer", key="k")) == reply
    assert sent(outbox) == ["zoe|hi"]
    [write] = children(admin, {"call_id": children(admin, reply)[0]["id"]})
    assert write["detail"]["approval"] == approval["id"]


def test_a_read_only_tool_reaches_no_write(agent, outbox):
    warnings = ok(agent.submit(script("return tools.send('zoe')", name="middle")))["warnings"]
    assert "cannot write through send" in warnings[-1]
    refused(agent.call("middle", key="a"), "forbidden")
    agent.add(script("return tools.middle()"), mode="write")
    refused(agent.call("outer", key="b"), "forbidden")
    assert sent(outbox) == []


def test_an_approval_holds_only_for_the_write_that_was_shown(agent, admin, outbox, approve):
    agent.add("def text() -> str:\n    return 'shown'", mode="write")  # so it is not replayed
    agent.add(script("return tools.send('zoe', tools.text())"), mode="write")
    approve()
    agent.add("def text() -> str:\n    return 'other'", mode="write")
    approve()
    admin.add(sender(outbox, then="return 'new'"), mode="destructive", static_params=["to"])
    assert "replaces" in refused(agent.call("outer", key="k"), "approval_required")["details"]
    assert sent(outbox) == []


def test_an_approval_holds_only_for_the_contents_of_a_file(agent, admin, tmp_path, approve):
    source = sender(tmp_path / "outbox", then="return body.read_text()")
    source = source.replace("body: str = ''", "body: Path")
    admin.add(f"from pathlib import Path\n{source}", mode="write")
    body = "with open('a', 'w') as file:\n    file.write(tools.text())\nreturn tools.send('z', 'a')"
    agent.add(script(body), mode="write")
    for text in ("first", "other"):
        agent.add(f"def text() -> str:\n    return {text!r}", mode="write")
        approve()
    assert ok(agent.call("outer", key="k"))["result"] == "other"


@pytest.mark.parametrize(
    ("takes", "given"), [("Path", "tools.export()"), ("list[Path]", "[tools.export()]")]
)
def test_the_file_of_one_write_goes_to_another(agent, admin, approve, takes, given):
    export = "def export() -> str:\n    print(7, file=open('out.csv', 'w'))\n    return 'out.csv'"
    publish = f"def publish(it: {takes}) -> str:\n    return open(*numpy.ravel(it)).read()"
    admin.add(export, mode="write")
    admin.add(f"import numpy\nfrom pathlib import Path\n{publish}", mode="write")
    agent.add(script(f"return tools.publish({given})"), mode="write")
    assert "export was only planned, so its file" in approve()["stopped_by"]
    assert approve()["outgoing"]["tool"] == "publish"
    assert ok(agent.call("outer", key="k"))["result"] == "7\n"


def test_a_refusal_says_if_the_target_came_from_a_stand_in(agent, admin, outbox):
    admin.add("def enrol() -> str:\n    return 'amy'", mode="write")
    admin.add("from pathlib import Path\ndef publish(it: Path): ...", mode="write")
    error = refused(agent.run("tools.send(tools.enrol(), 'hi')", key="a"), "fluid_to_static_sink")
    assert "made up, since enrol was only planned" in error["message"]
    for key, own_value in (("b", "send('bob', 'hi')"), ("c", "publish('elsewhere.csv')")):
        reply = agent.run(f"tools.enrol()\ntools.{own_value}", key=key)
        assert "made up" not in refused(reply, "fluid_to_static_sink")["message"]


def test_identical_writes_side_by_side_are_a_step_each(agent, outbox, approve):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as threads:
            for _ in range(4):
                threads.submit(tools.send, "zoe", "hi")
    """
    agent.add(script(body), mode="write")
    assert len(approve()["steps"]) == 4
    ok(agent.call("outer", key="k"))
    assert sent(outbox) == ["zoe|hi"] * 4


def test_code_cannot_cut_a_trusted_write_short(agent, admin, tmp_path, approve):
    admin.add(sender(tmp_path / "outbox", then="time.sleep(2); return 'sent'"), mode="write")
    agent.add(script("tools.send('zoe')"), mode="write", timeout_ms=1500)
    approve()
    reply = agent.call("outer", key="k")
    assert refused(reply, "timeout")["details"]["write_sent"]
    assert [each["outcome"] for each in children(admin, reply.json())] == ["ok"]


def test_a_write_in_doubt_is_no_error_to_catch(agent, admin, tmp_path, approve):
    admin.add(sender(tmp_path / "outbox", then="os._exit(1)"), mode="write")
    agent.add(catching("tools.send('zoe')", name="middle"), mode="write")
    agent.add(catching("tools.middle()"), mode="write")
    approve()
    for _ in range(2):
        refused(agent.call("outer", key="k"), "outcome_unknown")
    assert sent(tmp_path / "outbox") == ["zoe|"]


def test_a_jailed_tool_s_request_is_the_effect_and_the_tool_is_none(agent, admin, approve):
    with MockApi() as api:
        api.connect(admin, writes=[REPLIES], grant={"tool": "use", "writes": True})
        ok(admin.put("/admin/slots/use.to", json={"value": "zoe@example.com"}))
        post = "requests.post(API + '/tickets/7/replies', json={'to': to, 'text': text})"
        api.add_tool(agent, f"return {post}.status_code", takes="to: str, text: str", mode="write")
        agent.add("def draft() -> str:\n    return 'hi'", mode="write")
        agent.add(script("return tools.use(tools.draft())"), mode="write")
        shown = approve()["outgoing"]
        assert (shown["tool"], shown["method"]) == ("use", "POST") and not api.writes
        ok(agent.call("outer", key="k"))
        assert len(api.writes) == 1
