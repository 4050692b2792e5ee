"""The pool's bounds and fairness, with members that are only counted."""

import asyncio
import random
from unittest import mock

import pytest

from toolcell.errors import ToolcellError
from toolcell.policy import MB, make_policy
from toolcell.runners import fair_queue
from toolcell.runners.fair_queue import FairQueue, Loan
from toolcell.runners.pool import Pool
from toolcell.runners.sizing import CORES
from toolcell.runners.usage import Kin, Usage


class Member:
    def __init__(self, kind):
        self.kind, self.reusable = kind, True
        self.used, self.slowed, self.stopped_by = Usage(), False, None

    def usage(self):
        return self.used

    def slow_down(self):
        self.slowed = True

    def stop(self, error):
        self.stopped_by = error

    async def close(self):
        self.reusable = False


def make_pool(limit, **settings):
    async def start(kind):
        return Member(kind)

    return Pool(start, limit, make_policy(pool=settings).pool)


async def waiting(pool, *callers):
    tasks = [asyncio.create_task(pool.acquire("k", caller)) for caller in callers]
    await asyncio.sleep(0.01)
    for _ in range(20):  # a stall may have used that time up in one turn of the loop
        await asyncio.sleep(0)
    return tasks


def in_a_loop(test):
    return lambda: asyncio.run(test())


@in_a_loop
async def test_a_full_pool_evicts_an_idle_member_of_another_kind():
    pool = make_pool(1)
    pool.release(first := await pool.acquire("a", ""))
    assert await pool.acquire("a", "") is first
    pool.release(first)
    assert (await pool.acquire("b", "")).kind == "b"
    await asyncio.sleep(0)
    assert (first.reusable, pool.stats()) == (False, (1, 1, 0))


@in_a_loop
async def test_a_job_takes_a_freed_member_rather_than_wait_for_a_new_one():
    delays = iter([0, 60])

    async def start(kind):
        await asyncio.sleep(next(delays))
        return Member(kind)

    pool = Pool(start, 4, make_policy().pool)
    first, second = await waiting(pool, *"ab")
    pool.release(first.result())
    assert await asyncio.wait_for(second, 5) is first.result()
    await pool.close()


@in_a_loop
async def test_each_waiter_hears_of_a_failed_start():
    async def start(kind):
        raise ToolcellError("jail_unavailable", "no")

    pool = Pool(start, 2, make_policy().pool)
    errors = await asyncio.gather(*await waiting(pool, *"aaab"), return_exceptions=True)
    assert ([e.code for e in errors], pool.stats()) == (["jail_unavailable"] * 4, (0, 0, 0))


@in_a_loop
async def test_a_crowd_of_kinds_and_cancellations_stays_within_the_limit():
    chance, members = random.Random(1), []

    async def start(kind):
        await asyncio.sleep(chance.random() / 200)
        members.append(Member(kind))
        assert sum(member.reusable for member in members) <= 4
        return members[-1]

    async def job(kind):
        member = await pool.acquire(kind, chance.choice("abc"))
        try:
            assert (member.kind, member.reusable) == (kind, True)
            await asyncio.sleep(chance.random() / 500)
            member.reusable = chance.random() < 0.9
        finally:
            pool.release(member)

    pool = Pool(start, 4, make_policy().pool)
    jobs = [asyncio.create_task(job(chance.choice("xyz"))) for _ in range(250)]
    for victim in chance.sample(jobs, 80):
        await asyncio.sleep(0.001)
        victim.cancel()
    assert not (await asyncio.wait(jobs, timeout=60))[1]
    assert [job.exception() for job in jobs if not job.cancelled() and job.exception()] == []
    assert pool.stats()[1:] == (0, 0)
    await pool.close()
    assert not any(member.reusable for member in members)


@in_a_loop
async def test_an_idle_pool_shrinks_to_nothing():
    pool = make_pool(2, idle_seconds=1)
    pool.release(member := await pool.acquire("k", ""))
    await asyncio.sleep(1.2)
    assert (member.reusable, pool.stats()) == (False, (0, 0, 0))


