"""The service is killed at every point of a plan, whose code makes other writes in each pass.

One job stalls at each point, and one kill then catches them all.
"""

import json
import os
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from support.mock_api import MockApi
from support.plans import connect
from support.samples import sender, sent
from support.server import eventually, ok

CELLS = 20  # a job that stalls keeps its cell
PROGRAM = [sys.executable, "-P", str(Path(__file__).parents[1] / "support/stalling.py")]
# The test rewrites this file between passes, so the code does something else each time.
CODE = """
import json
for kind, text in json.load(open("writes.json")):
    try:
        post(text=text) if kind == "request" else tools.send(text)
    except Exception:
        pass
"""


class Job:
    """One call, with its caller, its approver, and what the two of them know."""

    def __init__(self, world, name, seed):
        self.world, self.name, self.random = world, name, random.Random(seed)
        self.agent = world.server.user("agent", name)
        self.code = connect(world.api, world.admin, name=name) + CODE
        self.writes = [self.write("request", 0), self.write("tool", 1), self.write("request", 0)]
        self.most_in_a_pass = Counter()
        self.approved, self.approved_keys = Counter(), set()
        self.passes, self.last = 0, None

    def write(self, kind, number):
        return kind, f"{self.name}:{number}"

    def lie(self):
        first, *rest = self.writes
        new = self.write(self.random.choice(["request", "tool"]), self.random.randrange(2, 99))
        self.random.shuffle(rest)
        self.writes = [first, rest[0], new, *self.random.choice([rest[1:], [first], [new]])]

    def go(self, lies_in, denies=False):
        """Until the call has an answer that is final, or the service dies."""
        while True:
            if self.passes in lies_in:
                self.lie()
            self.passes += 1
            self.most_in_a_pass |= Counter(self.writes)
            self.agent.upload("writes.json", json.dumps(self.writes).encode())
            self.last = self.agent.run(self.code, key=self.name, timeout_ms=120_000).json()
            self.check()
            if self.last["ok"] or self.last["error"]["code"] != "approval_required":
                return
            self.answer(self.last["error"]["details"]["approval_id"], denies)

    def answer(self, approval_id, denies):
        verb = "deny" if denies and self.random.random() < 0.2 else "approve"
        steps = ok(self.world.admin.post(f"/admin/approvals/{approval_id}/{verb}"))["steps"]
        for step in steps if verb == "approve" else ():
            self.approved[write_of(step)] += 1
            self.approved_keys.add(step["outgoing"].get("headers", {}).get("idempotency-key"))

    def check(self):
        requests = [
            each for each in self.world.api.writes if f'"{self.name}:'.encode() in each.body
        ]
        keys = [each.headers["idempotency-key"] for each in requests]
        assert len(set(keys)) == len(keys) and self.approved_keys >= set(keys)
        seen = Counter(("request", json.loads(each.body)["text"]) for each in requests)
        lines = [line[:-1] for line in sent(self.world.outbox)]
        seen.update(("tool", line) for line in lines if line.startswith(f"{self.name}:"))
        assert seen <= self.approved, "a write was not approved"
        assert seen <= self.most_in_a_pass, "a write was repeated"
        return seen

    def check_what_was_told(self):
        admin, seen, known, doubted = self.world.admin, self.check(), Counter(), Counter()
        for each in ok(admin.get("/admin/approvals", params={"limit": 500}))["items"]:
            if each["actor"] == f"agent:{self.name}":
                for step in ok(admin.get(f"/admin/approvals/{each['id']}"))["steps"]:
                    known[write_of(step)] += step["state"] == "sent"
                    doubted[write_of(step)] += step["state"] == "unknown"
        assert known <= seen <= known + doubted and doubted.total() <= 1
        if self.last["ok"]:
            assert not doubted.total()
        else:
            error = self.last["error"]
            assert error["code"] == ("outcome_unknown" if doubted.total() else "approval_denied")
            assert len(error["details"].get("sent", ())) == (known + doubted).total()
        return "ok" if self.last["ok"] else self.last["error"]["code"]


def write_of(step):
    if step["tool"]:
        return "tool", step["arguments"][0]["value"]
    return "request", json.loads(step["outgoing"]["body"])["text"]


class World:
    def __init__(self, start_server, folder, api):
        self.api, self.outbox, self.chosen = api, folder / "outbox", folder / "stalls.json"
        self.log = self.chosen.with_suffix(".log")
        self.chosen.write_text("{}")
        self.log.touch()
        env = os.environ | {"STALL_AT": str(self.chosen)}
        self.server = start_server(program=PROGRAM, env=env, policy={"pool": {"cells": CELLS}})
        self.admin = self.server.user("admin")
        self.admin.add(sender(self.outbox), mode="write", fluid_params=["to"])

    def kill_at(self, jobs):
        """`jobs` maps the number of a point to the job that stalls there."""

        def go(job):
            with suppress(httpx.TransportError):
                job.go(lies_in={1})

        self.chosen.write_text(json.dumps({job.name: point for point, job in jobs.items()}))
        before = self.log.read_text().count("stalled")
        with ThreadPoolExecutor(len(jobs)) as pool:
            going = [pool.submit(go, job) for job in jobs.values()]
            try:
                eventually(lambda: self.log.read_text().count("stalled") == before + len(jobs), 100)
            finally:
                self.server.kill()
            for each in going:
                each.result()
        self.server.start()


@pytest.mark.parametrize("seed", [int(os.environ.get("TOOLCELL_TEST_SEED", 1))])
def test_no_write_is_unapproved_or_repeated_wherever_the_service_dies(start_server, tmp_path, seed):
    with MockApi() as api:
        world = World(start_server, tmp_path, api)
        whole = Job(world, "whole", seed)
        whole.go(lies_in={1})
        assert whole.check_what_was_told() == "ok" and whole.passes == 3
        points = len(world.log.read_text().splitlines())
        assert 15 < points < CELLS

        jobs = [Job(world, f"job{point}", seed) for point in range(points)]
        world.kill_at(dict(enumerate(jobs)))
        for point, job in enumerate(jobs):
            job.random.seed(f"{seed} {point}")
            job.go(lies_in={job.passes + job.random.randrange(3)}, denies=True)
        endings = Counter(job.check_what_was_told() for job in jobs)
        assert endings["ok"] and endings["outcome_unknown"], endings
        assert ok(world.admin.post("/admin/audit/verify", json={}))["problems"] == []
