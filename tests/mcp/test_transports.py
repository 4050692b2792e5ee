"""What carries MCP: tokens and limits, progress, cancellation, list changes, replicas and stdio."""

import asyncio
import itertools
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx
import httpx2
import pytest
from mcp_types import Implementation

from mcp import Client, MCPError, StdioServerParameters
from support.fork_server import UNFORKED
from support.mcp_client import connect, good, listed, manage
from support.mounted import Remote
from support.server import TOOLCELL, eventually, ok, refused

pytestmark = pytest.mark.anyio

ONE = "def one() -> int:\n    return 1\n"
SLOW = """
    import time
    def slow(seconds: float, ctx) -> str:
        ctx.progress("starting")
        ctx.progress("half", 50)
        ctx.progress("still half", 50)
        time.sleep(seconds)
        return "done"
"""
ACCEPT = {"Accept": "application/json, text/event-stream"}
BRIDGE = ["-c", "import sys, toolcell.mcp.stdio as s; s.serve_stdio(*sys.argv[1:])"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


@pytest.fixture(params=["http", "stdio"])
def open_client(request, agent, mode):
    if request.param == "http":
        return lambda **options: connect(agent, mode, **options)
    env = {"TOOLCELL_URL": str(agent.base_url), "TOOLCELL_TOKEN": agent.token}
    bridge = StdioServerParameters(command=TOOLCELL[0], args=[*TOOLCELL[1:], "mcp"], env=env)
    return lambda **options: Client(bridge, mode=mode, **options)


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def result_of(response):
    return json.loads(response.text.rpartition("data: ")[2])["result"]


@asynccontextmanager
async def list_changes(open_client, mode):
    """A client, and a coroutine function that waits for its next list change."""
    heard = asyncio.Queue()
    async with open_client(message_handler=heard.put) as client:
        if mode == "legacy":
            assert client.server_capabilities.tools.list_changed
            await asyncio.sleep(0.5)  # this revision does not say when its stream is open
            yield client, heard.get
        else:
            async with client.listen(tools_list_changed=True) as changes:
                yield client, aiter(changes).__anext__


async def test_progress_arrives_and_cancelling_stops_the_call(open_client, agent, admin):
    agent.add(SLOW, timeout_ms=120_000)
    seen = asyncio.Queue()

    async def note(progress, total, message):
        seen.put_nowait((progress, total, message))

    async with open_client() as client:
        assert good(await client.call_tool("slow", {"seconds": 0}))["result"] == "done"
        call = asyncio.create_task(
            client.call_tool("slow", {"seconds": 100}, progress_callback=note)
        )
        reports = [await asyncio.wait_for(seen.get(), 20) for _ in range(3)]
        assert reports[:2] == [(0, None, "starting"), (50, 100, "half")]
        assert reports[2][0] > 50
        call.cancel()

        def cancelled():
            return ok(admin.get("/admin/calls", params={"outcome": "cancelled"}))["items"]

        assert len(await asyncio.to_thread(eventually, cancelled)) == 1


async def test_a_client_hears_when_its_listing_changes(open_client, mode, agent):
    async with list_changes(open_client, mode) as (client, next_change):
        good(await manage(client, "submit", name="one", source=ONE))
        await asyncio.wait_for(next_change(), 20)
        assert "one" in await listed(client)
        ok(agent.delete("/tools/one"))
        await asyncio.wait_for(next_change(), 20)
        assert "one" not in await listed(client)


async def test_any_replica_answers_any_request(start_server, postgres, mode):
    first = start_server(database=postgres.new_database())
    second = start_server(data=first.data, database=first.database)
    ports = itertools.cycle([first.port, second.port])

    class RoundRobin(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = request.url.copy_with(port=next(ports))
            return await super().handle_async_request(request)

    def open_client(**options):
        return connect(first.user("agent"), mode, RoundRobin(), **options)

    async with list_changes(open_client, mode) as (client, next_change):
        for name in ("one", "two"):
            good(await manage(client, "submit", name=name, source=ONE.replace("one", name)))
            await asyncio.wait_for(next_change(), 20)
            for _ in range(2):
                assert good(await manage(client, "search", query=name))["tools"][0]["name"] == name
            for _ in range(2):
                assert good(await client.call_tool(name))["result"] == 1


def test_an_open_stream_does_not_hold_up_a_shutdown(start_server):
    server = start_server()
    with server.user("agent").stream("GET", "/mcp", headers=ACCEPT) as stream:
        lines = stream.iter_lines()
        assert next(lines) == ": ping"
        server.process.terminate()
        assert not any(lines)  # a stream that was cut off would raise
    server.process.wait(20)


async def test_a_shutdown_lets_a_running_call_finish(start_server, mode):
    server = start_server()
    agent = server.user("agent")
    agent.add(SLOW)

    async def stop_at_half(progress, total, message):
        if message == "half":
            server.process.terminate()

    async with connect(agent, mode) as client:
        await listed(client)
        result = await client.call_tool("slow", {"seconds": 1.5}, progress_callback=stop_at_half)
        assert good(result)["result"] == "done"
    server.process.wait(20)


def test_a_stream_ends_with_its_session(host):
    session = ok(host.post("/sessions", json={}))
    headers = ACCEPT | {"Authorization": f"Bearer {session['token']}"}
    with host.stream("GET", "/mcp", headers=headers) as stream:
        lines = stream.iter_lines()
        assert next(lines) == ": ping"
        ok(host.delete(f"/sessions/{session['id']}"))
        assert {*lines} <= {"", ": ping"}


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
def test_every_request_needs_a_token(server, method):
    response = httpx.request(method, f"{server.url}/mcp", headers=ACCEPT, trust_env=False)
    assert response.status_code == 401
    refused(response, "unauthorized")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not usable JSON"),
        (b"[" * 5000, 400, "nested deeper"),
        (b" " * (33 << 20), 413, "larger than the limit"),
        (json.dumps(rpc("ping", a="a" * 300_000)).encode(), 413, "limit of 256 KB"),
    ],
    ids=["broken", "deep", "large", "large without arguments"],
)
def test_bodies_are_bounded(agent, body, status, cause):
    response = agent.post("/mcp", content=body, headers=ACCEPT)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26"])