@in_a_loop
async def test_one_caller_cannot_hold_every_place():
    pool = make_pool(4)
    *greedy, other = await waiting(pool, *"aaaaab")
    await asyncio.wait_for(other, 5)
    assert [task.done() for task in greedy] == [True] * 3 + [False] * 2


@in_a_loop
async def test_busy_callers_leave_room_for_a_newcomer_and_for_another_workspace():
    queue = FairQueue(8, make_policy().pool)
    callers = [*["acme/a", "acme/b"] * 6, "acme/c", "acme/d", "globex/a"]
    tasks = [asyncio.create_task(queue.take(caller)) for caller in callers]
    await asyncio.sleep(0)
    assert [task.done() for task in tasks] == [True] * 6 + [False] * 6 + [True, False, True]


@in_a_loop
async def test_a_free_place_goes_to_the_workspace_that_holds_the_fewest():
    pool = make_pool(3)
    *running, same, other = await waiting(pool, "x/a", "x/b", "x/c", "x/d", "y/a")
    pool.release(running[0].result())
    await asyncio.sleep(0.01)
    assert (same.done(), other.done()) == (False, True)


@in_a_loop
async def test_a_free_place_goes_to_whoever_holds_the_fewest():
    pool = make_pool(2)
    first, _, third, other = await waiting(pool, *"aaab")
    pool.release(first.result())
    await asyncio.sleep(0.01)
    assert (third.done(), other.done()) == (False, True)


@in_a_loop
async def test_a_full_queue_turns_away_the_caller_who_fills_it():
    pool = make_pool(1, queue=2)
    _, kept, bumped, refused, other = await waiting(pool, *"aaaab")
    assert [task.exception().code for task in (bumped, refused)] == ["overloaded"] * 2
    assert (kept.done(), other.done()) == (False, False)


@in_a_loop
async def test_waiting_too_long_is_overloaded():
    pool = make_pool(1, queue_seconds=1)
    await pool.acquire("k", "")
    with pytest.raises(ToolcellError, match="Too many calls"):
        await pool.acquire("k", "")


@in_a_loop
async def test_a_cancelled_waiter_gives_up_its_place():
    pool = make_pool(1)
    holder, granted_then_cancelled, cancelled, last = await waiting(pool, *"aaaa")
    cancelled.cancel()
    pool.release(holder.result())
    granted_then_cancelled.cancel()
    await asyncio.wait_for(last, 5)
    assert pool.stats() == (1, 1, 0)


@in_a_loop
async def test_nested_jobs_get_on_in_a_full_pool_and_leave_room_for_others():
    pool, loans = make_pool(8), [(Loan(),) for _ in range(6)]
    parents = [await pool.acquire("k", "w/greedy") for _ in loans]
    children = [asyncio.create_task(pool.acquire("k", "w/greedy", each)) for each in loans * 2]
    first, later = children[:6], children[6:]
    await asyncio.wait_for(asyncio.gather(*first), 10)
    others = [await asyncio.wait_for(pool.acquire("k", name), 10) for name in ("w/a", "x/b")]
    assert not any(each.done() for each in later) and pool.stats() == (14, 8, 0)

    for each in first:
        pool.release(each.result())
    for member in (*await asyncio.wait_for(asyncio.gather(*later), 10), *others, *parents):
        pool.release(member)
    assert pool.stats().busy == 0


@in_a_loop
async def test_nesting_gives_a_caller_two_members_for_each_place_and_one_deep_chain():
    pool, held = make_pool(8), []

    async def nest(loans):
        held.append(member := await pool.acquire("k", "w/greedy", loans))
        sizes.append(len(held))
        await asyncio.sleep(0.002)
        if len(loans) < 4:
            own = (*loans, Loan())
            await asyncio.gather(nest(own), nest(own))
        held.remove(member)
        pool.release(member)

    sizes = []
    await asyncio.wait_for(asyncio.gather(*(nest(()) for _ in range(6))), 30)
    assert len(sizes) == 6 * 31 and max(sizes) <= 2 * 6 + 3
    assert pool.stats().busy == 0


