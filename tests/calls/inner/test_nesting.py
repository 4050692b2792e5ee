"""Inner calls run side by side, within bounds, and a parent holds nothing that they need."""

import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from support.mock_api import MockApi, as_json
from support.samples import ECHO
from support.scripts import ADD, NAP, catching, children, script
from support.server import Server, eventually, ok, refused

SPAN = """
    import time
    def span(n: int) -> list[float]:
        began = time.time()
        time.sleep(0.5)
        return [n, began, time.time()]
"""
IN_THREADS = """
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(50) as threads:
        return list(threads.map({}, range({})))
"""
IN_ASYNC = """
    import asyncio
    async def main():
        return await asyncio.gather(*map({}.aio, range({})))
    return asyncio.run(main())
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    policy = {"pool": {"cells": 2}, "limits": {"inner_calls": 60, "inner_depth": 3}}
    server = Server(tmp_path_factory.mktemp("small") / "data", policy=policy)
    yield server
    server.stop()


@pytest.mark.parametrize("body", [IN_THREADS, IN_ASYNC], ids=["threads", "async"])
def test_calls_overlap_and_each_gets_its_own_result(agent, body):
    agent.add(SPAN)
    agent.add(script(body.format("tools.span", 8)))
    spans = ok(agent.call("outer"))["result"]
    assert [n for n, _, _ in spans] == list(range(8))
    assert max(sum(began <= at < end for _, began, end in spans) for _, at, _ in spans) >= 2


def test_requests_through_a_connection_overlap_too(agent, admin):
    together = Barrier(3, timeout=20)
    with MockApi() as api:
        api.routes["/v1/tickets/7"] = lambda seen: as_json(200, together.wait())
        api.connect(admin, grant={"tool": "use"})
        fetch = "lambda _: requests.get(API + '/tickets/7').json()"
        api.add_tool(agent, IN_THREADS.format(fetch, 3))
        assert sorted(ok(agent.call("use"))["result"]) == [0, 1, 2]


def test_parents_that_fill_the_pool_still_get_their_children_run(small, workspace):
    agent = small.user("agent", workspace=workspace)
    agent.add(ADD)
    agent.add(script(IN_THREADS.format("tools.add", 50), name="middle"))
    agent.add(script("import time\ntime.sleep(0.3)\nreturn tools.middle()"))
    with ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda _: ok(agent.call("outer")), range(3)))
    assert [reply["result"] for reply in replies] == [list(range(50))] * 3


def test_depth_and_count_are_bounded(small, workspace):
    agent, admin = (small.user(role, workspace=workspace) for role in ("agent", "admin"))
    agent.add(catching("[tools.deep()]", name="deep"))
    assert ok(agent.call("deep"))["result"] == [[["resource_limit"]]]
    agent.add(ADD)
    agent.add(script("for n in range(20):\n    tools.add(n)", name="middle"))
    body = (
        "for _ in range(9):\n    try:\n        tools.middle()\n    except Exception:\n        pass"
    )
    agent.add(script(body))
    reply = agent.call("outer")
    assert refused(reply, "resource_limit")["details"] == {"limit": "inner_calls"}
    assert len(children(admin, reply.json())) == 3


def test_the_outer_timeout_stops_the_children(agent, admin):
    agent.add(NAP)
    agent.add(script("return tools.nap(50)", name="middle"))
    agent.add(script("return tools.middle()"), timeout_ms=3000)
    reply = agent.call("outer")
    refused(reply, "timeout")
    [middle] = children(admin, reply.json())
    [nap] = children(admin, {"call_id": middle["id"]})
    assert (middle["outcome"], nap["outcome"]) == ("cancelled", "cancelled")


def test_cancelling_reaches_the_children(agent, admin):
    agent.add(NAP)
    agent.add(script("return tools.nap(50)", takes="ctx").replace("ret", "ctx.progress('go'); ret"))
    call_id = agent.post("/tools/outer/call", headers={"Prefer": "respond-async"}).json()["call_id"]
    eventually(lambda: "go" in agent.get(f"/calls/{call_id}/reply").text)
    time.sleep(0.3)
    assert ok(agent.post(f"/calls/{call_id}/cancel"))["state"] == "cancelled"
    assert [each["outcome"] for each in children(admin, {"call_id": call_id})] == ["cancelled"]


def test_large_inner_calls_use_the_overdraft_that_their_parent_holds(agent):
    agent.add(ECHO)
    agent.add(script("return [len(tools.echo(text)) for _ in range(2)]", takes="text: str"))
    assert ok(agent.call("outer", {"text": "a" * 17_000_000}))["result"] == [17_000_000] * 2


def test_large_siblings_do_not_wait_for_each_other(small, workspace):
    """The third has no room until the others end, and the second has no place in the pool."""
    agent = small.user("agent", workspace=workspace)
    agent.add(ECHO)
    agent.add(script(IN_THREADS.format("lambda _: len(tools.echo('a' * 10_000_000))", 3)))
    assert ok(agent.call("outer"))["result"] == [10_000_000] * 3


def test_more_files_pass_side_by_side_than_a_share_of_memory_has_buffers_for(agent):
    agent.add("from pathlib import Path\ndef size(f: Path) -> int:\n    return len(f.read_text())")
    write = "for n in range(40):\n    open(str(n), 'w').write('a' * (1_100_000 + n))"
    body = write + textwrap.dedent(IN_THREADS.format("lambda n: tools.size(str(n))", 40))
    agent.add(script(body))
    assert ok(agent.call("outer"))["result"] == list(range(1_100_000, 1_100_040))