def test_the_oldest_revisions_get_only_content_that_they_know(agent, revision):
    agent.add("def save() -> int:\n    return open('a.txt', 'w').write('abc')\n")
    client = {"name": "old", "version": "1"}
    hello = rpc("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)
    assert result_of(agent.post("/mcp", json=hello, headers=ACCEPT))["protocolVersion"] == revision
    call = agent.post("/mcp", json=rpc("tools/call", name="save"), headers=ACCEPT)
    (text,) = result_of(call)["content"]
    assert json.loads(text["text"])["files"][0]["path"] == "a.txt"


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("http://127.0.0.1:8750", "127.0.0.1:8750", 200),
        ("http://[::1]:8750", "[::1]:8750", 200),
        ("https://tools.invalid", "tools.invalid", 200),
        ("https://other.invalid", "127.0.0.1:8750", 403),
        ("http://127.0.0.1:9", "127.0.0.1:8750", 403),
        ("http://rebound.invalid:8750", "rebound.invalid:8750", 403),
        ("null", "127.0.0.1:8750", 403),
    ],
)
def test_a_foreign_origin_is_refused(agent, origin, host, status):
    headers = ACCEPT | {"Origin": origin, "Host": host}
    assert agent.post("/mcp", json=rpc("tools/list"), headers=headers).status_code == status
    if status == 403:
        refused(agent.get("/mcp", headers=headers), "forbidden")


NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def test_a_batch_gets_a_reply_for_each_request(agent):
    agent.add(ONE)
    batch = [rpc("ping"), NOTIFICATION, 5, rpc("tools/call", name="one") | {"id": "b"}]
    lines = agent.post("/mcp", json=batch, headers=ACCEPT).text.splitlines()
    ping, faulty, call = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    assert (ping["id"], ping["result"], faulty["id"]) == (1, {}, None) and faulty["error"]
    assert (call["id"], call["result"]["structuredContent"]["result"]) == ("b", 1)
    assert agent.post("/mcp", json=[NOTIFICATION] * 2, headers=ACCEPT).status_code == 202


