"""One approval covers all of a call's writes, and a job that stops says what it has sent."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import func, select

from support.cli import Shell
from support.mock_api import MockApi, as_json
from support.plans import NOTES, approve, connect, finish
from support.samples import sender, sent
from support.server import eventually, ok, refused
from toolcell.audit.retention import Retention
from toolcell.audit.writer import RecordWriter
from toolcell.client import Client
from toolcell.store import tables
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.liveness import Liveness


@pytest.fixture
def run(api, agent):
    return lambda code, **fields: agent.run(api.preamble + code, key="k", **fields)


def numbers(api):
    return [json.loads(each.body)["n"] for each in api.writes]


def states(approver, approval):
    steps = ok(approver.get(f"/admin/approvals/{approval['id']}"))["steps"]
    return [each["outcome"] or each["state"] for each in steps]


@pytest.mark.each_database
def test_requests_and_inner_calls_make_one_plan(api, run, admin, approver, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="destructive", fluid_params=["to"])
    code = "print('done')\n[post(n=1).json(), tools.send('zoe'), post(n=1).json()]"
    asked = run(code)
    assert asked.json()["stdout"] == "" and asked.json()["error"]["details"]["steps"] == 3
    approval = approve(approver, asked)
    assert api.writes == sent(tmp_path / "outbox") == []
    assert (approval["mode"], approval["code"]) == ("destructive", api.preamble + code)
    first, tool, again = approval["steps"]
    assert (first["route"], tool["tool"]) == ("POST /notes", "send")
    assert tool["arguments"][0]["value"] == "zoe"

    reply = ok(run(code))
    assert reply["result"] == [{"reply": 1}, "sent", {"reply": 2}] and ok(run(code)) == reply
    keys = [each.headers["idempotency-key"] for each in api.writes]
    assert keys == [each["outgoing"]["headers"]["idempotency-key"] for each in (first, again)]
    assert len(set(keys)) == 2 and states(approver, approval) == ["succeeded"] * 3


def test_500_steps_take_one_approval(api, agent, approver):
    code = "for n in range(500):\n    post(n=n)"
    _, [approval] = finish(api, agent, approver, code, timeout_ms=120_000)
    assert len(approval["steps"]) == 500 and numbers(api) == list(range(500))


@pytest.mark.each_database
def test_a_write_that_needs_a_response_takes_a_second_approval(api, run, agent, approver):
    code = "post(n=post(n=0).json()['reply'])"
    first = approve(approver, run(code))
    assert "KeyError" in first["stopped_by"]
    asked = run(code)
    [told] = refused(asked, "approval_required")["details"]["sent"]
    assert (told["path"], told["data"], told["response_status"]) == ("/v1/notes", '{"n": 0}', 201)
    assert "differs" not in asked.json()["error"]["details"]
    second = approve(approver, asked)
    assert [each["approval_id"] for each in second["sent_before"]] == [first["id"]]
    ok(agent.post(f"/approvals/{first['id']}/resume"))  # the old id leads to the new one
    assert numbers(api) == [0, 1] and states(approver, first) == ["succeeded"]


def test_a_real_response_stands_in_for_the_rest_of_its_route(api, agent, approver):
    code = "[post(n=n).json()['reply'] for n in range(25)]"
    reply, approvals = finish(api, agent, approver, code)
    assert [len(each["steps"]) for each in approvals] == [1, 24]
    assert reply["result"] == list(range(1, 26))


def test_a_route_s_sample_stands_in(api, admin, agent, approver):
    connect(api, admin, [NOTES | {"sample": {"status": 201, "body": {"reply": 0}}}], agent.name)
    code = "[r.json()['reply'] for n in range(3) if (r := post(n=n)).status_code == 201]"
    reply, [_] = finish(api, agent, approver, code)
    assert reply["result"] == [1, 2, 3]


def test_a_tool_s_stand_in_fits_its_annotation(api, admin, agent, approver):
    source = """
        from pydantic import BaseModel
        class Made(BaseModel):
            id: int
        def make(n: int) -> Made:
            return Made(id=n * 10)
    """
    admin.add(source, mode="write")
    reply, [_] = finish(api, agent, approver, "sum(tools.make(n)['id'] for n in range(4))")
    assert reply["result"] == 60


def test_a_step_that_the_code_no_longer_makes_is_dropped(api, agent, approver):
    code = "if 'reply' not in post(n=0).json():\n    post(n=1)\npost(n=2).ok"
    _, [approval] = finish(api, agent, approver, code)
    assert numbers(api) == [0, 2]
    assert states(approver, approval) == ["succeeded", "dropped", "succeeded"]


def test_code_that_waits_to_see_its_writes_is_asked_for_each_once(api, agent, approver):
    api.routes["/v1/todo"] = lambda _: as_json(
        200, [n for n in range(6) if n >= len(api.writes)][:3]
    )
    code = "while todo := requests.get(API + '/todo').json():\n    for n in todo: post(n=n)"
    _, approvals = finish(api, agent, approver, code)
    assert [len(each["steps"]) for each in approvals] == [3, 3] and numbers(api) == list(range(6))
    assert "waiting to see its writes" in approvals[0]["stopped_by"]


def test_polling_a_tool_for_a_planned_write_ends_the_planning(
    api, admin, agent, approver, tmp_path
):
    done = tmp_path / "done"
    source = f"import os\ndef is_done() -> bool:\n    return os.path.exists({str(done)!r})"
    admin.add(source, mode="read_only")
    api.routes["/v1/notes"] = lambda _: done.touch() or as_json(201, {})
    _, [approval] = finish(api, agent, approver, "post(n=1)\nwhile not tools.is_done(): pass")
    assert "waiting to see its writes" in approval["stopped_by"]


def test_the_same_read_between_new_writes_is_no_wait(api, agent, approver):
    code = "for n in range(12):\n    requests.get(API + '/limits')\n    post(n=n)"
    assert len(finish(api, agent, approver, code)[1]) == 1


def test_one_lookup_for_each_of_many_rows_is_no_wait(api, agent, approver):
    code = "for n in range(60):\n    requests.get(API + '/limits')\n    if n % 20 == 0: post(n=n)"
    assert len(finish(api, agent, approver, code)[1]) == 1 and numbers(api) == [0, 20, 40]


def test_the_writes_after_a_trip_are_said_to_continue_the_job(api, run, approver):
    api.routes["/v1/notes"] = lambda _: as_json(201, {"id": 7})
    code = "[post(n=n).json()['id'] for n in range(3)]"
    approve(approver, run(code))
    error = refused(run(code), "approval_required")
    assert "its next writes" in error["message"] and "new call" not in error["message"]


def test_writes_that_an_earlier_call_sent_are_pointed_out(api, admin, agent, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(500 if b"1" in seen.body else 201, {})
    code = f"{api.preamble}for n in range(3): post(n=n)\n1 / 0"
    assert approve(approver, agent.run(code, key="first"))["warnings"] == []
    refused(agent.run(code, key="first"), "execution_failed")

    again = agent.run(f"{api.preamble}for n in range(4): post(n=n)", key="second")
    error = refused(again, "approval_required")
    assert error["details"]["repeated_steps"] == [1, 3] and "Steps 1, 3 repeat" in error["message"]
    [warning] = approve(approver, again)["warnings"]
    assert warning.startswith("Steps 1, 3 repeat writes")


@pytest.mark.each_database
def test_a_direct_call_is_a_repeat_only_with_the_same_arguments(admin, agent, approver):
    admin.add("import os\ndef note(n: int):\n    n and os._exit(1)", mode="write")
    warned = []
    for key, n in enumerate([0, 1, 1, 0]):  # 1 has an unknown outcome
        warned += [bool(approve(approver, agent.call("note", {"n": n}, key=str(key)))["warnings"])]
        assert agent.call("note", {"n": n}, key=str(key)).is_success == (n == 0)
    assert warned == [False, False, True, True]


def test_a_write_that_differs_in_every_pass_is_explained(api, run, approver):
    code = "post(n=open('/dev/urandom', 'rb').read(8).hex())"
    approve(approver, run(code))
    error = refused(run(code), "approval_required")
    assert error["details"]["differs"] and "take that value out" in error["message"]
    assert api.writes == []


@pytest.mark.parametrize("then", ["", "1 / 0"])
def test_a_write_that_was_sent_is_not_asked_for_again_under_a_new_uuid(
    api, run, agent, approver, then
):
    code = f"""import os, uuid
