"""Tools on a schedule."""

import sys
import time
from datetime import datetime
from itertools import pairwise

import pytest

from support.packages import push
from support.processes import with_constant
from support.server import eventually, ok

POLL = {"tools/poll.py": "def poll(inbox: str) -> str: return inbox"}
A_FEW_RUNS = 2.2  # seconds


def every(seconds, more=""):
    schedule = f'schedule = {{ every_seconds = {seconds}, arguments = {{ inbox = "sales" }} }}'
    return f"[tools.poll]\n{schedule}\n{more}"


def runs(admin, at_least=0):
    """Oldest first."""

    def look():
        found = ok(admin.get("/admin/calls", params={"tool": "shop_poll"}))["items"][::-1]
        return len(found) >= at_least and [found]

    return eventually(look)[0]


@pytest.fixture(autouse=True)
def _stop_polling(admin):
    yield
    admin.delete("/packages/shop")


def test_a_run_is_recorded_as_a_call_of_the_owner(agent, admin):
    owner = ok(push(agent, every(3600), POLL))["owner"]
    last = eventually(lambda: ok(agent.get("/packages/shop"))["schedules"][0]["last_call_id"])
    (run,) = runs(admin)
    assert (run["id"], run["actor"], run["outcome"]) == (last, owner, "ok")
    assert run["labels"] == ["fluid", "unreviewed_code"]


@pytest.mark.parametrize(
    ("role", "authored_by", "outcome"),
    [
        ("agent", None, "fluid_to_static_sink"),
        ("human", "agent", "fluid_to_static_sink"),
        ("human", None, "ok"),
    ],
)
def test_only_a_humans_schedule_fills_a_static_slot(user, admin, role, authored_by, outcome):
    ok(push(user(role), every(3600, 'static_params = ["inbox"]'), POLL, authored_by=authored_by))
    assert runs(admin, 1)[0]["outcome"] == outcome


@pytest.mark.parametrize("ended_by", ["disabling", "revoking"])
def test_runs_stop_with_the_package_or_its_owners_token(user, admin, ended_by):
    ok(push(user("agent", "owner"), every(1), POLL))
    runs(admin, 2)
    if ended_by == "disabling":
        ok(admin.post("/admin/packages/shop/disable"))
    else:
        (token,) = (t for t in ok(admin.get("/admin/tokens"))["items"] if t["name"] == "owner")
        ok(admin.delete(f"/admin/tokens/{token['id']}"))
    before = len(runs(admin))
    time.sleep(2 * A_FEW_RUNS)
    assert len(runs(admin)) <= before + 1  # one may have been under way


def test_a_waiting_write_asks_once_however_often_it_is_due(agent, admin):
    ok(push(agent, every(1, 'mode = "write"'), POLL))
    assert {run["outcome"] for run in runs(admin, 3)} == {"approval_required"}
    assert len(ok(admin.get("/admin/approvals"))["items"]) == 1


def test_one_owners_slow_runs_keep_nobody_elses_from_starting(start_server):
    server = start_server(program=with_constant("packages.schedules", "RUNS_AT_ONCE", 2))
    greedy, admin, names = server.user("agent"), server.user("admin"), ["aa", "bb", "cc"]
    toml = "".join(f"[tools.{name}]\nschedule = {{ every_seconds = 1 }}\n" for name in names)
    slow = "import time\n" + "".join(f"def {name}(): time.sleep(59)\n" for name in names)
    ok(push(greedy, f'name = "slow"\n{toml}', {"tools/slow.py": slow}))
    eventually(lambda: 'toolcell_pool{state="busy"} 2' in admin.get("/metrics").text)
    ok(push(admin, every(3600), POLL))
    assert runs(admin, 1)[0]["outcome"] == "ok"
    assert 'toolcell_pool{state="busy"} 2' in admin.get("/metrics").text
    server.kill()


def test_a_run_is_admitted_like_a_request_of_its_owner(start_server):
    server = start_server(policy={"pool": {"calls_per_minute": 2}})
    ok(push(server.user("agent"), every(1), POLL))
    eventually(lambda: "put off: This token has passed its limit" in server.log.read_text())
    assert len(runs(server.user("admin"))) == 1


def test_a_fault_in_one_run_leaves_the_others_running(start_server):
    faulty = """if True:
        from toolcell import cli
        from toolcell.packages.scheduler import Scheduler
        real = Scheduler._call
        Scheduler._call = lambda self, run: real(self, run) if run.tool == "shop_poll" else 1 / 0
        cli.main()
    """
    server = start_server(program=[sys.executable, "-c", faulty])
    source = "import time\ndef poll(inbox: str): time.sleep(1)\ndef broken(): pass"
    toml = every(3600, "[tools.broken]\nschedule = { every_seconds = 1 }")
    ok(push(server.user("agent"), toml, {"tools/poll.py": source}))
    assert runs(server.user("admin"), 1)[0]["outcome"] == "ok"
    assert "shop_broken met a fault" in server.log.read_text()


@pytest.fixture
def replicated_admin(postgres, start_server):
    url = postgres.new_database()
    start_server(database=url)
    return start_server(database=url).user("admin")


def test_two_replicas_make_each_run_once_and_an_approval_starts_a_write(replicated_admin):
    admin = replicated_admin
    slow = {"tools/poll.py": "import time\ndef poll(inbox: str) -> None: time.sleep(1.5)"}
    ok(push(admin, every(1), slow))
    ended = [datetime.fromisoformat(run["at"]).timestamp() for run in runs(admin, 3)]
    assert all(later - earlier >= 1.5 for earlier, later in pairwise(ended))

    ok(push(admin, every(365 * 86_400, 'mode = "write"'), POLL))
    (approval,) = eventually(lambda: ok(admin.get("/admin/approvals"))["items"])
    ok(admin.post(f"/admin/approvals/{approval['id']}/approve"))
    eventually(lambda: ok(admin.get(f"/admin/approvals/{approval['id']}"))["state"] == "done")
    time.sleep(A_FEW_RUNS)
    outcomes = [
        run["outcome"] for run in runs(admin) if run["version_id"] == approval["version_id"]
    ]
    assert outcomes == ["approval_required", "ok"]
