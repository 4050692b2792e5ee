"""Code that reads or writes side by side, or tries again, gets what it would from the API."""

import json
import random
import time

import pytest

from support.mock_api import TOKEN, as_json
from support.plans import NOTES, approve, finish
from support.server import refused

WITH_HTTPX = """
import asyncio, httpx
async with httpx.AsyncClient(timeout=4) as client:
    sent = await asyncio.gather(*(client.post(API + '/notes', json=n % 20) for n in range(40)))
[each.status_code for each in sent]
"""
WITH_THREADS = """
from concurrent.futures import ThreadPoolExecutor
def send(n): return requests.post(API + '/notes', json=n % 20, timeout=0.3).status_code
list(ThreadPoolExecutor(40).map(send, range(40)))
"""
AS_THREADS_FINISH = """
from concurrent.futures import ThreadPoolExecutor, as_completed
pool = ThreadPoolExecutor(12)
reads = [pool.submit(requests.get, f'{API}/item?{n}') for n in range(12)]
rows = [each.result().json() for each in as_completed(reads, timeout=60)]
"""
AS_TASKS_FINISH = """
import asyncio, httpx
async with httpx.AsyncClient() as client:
    reads = [client.get(f'{API}/item?{n}') for n in range(12)]
    rows = [(await each).json() for each in asyncio.as_completed(reads, timeout=60)]
"""


@pytest.mark.parametrize("code", [WITH_HTTPX, WITH_THREADS])
def test_waiting_behind_other_writes_is_no_timeout(api, agent, approver, code):
    api.routes["/v1/notes"] = lambda seen: time.sleep(0.15) or as_json(201, {})
    reply, approvals = finish(api, agent, approver, code, timeout_ms=60_000)
    assert reply["result"] == [201] * 40 and "warnings" not in reply
    assert (len(approvals), len(api.writes)) == (1, 40)


@pytest.mark.parametrize("code", [AS_THREADS_FINISH, AS_TASKS_FINISH])
def test_futures_finish_in_one_order_in_every_pass(api, agent, approver, code):
    def item(seen):
        number = int(seen.target.partition("?")[2])
        time.sleep(1 if number == 0 else random.random() / 10)
        return as_json(200, number)

    api.routes["/v1/item"] = item
    reply, approvals = finish(api, agent, approver, code + "post(rows=rows)\nrows")
    [sent] = api.writes
    assert len(approvals) == 1 and json.loads(sent.body)["rows"] == reply["result"]
    assert sorted(reply["result"]) == list(range(12)) and reply["result"][0] != 0


@pytest.mark.parametrize("code", [AS_THREADS_FINISH, AS_TASKS_FINISH])
def test_waiting_for_futures_still_times_out(api, agent, code):
    api.routes["/v1/item"] = lambda seen: time.sleep(2) or as_json(200, 0)
    reply = agent.run(api.preamble + code.replace("60", "0.1"), key="k")
    assert "TimeoutError" in refused(reply, "execution_failed")["message"]