for name in sorted(os.listdir()):
    post(n=name, id=str(uuid.uuid4())).json()["reply"]
{then}"""
    for name in "bc":
        agent.upload(name, b"")
    approve(approver, run(code))
    approve(approver, run(code))
    first = agent.upload("a", b"")
    error = refused(run(code), "execution_failed")
    assert "may duplicate" in error["message"] and len(error["details"]["sent"]) == 1
    ok(agent.delete(f"/files/{first['id']}"))  # the approved rest would now fit, but is void
    assert refused(run(code), "execution_failed") == error and numbers(api) == ["b"]


def test_nor_by_a_pass_that_ends_at_a_limit(api, run, agent, approver):
    code = """import os, uuid
for name in sorted(os.listdir()):
    post(n=name, id=str(uuid.uuid4())).json()["reply"]
bytearray(8 << 30)"""
    for name in "bc":
        agent.upload(name, b"")
    approve(approver, run(code))
    approve(approver, run(code))
    agent.upload("a", b"")
    refused(run(code), "resource_limit")
    assert numbers(api) == ["b"]


def test_nor_is_one_that_failed_since_it_may_have_taken_effect(
    run, agent, admin, approver, tmp_path
):
    admin.add(sender(tmp_path / "outbox", then="1 / 0"), mode="write", fluid_params=["to"])
    code = """import os, uuid
