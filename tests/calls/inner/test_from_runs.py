"""A run has `tools` already, and may call all that its caller may, as an agent."""

from support.samples import sender, sent
from support.scripts import ADD, script
from support.server import ok, refused


def run(caller, code, key=None):
    return caller.post("/run", json={"code": code}, headers={"Idempotency-Key": key} if key else {})


def test_a_run_calls_shared_tools_and_its_session_s_own(agent, host):
    agent.add(ADD)
    (session := host.session()).add(script("return tools.add(n, n)", name="double", takes="n: int"))
    code = "import asyncio\nsum(await asyncio.gather(tools.double.aio(1), tools.add.aio(3)))"
    assert ok(run(session, code))["result"] == 5
    assert "not_found" in refused(run(agent, code), "execution_failed")["message"]
    assert ".aio(" in refused(run(agent, "await tools.add(1)"), "execution_failed")["message"]


def test_an_admin_s_run_fills_no_static_slot(admin):
    admin.add("def route(to: str) -> str:\n    return to", mode="read_only", static_params=["to"])
    refused(run(admin, "tools.route('anywhere')"), "fluid_to_static_sink")


def test_a_run_needs_a_key_and_an_approval_once_it_reaches_a_write(agent, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    code = "try:\n    done = tools.send('zoe', 'hi')\nexcept Exception:\n    done = 'no'\ndone\n"
    refused(run(agent, code), "idempotency_key_required")
    approval_id = refused(run(agent, code, "k"), "approval_required")["details"]["approval_id"]
    shown = ok(admin.post(f"/admin/approvals/{approval_id}/approve"))["outgoing"]
    assert (shown["tool"], shown["code"]) == ("send", code)
    reply = ok(agent.post(f"/approvals/{approval_id}/resume"))
    assert reply["result"] == "sent" and ok(run(agent, code, "k")) == reply
    assert sent(tmp_path / "outbox") == ["zoe|hi"]


def test_a_file_in_the_folder_goes_to_a_tool_whose_own_file_lasts(agent):
    agent.add("""
        from pathlib import Path
        def shout(file: Path) -> str:
            Path(file.name).write_text(file.read_text().upper())
            return file.name
    """)
    agent.upload("note.txt", b"hi")
    path = ok(run(agent, "tools.shout('note.txt')"))["result"]
    assert ok(run(agent, f"open({path!r}).read() + open('note.txt').read()"))["result"] == "HIhi"