@pytest.mark.parametrize(
    ("batch", "revision", "cause"),
    [
        ([], "2025-03-26", "1 to 100"),
        ([rpc("ping")] * 101, "2025-03-26", "1 to 100"),
        ([rpc("initialize")], "2025-03-26", "cannot be part"),
        ([rpc("ping")], "2025-06-18", "Only revision 2025-03-26"),
    ],
)
def test_a_batch_that_the_protocol_forbids_is_refused(agent, batch, revision, cause):
    response = agent.post("/mcp", json=batch, headers=ACCEPT | {"Mcp-Protocol-Version": revision})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, -32600) and cause in error["message"]


def test_the_bridge_answers_a_batch_with_an_array(server, agent):
    agent.add(ONE)
    batch = [rpc("ping"), NOTIFICATION, 5, rpc("tools/call", name="one") | {"id": "b"}]
    command = [sys.executable, *BRIDGE, server.url, agent.token]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as bridge:

        def answer_to(*batches):
            print(*map(json.dumps, batches), sep="\n", file=bridge.stdin, flush=True)
            return json.loads(bridge.stdout.readline())

        ping, faulty, call = answer_to([NOTIFICATION], batch)
        assert (ping["id"], faulty["id"], call["id"]) == (1, None, "b")
        assert call["result"]["structuredContent"]["result"] == 1
        assert "1 to 100" in answer_to([])["error"]["message"]


def test_the_bridge_answers_a_line_that_it_cannot_read(server):
    command = [sys.executable, *BRIDGE, server.url, "unused"]
    lines = "[1,\n{\n"
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    assert [json.loads(line)["error"]["code"] for line in done.stdout.splitlines()] == [-32600] * 2


def test_the_bridge_answers_half_an_emoji_by_its_id(server, agent):
    line = json.dumps(rpc("tools/call", name="echo", arguments={"text": "cut \ud83d"})) + "\n"
    command = [sys.executable, *BRIDGE, server.url, agent.token]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as bridge:
        print(line, file=bridge.stdin, flush=True)
        reply = json.loads(bridge.stdout.readline())
        assert reply["id"] == 1 and "surrogate" in reply["error"]["message"]
        bridge.send_signal(signal.SIGINT)
        assert bridge.wait(30) == -signal.SIGINT


@pytest.mark.parametrize("mode", ["legacy"])
@pytest.mark.parametrize(("name", "waits"), [("desktop", True), ("mcp", False)])
async def test_an_older_client_that_names_itself_gets_long_waits(open_client, agent, name, waits):
    sleep = {"code": "import time; time.sleep(12)"}
    async with open_client(client_info=Implementation(name=name, version="1")) as client:
        running = ok(agent.post("/run", json=sleep, headers={"Prefer": "wait=0"}))
        reply = good(await manage(client, "resume", id=running["call_id"]))
    assert reply.get("state") == (None if waits else "running")


def test_the_bridge_names_a_bad_token_and_exits_with_its_input(server):
    command = [sys.executable, *BRIDGE, server.url, "wrong"]
    line = json.dumps(rpc("tools/list")) + "\n"
    done = subprocess.run(command, input=line, capture_output=True, text=True, check=True)
    reply = json.loads(done.stdout)
    assert reply["id"] == 1 and "unauthorized" in reply["error"]["message"]


def test_a_batch_holds_only_json_rpc_whatever_its_type_and_size(agent):
    batch = json.dumps([rpc("ping", a="a" * 300_000), rpc("ping")])
    lines = agent.post("/mcp", content=batch, headers=ACCEPT).text.splitlines()
    large, small = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    assert (large["error"]["code"], small["result"]) == (-32600, {})


def test_the_first_client_and_the_first_mount_may_arrive_together(start_server, tmp_path):
    """Each loads a different part of the SDK, in a thread."""
    admin, remote = start_server(program=UNFORKED).user("admin"), Remote(tmp_path / "remote")
    with ThreadPoolExecutor() as pool:
        ping = pool.submit(admin.post, "/mcp", json=rpc("ping"), headers=ACCEPT)
        assert "look" in remote.mount(admin)
    assert result_of(ping.result()) == {}


def test_the_service_starts_without_loading_the_sdk():
    code = "import sys, toolcell.server; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_token_that_calls_no_tools_may_not_watch_their_listing(approver):
    refused(approver.get("/mcp", headers={"Accept": "text/event-stream"}), "forbidden")
    async with connect(approver, "auto") as client:
        with pytest.raises(MCPError, match="may not call tools"):
            async with client.listen(tools_list_changed=True):
                pass
