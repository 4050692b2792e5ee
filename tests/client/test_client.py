import asyncio
import inspect
import io
import os
import pickle
import socket
import subprocess
import sys
import threading
import tracemalloc

import httpx2
import pytest

from support.server import eventually
from toolcell.client import (
    ApprovalRequired,
    AsyncClient,
    Busy,
    Client,
    NoReply,
    NotFound,
    Refused,
    ToolFailed,
    Violation,
)

ECHO = "def echo(text: str) -> str:\n    'Say it again.'\n    return text\n"
COPY = """
import shutil
from pathlib import Path

def duplicate(source: Path) -> str:
    shutil.copyfile(source, "copy" + source.suffix)
    return source.suffix
"""
STEPS = """
def steps(ctx, fail: bool = False) -> str:
    ctx.progress("one\\u2028half", 50)
    ctx.progress("nearly")
    if fail:
        raise ValueError("tripped")
    return "a\\u2028b\\nc" * 100_000
"""


class Awaited:
    """Lets one test drive the async client too."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        return lambda *args, **kw: self._runner.run(getattr(self._client, name)(*args, **kw))


@pytest.fixture(params=["blocking", "asyncio"])
def open_client(request):
    opened = []
    with asyncio.Runner() as runner:

        def make(*args, **options):
            if request.param == "blocking":
                opened.append(Client(*args, **options))
            else:
                opened.append(Awaited(AsyncClient(*args, **options), runner))
            return opened[-1]

        yield make
        for each in opened:
            each.close()


@pytest.fixture
def client(open_client, server, agent):
    return open_client(server.url, agent.token)


@pytest.fixture
def boss(server, admin):
    with Client(server.url, admin.token) as opened:
        yield opened


@pytest.fixture
def pauses(monkeypatch):
    asked = []

    async def pause(_wire, seconds):
        asked.append(seconds)

    for wire in ("BlockingWire", "AsyncWire"):
        monkeypatch.setattr(f"toolcell.client._wire.{wire}.sleep", pause)
    return asked


@pytest.fixture
def scripted(open_client, pauses):
    """A client of a stand-in that gives these answers, the last for ever; and what it was sent."""

    def make(*answers):
        sent = []

        def answer(request):
            sent.append(request)
            return answers[min(len(sent), len(answers)) - 1]()

        return open_client("http://127.0.0.1:1", "t", transport=httpx2.MockTransport(answer)), sent

    return make


def failure(code, status, retryable, headers=None, **details):
    error = {"code": code, "message": "No.", "retryable": retryable, "details": details}
    return lambda: httpx2.Response(status, json={"ok": False, "error": error}, headers=headers)


def success():
    provenance = {"value_id": "val_1", "tainted": False, "labels": []}
    reply = {"ok": True, "tool_name": "t", "result": 1, "call_id": "c", "provenance": provenance}
    return httpx2.Response(200, json=reply)


def test_importing_the_client_loads_none_of_the_server():
    probe = "import sys, toolcell.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    ours = {name for name in loaded if name.startswith("toolcell")}
    assert {name for name in ours if not name.startswith("toolcell.client")} == {"toolcell"}
    assert not {"fastapi", "sqlalchemy", "pydantic"} & set(loaded)


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        return {
            name: list(inspect.signature(getattr(member, "fget", member)).parameters)
            for name, member in public.items()
        }

    assert methods(Client) == methods(AsyncClient)


def test_a_submitted_tool_is_listed_and_called(client):
    tool = client.submit("echo", ECHO, files={"words.txt": "a", "blob.bin": b"\xff"})
    assert (tool.version, tool.runner, tool.description) == (1, "jail", "Say it again.")
    assert [each.name for each in client.tools()] == ["echo"]
    assert client.tool("echo").input_schema["required"] == ["text"]
    reply = client.call("echo", {"text": "hi"})
    assert (reply.result, reply.provenance.labels) == ("hi", ["fluid", "unreviewed_code"])
    assert client.call("echo", '{"text": "as a string"}').result == "as a string"


def test_a_result_is_passed_on_unseen(client):
    client.submit("echo", ECHO)
    hidden = client.call("echo", {"text": "secret"}, only_reference=True)
    assert hidden.result is None
    assert client.call("echo", refs={"text": hidden}).result == "secret"
    assert client.value(hidden).value == "secret"
    with pytest.raises(ValueError, match="dry run"):
        client.call("echo", refs={"text": client.call("echo", {"text": ""}, dry_run=True)})


def test_failures_say_whether_to_change_the_request_or_the_code(client):
    client.submit("crash", "def crash() -> int:\n    print('about to')\n    return 1 // 0")
    with pytest.raises(ToolFailed) as crashed:
        client.call("crash")
    record = client.record(crashed.value.call_id)
    assert "ZeroDivisionError" in record.trace and record.logs == "about to\n"
    assert pickle.loads(pickle.dumps(crashed.value)).body == crashed.value.body
    with pytest.raises(Refused, match=r"invalid_input.*extra"):
        client.call("crash", {"extra": 1})
    with pytest.raises(ValueError, match="JSON"):
        client.call("crash", {"extra": float("nan")})


@pytest.mark.parametrize("name", ["absent", "..", "../tools", "echo?x=", "echo#"])
def test_a_name_cannot_lead_to_another_route(boss, name):
    boss.submit("echo", ECHO, authored_by="agent")
    with pytest.raises(NotFound):
        boss.tool(name)


def test_a_violation_names_its_kind_and_target(client):
    source = "import socket\ndef dial(port: int) -> None:\n    socket.socket().connect(('127.0.0.1', port))"  # noqa: E501
    client.submit("dial", source)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(Violation) as caught:
        client.call("dial", {"port": (port := listener.getsockname()[1])})
    assert (caught.value.kind, caught.value.target) == ("egress", f"127.0.0.1:{port}")


def test_progress_arrives_before_the_reply_or_the_failure(client):
    client.submit("steps", STEPS)
    seen = []
    assert client.call("steps", on_progress=seen.append).result == "a\u2028b\nc" * 100_000
    assert [each.percent for each in seen] == [50, None] and seen[1].message == "nearly"
    with pytest.raises(ToolFailed, match="tripped"):
        client.call("steps", {"fail": True}, on_progress=seen.append)


def test_files_stream_both_ways_in_little_memory(client, tmp_path):
    content = os.urandom(1 << 20) * 24
    (tmp_path / "big.bin").write_bytes(content)
    client.submit("duplicate", COPY)
    counts = []
    tracemalloc.start()
    try:
        uploaded = client.upload(tmp_path / "big.bin", on_bytes=counts.append)
        reply = client.call("duplicate", refs={"source": uploaded})
        client.download(reply.files[0].id, tmp_path / "back.bin", on_bytes=counts.append)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply.result == ".bin" and (tmp_path / "back.bin").read_bytes() == content
    assert sum(counts) == 2 * len(content) and peak < len(content) / 2


def test_an_open_file_is_uploaded_from_where_it_stands(client):
    source, back = io.BytesIO(b"header\nrows"), io.BytesIO()
    source.readline()
    client.download(client.upload(source, "rows.txt"), back)
    assert back.getvalue() == b"rows"
    assert client.upload(b"", "empty.txt").size == 0


def test_a_damaged_download_leaves_the_old_file(boss, scripted, tmp_path):
    file = boss.upload(b"right", "a.txt")
    (tmp_path / "a.txt").write_text("old")
    client, _ = scripted(lambda: httpx2.Response(200, content=b"wrong"))
    with pytest.raises(NoReply, match="digest"):
        client.download(file, tmp_path / "a.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_write_is_resumed_by_its_approval_and_runs_once(client, boss):
    client.submit("echo", ECHO, mode="write")
    with pytest.raises(ApprovalRequired) as asked:
        client.call("echo", {"text": "hi"})
    approval_id = asked.value.approval_id
    with pytest.raises(ApprovalRequired):
        client.resume(approval_id, wait=0.05)
    approval = boss.approval(approval_id)
    assert [each.value for each in approval.arguments] == ["hi"]
    boss.approve(approval)
    first = client.resume(approval_id)
    assert first.result == "hi" and client.resume(approval_id).call_id == first.call_id


def test_a_waiting_write_learns_of_its_denial(client, boss):
    client.submit("echo", ECHO, mode="write")
    denier = threading.Thread(
        target=lambda: boss.deny(eventually(boss.pending_approvals)[0], "Not today.")
    )
    denier.start()
    with pytest.raises(Refused, match=r"approval_denied.*Not today"):
        client.call("echo", {"text": "hi"}, key="k", wait=30)
    denier.join()


def test_a_session_has_its_binding_and_ends_with_its_block(boss):
    boss.submit("echo", ECHO, authored_by="agent", static_params=["text"])
    with boss.session({"echo.text": "bound"}) as agent:
        assert agent.call("echo").result == "bound" and agent.session_id.startswith("ses")
    with pytest.raises(Refused, match="unauthorized"):
        agent.call("echo")


def test_cancelling_an_async_call_stops_the_tool(server, admin, boss):
    source = "import time\ndef nap(ctx) -> None:\n    ctx.progress('up')\n    time.sleep(50)"
    boss.submit("nap", source, authored_by="agent")

    async def hang_up():
        async with AsyncClient(server.url, admin.token) as host, host.session() as agent:
            up = asyncio.Event()
            call = asyncio.create_task(agent.call("nap", on_progress=lambda _: up.set()))
            await up.wait()
            call.cancel()
            await asyncio.wait([call])

    asyncio.run(hang_up())
    assert eventually(lambda: boss.items("/admin/calls"))[0]["outcome"] == "cancelled"


def test_calls_that_are_cancelled_as_they_start_leave_their_sockets_free(server, admin):
    async def cancel_at_each_step():
        limits = httpx2.Limits(max_connections=1)
        async with AsyncClient(server.url, admin.token, limits=limits) as client:
            for steps in range(40):
                call = asyncio.create_task(client.request("GET", "/healthz"))
                for _ in range(steps):
                    await asyncio.sleep(0)
                call.cancel()
                await asyncio.wait([call])
                await asyncio.wait_for(client.request("GET", "/healthz"), 30)

    asyncio.run(cancel_at_each_step())


def test_a_strong_token_can_be_lowered(server, admin):
    with Client(server.url, admin.token, as_agent=True) as lowered:
        assert lowered.submit("echo", ECHO).runner == "jail"
        with pytest.raises(Refused, match="forbidden"):
            lowered.pending_approvals()


def test_an_empty_token_never_becomes_the_environments(monkeypatch):
    monkeypatch.setenv("TOOLCELL_TOKEN", "tc_strong")
    with pytest.raises(ValueError, match="token"):
        Client(token="")


def test_a_listing_is_read_across_pages(boss, monkeypatch):
    monkeypatch.setattr("toolcell.client._requests._PAGE", 2)
    for number in range(4):
        boss.request("POST", "/admin/tokens", {"role": "agent", "name": f"n{number}"})
    assert len({each["id"] for each in boss.items("/admin/tokens")}) == 5
    assert len(boss.items("/admin/tokens", limit=3)) == 3


def test_a_retry_keeps_its_key_and_honours_retry_after(scripted, pauses):
    client, sent = scripted(failure("overloaded", 429, True, {"Retry-After": "7"}), success)
    assert client.call("t", key="k").result == 1
    assert [request.headers["Idempotency-Key"] for request in sent] == ["k", "k"]
    assert pauses == [7]


def test_a_key_that_the_client_made_is_kept_through_retries(scripted):
    needs_key = failure("idempotency_key_required", 400, False)
    client, sent = scripted(needs_key, failure("in_progress", 409, True), success)
    client.call("t")
    none, first, second = (request.headers.get("Idempotency-Key") for request in sent)
    assert none is None and first and first == second


def test_retries_are_bounded(scripted, pauses):
    client, sent = scripted(failure("jail_unavailable", 503, True))
    with pytest.raises(Busy):
        client.call("t")
    assert len(sent) == 4 and pauses == sorted(pauses)


def dropped():
    raise httpx2.ReadError("reset")


@pytest.mark.parametrize(
    ("answer", "raised"),
    [
        (failure("execution_failed", 422, False), ToolFailed),
        (failure("rate_limited", 422, True, declared=True), ToolFailed),  # it would only replay
        (failure("overloaded", 429, True, {"Retry-After": "3600"}), Busy),
        (lambda: httpx2.Response(502, text="<h1>Bad gateway</h1>"), NoReply),
        (lambda: httpx2.Response(503, json={"detail": "a proxy"}), NoReply),
        (dropped, NoReply),
    ],
)
def test_nothing_else_is_retried(scripted, answer, raised):
    client, sent = scripted(answer)
    with pytest.raises(raised):
        client.call("t", key="k")
    assert len(sent) == 1


def test_a_change_that_has_no_key_is_sent_once(scripted):
    client, sent = scripted(failure("store_unavailable", 503, True))
    with pytest.raises(Busy):
        client.open_session()
    assert len(sent) == 1


def test_a_write_that_loses_its_reply_can_still_be_resumed(scripted):
    client, _ = scripted(failure("approval_required", 409, False, approval_id="apr_1"), dropped)
    with pytest.raises(NoReply) as lost:
        client.call("t", wait=5)
    assert lost.value.details["approval_id"] == "apr_1"


def test_a_function_calling_loop_gets_failures_as_answers(client):
    client.submit("echo", ECHO)
    assert [match.name for match in client.search("say again")] == ["echo"]
    assert [each["name"] for each in client.definitions("anthropic", ["echo"])] == ["echo"]
    assert "toolcell" in [each["name"] for each in client.definitions("anthropic")]
    assert client.dispatch("echo", '{"text": "hi"}')["result"] == "hi"
    assert client.dispatch("echo", {})["error"]["code"] == "invalid_input"
    assert client.dispatch("echo", "{not json")["ok"] is False
    assert "surrogate" in client.dispatch("echo", {"text": "cut \ud83d"})["error"]["message"]


def test_one_off_code_works_in_the_folder(client):
    upload = client.upload(b"4", "n.txt")
    reply = client.run("print('hi')\nint(open('n.txt').read())")
    assert (reply.result, reply.stdout, client.folder()) == (4, "hi\n", [upload])
    assert client.run("n + 1", refs={"n": reply}).result == 5
    with pytest.raises(ToolFailed) as failure:
        client.run("print('so far')\n1 / 0")
    assert failure.value.stdout == "so far\n"
