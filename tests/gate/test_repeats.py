"""Honest code makes the same writes in every pass, whatever time or random bytes they hold."""

import json
import random

import pytest

from support.mock_api import MockApi
from support.plans import NOTES, approve, connect, finish
from support.server import ok, refused

DRAWS = """
import datetime as dt, email.utils, os, random, secrets, tempfile, time, uuid
from time import time as imported
import numpy, pandas
draws = [
    time.time(), time.time_ns(), imported(), time.perf_counter(), dt.datetime.now(),
    dt.datetime.utcnow(), dt.datetime.today(), dt.datetime.now(dt.UTC), pandas.Timestamp.now(),
    pandas.Timestamp.now("UTC"), pandas.Timestamp("now"), uuid.uuid1(), uuid.uuid4(),
    os.urandom(8), secrets.token_hex(), random.random(), random.Random().random(),
    random.SystemRandom().random(), numpy.random.rand(), numpy.random.default_rng().random(),
    tempfile.mkdtemp(), time.monotonic(), email.utils.make_msgid(domain="example.invalid"),
]
coarse = [time.gmtime(), time.ctime(), time.strftime("%c"), email.utils.formatdate()]
post(draws=[*map(str, draws)], coarse=str(coarse), tags=[*{f"tag{n}" for n in range(20)}])
"""


def bodies(api):
    return [json.loads(each.body) for each in api.writes]


def test_every_pass_draws_alike_and_no_two_calls_do(api, agent, approver):
    for key in "ab":
        assert len(finish(api, agent, approver, DRAWS, key)[1]) == 1
    first, second = bodies(api)
    assert not set(first["draws"]) & set(second["draws"])


def test_a_set_keeps_its_order_through_a_restart(start_server):
    first = start_server()
    admin, agent = first.user("admin"), first.user("agent", "analyst")
    with MockApi() as api:
        code = connect(api, admin) + DRAWS
        asked = refused(agent.run(code, key="k"), "approval_required")["details"]
        ok(admin.post(f"/admin/approvals/{asked['approval_id']}/approve"))
        first.kill()
        first.start()
        ok(agent.run(code, key="k"))
        assert len(api.writes) == 1


@pytest.mark.parametrize(
    "spread",
    [
        "with ThreadPoolExecutor(4) as pool: list(pool.map(one, range(12)))",
        "threads = [threading.Thread(target=one, args=[n]) for n in range(12)]\n"
        "[each.start() for each in threads], [each.join() for each in threads]",
        "await asyncio.gather(*(asyncio.to_thread(one, n) for n in range(12)))",
    ],
    ids=["pool", "threads", "tasks"],
)
def test_each_thread_draws_alike_whatever_their_order(api, agent, approver, spread):
    code = (
        "import asyncio, random, threading, time, uuid\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from random import random as draw\n"
        "own = random.Random()\n"
        "def one(n):\n"
        "    threading.Event().wait(open('/dev/urandom', 'rb').read(1)[0] / 5000)\n"
        "    post(n=n, id=str(uuid.uuid4()), at=time.time(),\n"
        "        drawn=[draw(), random.randrange(2**60), own.random()])\n"
    )
    assert len(finish(api, agent, approver, code + spread)[1]) == 1
    assert len({each["id"] for each in bodies(api)}) == len(api.writes) == 12
    assert len({number for each in bodies(api) for number in each["drawn"]}) == 36


def test_a_generator_that_the_code_seeds_is_shared_as_usual(api, agent):
    code = """
from concurrent.futures import ThreadPoolExecutor
from random import getstate, random, seed, setstate
def twice():
    state, first = getstate(), random()
    setstate(state)
    return first == random()
with ThreadPoolExecutor() as pool:
    restores = pool.submit(twice).result()
    seed(42)
    drawn = [random(), pool.submit(random).result(), random()]
[restores, drawn]
"""
    seeded = random.Random(42)
    assert ok(agent.run(code, key="k"))["result"] == [True, [seeded.random() for _ in range(3)]]