def test_futures_that_finished_in_time_outlast_slow_writes(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: time.sleep(1) or as_json(201, {})
    code = (
        "import asyncio\n"
        "for each in asyncio.as_completed([asyncio.sleep(0, n) for n in range(4)], timeout=2):\n"
        "    post(n=await each)"
    )
    assert len(finish(api, agent, approver, code)[1]) == 1 and len(api.writes) == 4


@pytest.mark.parametrize(
    "first",
    [
        "pool = futures.ThreadPoolExecutor()\nnever = threading.Event()\n"
        "next(futures.as_completed([pool.submit(never.wait, s) for s in waits]))\nnever.set()",
        "await next(asyncio.as_completed([asyncio.sleep(s) for s in waits]))",
    ],
)
def test_a_list_that_has_changed_holds_up_no_future_for_long(api, agent, approver, first):
    code = (
        "import asyncio, threading\nfrom concurrent import futures\n"
        f"waits = [999, 0] if post(n=1).status_code == 201 else [0, 999]\n{first}\npost(n=2).ok"
    )
    api.routes["/v1/notes"] = lambda seen: as_json(201, {})
    assert finish(api, agent, approver, code, timeout_ms=60_000)[0]["result"] is True


def test_a_slow_write_keeps_its_place_among_the_futures(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: (
        time.sleep(7 * (b"slow" in seen.body)) or as_json(201, {})
    )
    code = (
        "import threading\nfrom concurrent import futures\npool = futures.ThreadPoolExecutor()\n"
        "jobs = [pool.submit(post, slow=1), pool.submit(threading.Event().wait, 2)]\n"
        "post(order=[jobs.index(each) for each in futures.as_completed(jobs)]).ok"
    )
    assert len(finish(api, agent, approver, code, timeout_ms=60_000)[1]) == 1


def test_the_clock_runs_again_once_no_write_waits(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: (
        time.sleep(4 * (len(api.writes) == 1)) or as_json(201, {})
    )
    code = (
        "import asyncio\nawait asyncio.gather(*(asyncio.to_thread(post, n=n) for n in range(2)))\n"
        "clock = asyncio.get_running_loop().time\n"
        "before = clock()\nsum(range(10**6))\nclock() > before"
    )
    assert finish(api, agent, approver, code)[0]["result"] is True


def test_a_second_try_keeps_its_key_and_takes_no_other_write_s(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(429 if len(api.writes) == 1 else 201, {})
    code = (
        "for key in 'abc':\n"
        "    while not requests.post(API + '/notes', headers={'Idempotency-Key': key}).ok: pass"
    )
    finish(api, agent, approver, code)
    refused_key, *keys = (each.headers["idempotency-key"] for each in api.writes)
    assert refused_key == keys[0] and len(set(keys)) == len(keys) == 3


def test_a_write_that_got_a_429_is_asked_for_again(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(429 if len(api.writes) == 2 else 201, {})
    code = "for n in range(3):\n    while post(n=n).status_code == 429: pass"
    reply, approvals = finish(api, agent, approver, code)
    assert [each["step_count"] for each in approvals] == [3, 2] and "warnings" not in reply
    assert [json.loads(each.body)["n"] for each in api.writes] == [0, 1, 1, 2]


def test_a_conflict_that_the_code_puts_right_is_tried_again(api, agent, approver):
    api.routes["/v1/notes"] = lambda seen: as_json(409 if len(api.writes) == 1 else 201, {})
    code = "if post(n=0).status_code == 409:\n    post(n=1)\npost(n=0).status_code"
    assert finish(api, agent, approver, code)[0]["result"] == 201


def test_the_code_s_own_key_names_a_write_in_every_call(api, agent, approver):
    code = "requests.post(API + '/notes', json={}, headers={{'Idempotency-Key': 'order-7'}}).ok"
    for key, amount in zip("abc", (5, 5, 6), strict=True):
        finish(api, agent, approver, code.format(amount), key)
    first, again, other = (each.headers["idempotency-key"] for each in api.writes)
    assert first == again != other and "order" not in first


def test_a_redacted_credential_is_not_written_back(api, agent, approver):
    api.routes["/v1/hook"] = lambda seen: as_json(200, f"/ping?key={TOKEN}")
    code = "post(url=requests.get(API + '/hook').json())"
    error = refused(agent.run(api.preamble + code, key="k"), "forbidden")
    assert "holds [redacted]" in error["message"]
    finish(api, agent, approver, "post(text='[redacted]')", "another")

    later = (
        api.preamble
        + "url = requests.get(API + '/hook').json()\npost().json()['reply']\npost(url=url)"
    )
    approve(approver, agent.run(later, key="later"))
    refused(agent.run(later, key="later"), "forbidden")
    assert len(api.writes) == 2


def test_an_error_tells_nothing_of_a_target_before_it_is_endorsed(api, admin, agent, host):
    api.routes["/v1/docs/payroll"] = lambda seen: as_json(200, "canary")
    api.connect(admin, writes=[NOTES], grant={"agent": agent.name, "writes": True})
    body = "return int(requests.get(API + '/docs/' + doc).json())"
    api.add_tool(agent, body, takes="doc: str", mode="write", static_params=["doc"])
    asked = host.session(ask=True).call("use", {"doc": "payroll"}, key="k")
    refused(asked, "approval_required")
    assert "canary" not in asked.text