@in_a_loop
async def test_a_job_prefers_the_member_that_last_ran_its_program_for_its_caller():
    pool = make_pool(8)
    jobs = [("w/a", "one"), ("w/b", "one"), ("w/a", "two"), ("x/a", "one")]
    members = [await pool.acquire("k", caller, program=program) for caller, program in jobs]
    for member in members:
        pool.release(member)

    async def taken_by(caller, program):
        pool.release(member := await pool.acquire("k", caller, program=program))
        return members.index(member)

    assert [await taken_by(*job) for job in jobs] == [0, 1, 2, 3]
    assert await taken_by("w/c", "one") == 1  # the latest of its workspace to run that program
    assert await taken_by("w/c", "two") == 2
    assert await taken_by("w/c", "new") == 2  # the most recently used


async def settled(tasks):
    await asyncio.sleep(0.12)  # the pool's patience, and a few looks at its jobs
    return [task.result() for task in tasks if task.done()]


@in_a_loop
async def test_only_jobs_that_sleep_make_room_for_more():
    pool, share = make_pool(0, memory_mb=1 << 16), 3 * CORES
    tasks = await waiting(pool, *["w/a"] * (2 * share + 1))
    first = await settled(tasks)
    assert len(first) == share
    for member in first:
        member.used = Usage(asleep=True)
    both = await settled(tasks)
    assert len(both) == 2 * share

    for member in first:
        member.used = Usage()
    assert len(await settled(await waiting(pool, "w/b", "x/a"))) == 2  # others still get theirs
    assert [member.slowed for member in both] == [False] * 4 * CORES + [True] * 2 * CORES
    await pool.close()


@mock.patch.object(fair_queue, "_STUCK_SECONDS", 600)
@in_a_loop
async def test_a_job_that_waits_for_an_inner_call_sleeps_only_if_that_does():
    cells, workers = (make_pool(0, memory_mb=1 << 16) for _ in range(2))
    loans = [Loan() for _ in range(3 * CORES)]
    for loan in loans:
        (await cells.acquire("k", "w/a", kin=Kin(loan))).used = Usage(asleep=True)
        loan.count_open(1)
    inner = await workers.acquire("k", "w/a", kin=Kin(lender=loans[0]))
    tasks = await waiting(cells, "w/a", "w/a")
    assert await settled(tasks) == []
    inner.used = Usage(asleep=True)
    await asyncio.wait_for(tasks[0], 30)
    assert not tasks[1].done()
    with mock.patch.object(fair_queue, "_STUCK_SECONDS", 0):  # such a call holds up no cell
        await asyncio.wait_for(tasks[1], 30)
    await asyncio.gather(cells.close(), workers.close())


@in_a_loop
async def test_past_the_pool_s_memory_the_greediest_caller_s_largest_job_is_stopped():
    pool = make_pool(8, memory_mb=1000)
    members = await settled(await waiting(pool, "w/honest", *["w/greedy"] * 3))
    for member, megabytes in zip(members, (400, 200, 300, 200), strict=True):
        member.used = Usage(megabytes * MB)
    await settled([])
    assert [bool(member.stopped_by) for member in members] == [False, False, True, False]
    assert members[2].stopped_by.details == {"limit": "pool.memory_mb"}

    more = await waiting(pool, "w/greedy", "w/new")  # it is still short of memory
    assert await settled(more) == [more[1].result()]
    pool.release(members[0])
    assert len(await settled(more)) == 2
    await pool.close()


@in_a_loop
async def test_idle_members_make_room_for_a_job_that_needs_their_memory():
    pool = make_pool(8, memory_mb=300)
    busy, *idle = await settled(await waiting(pool, *["w/a"] * 5))
    for member in idle:
        pool.release(member)
    busy.used = Usage(200 * MB)
    await settled([])
    assert [member.reusable for member in idle] == [False, False, True, True]
    await pool.close()
