"""A write runs to its end whichever way it came, and the record shows how each call ended."""

import sys

import pytest

from support.packages import push
from support.samples import ECHO, sender, sent
from support.server import eventually, ok, pending, refused


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


def approve_the_pending(admin):
    [pending] = eventually(lambda: ok(admin.get("/admin/inbox"))["approvals"])
    return ok(admin.post(f"/admin/approvals/{pending['id']}/approve"))["id"]


@pytest.mark.parametrize("way", ["mcp", "schedule"])
def test_a_stop_waits_for_a_write_whose_caller_is_not_there(start_server, outbox, way):
    server = start_server()
    admin, source = server.user("admin"), sender(outbox, then="time.sleep(1); return 'sent'")
    if way == "schedule":
        options = 'mode = "write"\nschedule = {every_seconds = 3600, arguments = {to = "a"}}'
        ok(push(admin, f"[tools.send]\n{options}", {"tools/send.py": source}))
        approval_id = approve_the_pending(admin)
        eventually(lambda: sent(outbox))
    else:
        admin.add(source, mode="write")
        admin.post("/dispatch", json={"name": "send", "arguments": {"to": "a"}})
        approval_id = approve_the_pending(admin)
        params = {"name": "toolcell", "arguments": {"action": "resume", "id": approval_id}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        accept = {"Accept": "application/json, text/event-stream"}
        with admin.stream("POST", "/mcp", json=message, headers=accept):
            eventually(lambda: sent(outbox))
    server.process.terminate()
    server.process.wait(30)
    server.start()
    approval = ok(admin.get(f"/admin/approvals/{approval_id}"))
    assert approval["state"] == "done"
    assert ok(admin.get(f"/calls/{approval['call_id']}"))["result"] == "sent"


def test_a_replaced_approval_is_in_the_record(admin, outbox):
    admin.add(sender(outbox), mode="write")
    old = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")["details"]
    admin.add(sender(outbox, then="return 'changed'"), mode="write")
    refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    entries = ok(admin.get("/admin/record", params={"kind": "approval"}))["items"]
    told = [(each["detail"]["approval"], each["detail"]["state"]) for each in entries]
    assert (old["approval_id"], "replaced") in told


def test_a_model_that_resumes_a_replaced_approval_is_given_the_new_one(admin, outbox):
    def dispatch(name, **arguments):
        return admin.post("/dispatch", json={"name": name, "arguments": arguments})

    admin.add(sender(outbox), mode="write")
    dispatch("send", to="a")
    old = approve_the_pending(admin)
    admin.add(sender(outbox, then="return 'changed'"), mode="write")
    new = pending(dispatch("toolcell", action="resume", id=old))
    assert pending(dispatch("toolcell", action="resume", id=old)) == new
    assert new == approve_the_pending(admin) and not sent(outbox)
    assert ok(dispatch("toolcell", action="resume", id=new))["result"] == "changed"
    assert ok(dispatch("toolcell", action="resume", id=old))["result"] == "changed"
    assert len(sent(outbox)) == 1


def test_a_model_that_resumes_a_write_under_way_waits_for_it(admin, outbox):
    def resume(**fields):
        call = {"name": "toolcell", "arguments": {"action": "resume", "id": approval_id, **fields}}
        return ok(admin.post("/dispatch", json=call, headers={"Prefer": "wait=0"}))

    hold = f"while os.path.exists({str(outbox)!r}): time.sleep(0.01)"
    admin.add(sender(outbox, then=f"{hold}\n    return 'sent'"), mode="write")
    admin.post("/dispatch", json={"name": "send", "arguments": {"to": "a"}})
    approval_id = approve_the_pending(admin)
    assert [resume()["state"], resume()["state"]] == ["running", "running"]
    eventually(lambda: sent(outbox))
    outbox.unlink()
    assert eventually(lambda: resume().get("result")) == "sent"


def test_a_fault_in_the_service_after_a_tool_ran_is_recorded_and_replayed(start_server, outbox):
    broken = "import toolcell.calls.pipeline as p, toolcell.cli; p.checked_result = 0"
    server = start_server(program=[sys.executable, "-c", f"{broken}; toolcell.cli.main()"])
    admin = server.user("admin")
    admin.add(ECHO)
    reply = admin.call("echo", {"text": "a"})
    refused(reply, "internal_error")
    assert ok(admin.get(f"/calls/{reply.json()['call_id']}"))["outcome"] == "internal_error"

    admin.add(sender(outbox), mode="write")
    admin.call("send", {"to": "a"}, key="k")
    approve_the_pending(admin)
    first, again = (admin.call("send", {"to": "a"}, key="k").json() for _ in range(2))
    assert (first["error"]["code"], again, len(sent(outbox))) == ("internal_error", first, 1)
    eventually(lambda: "not callable" in server.log.read_text())