def test_a_library_s_own_generator_draws_alike_from_cold_to_hot(start_server):
    """As Faker's is, this one is seeded when it is imported, which a snapshot does only once."""
    server = start_server(policy={"dependencies": {"allowed": ["hypothesis", "requests"]}})
    admin, agent = server.user("admin"), server.user("agent")
    with MockApi() as api:
        api.connect(admin, writes=[NOTES], grant={"tool": "use", "writes": True})
        body = "return requests.post(API + '/notes', json=engine._random.random()).ok"
        imports = "requests, hypothesis.internal.conjecture.engine as engine"
        api.add_tool(agent, body, imports=imports, mode="write")
        asked = {key: agent.call("use", key=key) for key in "abcd"}
        for key, reply in asked.items():
            approve(admin, reply)
            ok(agent.call("use", key=key))
        assert len(set(bodies(api))) == 4


def test_archives_of_new_files_are_packed_alike(api, agent, approver):
    code = """
import os, shutil, time, zipfile
os.mkdir("out")
for name in ("new", "old"): open(f"out/{name}", "w").close()
os.utime("out/old", (1e9, 1e9))
# As if the approver had taken a while: a zip file counts in steps of two seconds.
os.utime("out/new", (soon := os.stat("out/new").st_mtime + OFFSET, soon))
for kind in ("zip", "gztar"):
    requests.post(API + "/notes", data=open(shutil.make_archive("a", kind, "out"), "rb").read())
zipfile.ZipFile("a.zip").getinfo("old").date_time[0]
"""
    code = api.preamble + code.replace("OFFSET", "float(open('offset').read())")
    agent.upload("offset", b"-1")
    approve(approver, agent.run(code, key="k"))
    agent.upload("offset", b"1")
    assert ok(agent.run(code, key="k"))["result"] == 2001


def test_forks_draw_apart(api, agent):
    code = """
import multiprocessing, uuid
def put(queue): queue.put(str(uuid.uuid4()))
queue = multiprocessing.Queue()
for _ in range(3): multiprocessing.Process(target=put, args=[queue]).start()
len({queue.get() for _ in range(3)})
"""
    assert ok(agent.run(code, key="k"))["result"] == 3


def test_time_passes_and_waiting_ends(api, agent, approver):
    code = """
import asyncio, pickle, time
began = time.time()
while time.time() < began + 0.1: pass
time.sleep(0.1)
took = time.time() - began
async with asyncio.timeout_at(time.monotonic() + 30): await asyncio.sleep(0.01)
reply = post(took=took).json()["reply"]
until, rounds = time.time() + 0.2, 0
while time.time() < until:
    rounds += 1
    time.sleep(0.02)
[took, rounds, began, pickle.loads(pickle.dumps(time.time)) is time.time]
"""
    reply, [approval] = finish(api, agent, approver, code)
    took, rounds, _, pickles = reply["result"]
    assert took >= 0.2 and rounds >= 1 and pickles
    assert bodies(api) == [{"took": took}] == [json.loads(approval["outgoing"]["body"])]


def test_no_time_is_spent_pausing_after_a_write_that_was_only_planned(api, agent):
    code = api.preamble + "import time\nfor n in range(3):\n    post(n=n)\n    time.sleep(60)"
    assert refused(agent.run(code, key="k"), "approval_required")["details"]["steps"] == 3


def test_an_inner_tool_after_a_write_draws_alike(api, agent, approver):
    agent.add("import time, uuid\ndef stamp() -> str:\n    return f'{uuid.uuid4()} {time.time()}'")
    code = "for n in range(3):\n    post(stamp=tools.stamp())"
    assert len(finish(api, agent, approver, code)[1]) == 1
    assert len({each["stamp"][:36] for each in bodies(api)}) == 3


def test_a_call_that_cannot_write_keeps_the_real_clock(agent):
    code = "import sys\n'toolcell_jail.guest.repeatable' in sys.modules"
    assert ok(agent.run(code, key="k"))["result"] is False