for name in sorted(os.listdir()):
    try:
        tools.send(name, str(uuid.uuid4()))
    except tools.ToolError:
        post(n=name)"""
    agent.upload("b", b"")
    approve(approver, run(code))
    approve(approver, run(code))
    agent.upload("a", b"")
    assert "may duplicate" in refused(run(code), "execution_failed")["message"]
    assert len(sent(tmp_path / "outbox")) == 1


def test_a_replayed_inner_call_keeps_its_files_and_labels(api, run, agent, admin, approver):
    source = "import os\ndef make() -> str:\n    open('a', 'w').write(os.urandom(8).hex())\n"
    agent.add(source + "    return 'a'")
    code = "post(n=open(tools.make.with_files()[1]['a']).read()).ok"
    reply, [approval] = finish(api, agent, approver, code)
    assert api.writes[0].body.decode() == approval["outgoing"]["body"]
    calls = ok(admin.get("/admin/record", params={"kind": "call"}))["items"]
    [made] = [each for each in calls if each["tool"] == "make"]
    behind = ok(admin.get(f"/lineage/{reply['call_id']}?direction=up"))["nodes"]
    assert made["id"] in {each["id"] for each in behind}


def test_a_job_that_fails_part_way_says_what_was_sent(api, run, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(422 if b"1" in seen.body else 201, {})
    code = "for n in range(3):\n    post(n=n).raise_for_status()"
    approval = approve(approver, run(code))
    error = refused(run(code), "execution_failed")
    assert [each["response_status"] for each in error["details"]["sent"]] == [201, 422]
    assert not error["retryable"] and refused(run(code), "execution_failed") == error
    assert states(approver, approval) == ["succeeded", "failed", "dropped"]


def test_a_denial_of_the_rest_says_what_was_sent(api, run, approver):
    code = "post(n=post(n=0).json()['reply'])"
    approve(approver, run(code))
    second = refused(run(code), "approval_required")["details"]["approval_id"]
    ok(approver.post(f"/admin/approvals/{second}/deny"))
    assert len(refused(run(code), "approval_denied")["details"]["sent"]) == 1
    assert numbers(api) == [0]


@pytest.mark.each_database
def test_an_unknown_outcome_stops_the_job_at_that_step(api, run, admin):
    api.routes["/v1/notes"] = lambda seen: None if b"1" in seen.body else as_json(201, {})
    code = "for n in range(3):\n    try: post(n=n)\n    except Exception: pass"
    approval = approve(admin, run(code))
    for _ in range(2):
        told = refused(run(code), "outcome_unknown")["details"]["sent"]
        assert [each["outcome"] for each in told] == ["succeeded", "unknown"]
    assert states(admin, approval) == ["succeeded", "unknown", "dropped"]
    ok(admin.post(f"/admin/approvals/{approval['id']}/settle", json={"happened": True}))
    assert len(refused(run(code), "execution_failed")["details"]["sent"]) == 2
    assert numbers(api) == [0, 1]


def test_a_job_that_times_out_between_steps_goes_on(api, run, approver):
    code = "import time\nif 'reply' in post(n=0).json(): time.sleep(60)\npost(n=1).ok"
    approve(approver, run(code, timeout_ms=4000))
    error = refused(run(code, timeout_ms=4000), "timeout")
    assert error["retryable"] and len(error["details"]["sent"]) == 1
    ok(run(code, timeout_ms=4000))
    assert numbers(api) == [0, 1]


def test_a_refused_target_asks_for_none_of_the_plan(api, run, admin, agent):
    connect(api, admin, [NOTES | {"targets": ["to"], "allow": {"to": ["zoe"]}}], agent.name)
    refused(run("post(to='zoe')\npost(to='eve')"), "fluid_to_static_sink")
    assert ok(admin.get("/admin/approvals"))["items"] == []


def test_a_caller_is_not_told_what_another_author_s_code_sent(api, admin, user, agent):
    api.connect(admin, writes=[NOTES], grant={"tool": "use", "writes": True})
    body = "assert 'reply' not in requests.post(API + '/notes', json='private').json()"
    api.add_tool(agent, body, mode="write")
    other = user("agent")
    approve(admin, other.call("use", key="k"))
    [told] = refused(other.call("use", key="k"), "execution_failed")["details"]["sent"]
    assert told["route"] == "POST /notes" and "private" not in str(told)


def test_limits_and_retention(start_server):
    server = start_server(policy={"approvals": {"steps": 3, "plan_mb": 1}})
    admin, agent = server.user("admin"), server.user("agent", "analyst")
    with MockApi() as api, closing(Database(server.data)) as database:
        code = connect(api, admin)
        for limit, loop in (("steps", "range(4)"), ("plan_mb", "['x' * 600_000] * 2")):
            reply = agent.run(f"{code}for n in {loop}: post(n=n)", key=limit)
            assert refused(reply, "resource_limit")["details"] == {"limit": limit}
        assert ok(admin.get("/admin/approvals"))["items"] == []

        # Reads that do not fit in the log are made again.
        api.routes["/v1/large"] = lambda seen: as_json(200, "x" * 600_000)
        reads = "requests.get(API + '/large')\nrequests.get(API + '/small')\n"
        write = "import time\npost(n='private', at=time.time()).ok"
        _, [approval] = finish(api, agent, admin, reads + write)
        assert [each.target[4:] for each in api.seen] == ["large", "small", "large", "notes"]

        def logged():
            with database.read() as connection:
                return connection.scalar(select(func.count()).select_from(tables.replays))

        assert logged() == 0
        denied = approve(admin, agent.run(code + reads + "post(n=1)", key="denied"))
        assert logged()
        ok(admin.post(f"/admin/approvals/{denied['id']}/deny"))
        eventually(lambda: logged() == 0)

        record = RecordWriter(database)
        blobs = BlobWriter(database, Liveness(database), record.quotas)
        Retention(record, Keys(database), blobs, days=1).drop_before(now_ms() + 1)
        shown = admin.get(f"/admin/approvals/{approval['id']}")
        assert "private" not in shown.text and states(admin, approval) == ["succeeded"]


def test_the_client_waits_for_each_approval_and_the_cli_shows_it(api, agent, approver, tmp_path):
    code = api.preamble + "n = post(n=0).json()['reply']\npost(n=n), post(n=n + 1)\nn"
    url = str(agent.base_url)
    with Client(url, agent.token) as caller, Client(url, approver.token) as person:
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(caller.run, code, wait=60)
            for size in (1, 2):
                [asked] = eventually(person.pending_approvals)
                assert asked.step_count == len(person.approve(asked).steps) == size
        assert reply.result().result == 1
    shell = Shell(tmp_path, TOOLCELL_URL=url, TOOLCELL_TOKEN=approver.token)
    shown, _ = shell.run("approvals", asked.id, "--as", "approver")
    assert "already sent (succeeded): POST /notes" in shown
    assert "step 2 of 2: request to helpdesk (write, sent, succeeded, 201)" in shown


def test_a_call_that_succeeds_tells_of_a_write_that_failed_in_an_earlier_pass(api, run, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(503 if b'"n": 0' in seen.body else 201, {})
    code = "post(n=post(n=0).status_code)\n'Done.'"
    approve(approver, run(code))
    approve(approver, run(code))
    [warning] = ok(run(code))["warnings"]
    assert (
        warning
        == 'Of the writes that were sent, 1 of 2 failed: POST /v1/notes {"n": 0} (HTTP 503).'
    )


def test_a_write_that_succeeds_after_a_429_has_not_failed(api, agent, approver):
    api.routes["/v1/notes"] = lambda _: as_json(429 if len(api.writes) == 1 else 201, {})
    reply, _ = finish(api, agent, approver, "post(n=1).ok or post(n=1).ok")
    assert numbers(api) == [1, 1] and "warnings" not in reply


def test_a_429_after_the_same_write_has_failed(api, agent, approver):
    api.routes["/v1/notes"] = lambda _: as_json(201 if len(api.writes) == 1 else 429, {})
    reply, _ = finish(api, agent, approver, "post(n=1).ok, post(n=1).ok")
    assert "1 of 2 failed" in reply["warnings"][0]


def test_a_failed_write_is_not_quoted_to_one_who_wants_only_a_reference(api, agent, approver):
    api.routes["/v1/notes"] = lambda _: as_json(503, {})
    api.add_tool(agent, "requests.post(API + '/notes', json='private')", mode="write")
    approve(approver, agent.call("use", key="k", only_reference=True))
    [warning] = ok(agent.call("use", key="k", only_reference=True))["warnings"]
    assert warning.endswith("failed: POST /notes (HTTP 503).")


def test_an_error_does_not_quote_a_sent_write_to_one_who_wants_only_a_reference(
    api, agent, approver
):
    api.routes["/v1/notes"] = lambda _: as_json(503, {})
    write = "requests.post(API + '/notes', json='private').raise_for_status()"
    api.add_tool(agent, write, mode="write")
    approve(approver, agent.call("use", key="k", only_reference=True))
    reply = agent.call("use", key="k", only_reference=True)
    [sent] = refused(reply, "execution_failed")["details"]["sent"]
    assert sent["response_status"] == 503 and "private" not in reply.text


@pytest.mark.parametrize(("data", "shown"), [("to:\n  bob", " to: bob"), ("\x1b[2J", "")])
def test_a_failed_write_s_data_is_quoted_as_one_line_of_text(api, agent, approver, data, shown):
    api.routes["/v1/notes"] = lambda _: as_json(422, {})
    reply, _ = finish(api, agent, approver, f"requests.post(API + '/notes', data={data!r}).ok")
    assert reply["warnings"][0].endswith(f"failed: POST /v1/notes{shown} (HTTP 422).")
