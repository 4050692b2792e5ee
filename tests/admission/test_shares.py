"""The rules of admission, with requests that are only counted."""

import asyncio
import threading
import time

import httpx
import pytest

from support.mock_api import MockApi
from toolcell import admission
from toolcell.admission import lanes, memory, metering
from toolcell.caller import operator
from toolcell.connections.transport import Transport
from toolcell.errors import ToolcellError
from toolcell.policy import MB, make_policy

A, B, C = (operator(workspace) for workspace in "abc")


def with_admission(test):
    return lambda: asyncio.run(
        test(admission.Admission(make_policy(pool={"queue_seconds": 1}).pool))
    )


async def is_done(task):
    await asyncio.sleep(0.01)
    return task.done()


@with_admission
async def test_a_caller_rests_after_heavy_work_only_beside_others(door):
    heavy = await door.admit(A)
    heavy.charge(5)
    assert heavy.lane.rest() == 0
    light = await door.admit(B)
    heavy.charge(5)
    light.charge(0.001)
    assert (heavy.lane.rest(), light.lane.rest()) == (pytest.approx(10, abs=2), 0)
    heavy.release()
    del heavy  # the debt is the caller's, and outlives its request
    with pytest.raises(ToolcellError, match="whole share"):
        await door.admit(A)
    await door.admit(B)


@with_admission
async def test_callers_who_take_turns_never_rest(door):
    for caller in (A, B) * 3:
        ticket = await door.admit(caller)
        ticket.charge(5)
        assert ticket.lane.rest() == 0
        ticket.release()


@with_admission
async def test_time_in_a_requests_tasks_and_threads_is_charged_to_it(door):
    def burn():
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            pass

    async def burn_here():
        burn()

    metering.install(asyncio.get_running_loop())
    lanes.current.set(ticket := await door.admit(A))
    charged = []
    ticket.charge = charged.append
    await asyncio.gather(burn_here(), asyncio.to_thread(burn), asyncio.sleep(0.1))
    await asyncio.sleep(0.01)
    assert sum(charged) == pytest.approx(0.1, abs=0.03)


@with_admission
async def test_tidying_up_keeps_a_requests_memory_but_competes_with_nobody(door):
    metering.install(asyncio.get_running_loop())
    lanes.current.set(asker := await door.admit(A))
    await admission.hold(10 * MB)
    admission.tidy_up((finish := threading.Event()).wait)
    try:
        asker.release()
        await door.admit(B)  # as an approver does, once the asker has its reply
        assert not door.has_others(asker.lane) and asker.lane.share.held >= 10 * MB
    finally:
        finish.set()
    await asker.tidying
    await asyncio.sleep(0)
    assert asker.lane.share.held == 0


@with_admission
async def test_open_requests_are_bounded_for_each_caller(door):
    first = await door.admit(A, lanes.OPEN_REQUESTS)
    with pytest.raises(ToolcellError, match="too many requests"):
        await door.admit(A)
    await door.admit(B)
    first.release()
    await door.admit(A)


@with_admission
async def test_unread_replies_hold_back_their_callers_next_request(door):
    (await door.admit(A)).lane.unread = lanes.UNREAD_BYTES + 1
    assert not await is_done(asyncio.create_task(door.admit(A)))
    assert await is_done(asyncio.create_task(door.admit(B)))


@with_admission
async def test_a_caller_has_its_share_and_one_overdraft_and_leaves_one_for_the_rest(door):
    within, over, third, small = [await door.admit(A) for _ in range(4)]
    assert within.take(memory.SHARE) and over.take(500 * MB) and over.take(100 * MB)
    assert (third.take(MB), small.take(1000)) == (False, True)
    other, last = await door.admit(B), await door.admit(C)
    assert (other.take(500 * MB), last.take(500 * MB), last.take(MB)) == (True, False, True)

    greedy, modest = (
        asyncio.create_task(each.wait_for_room(500 * MB, patient=True)) for each in (third, last)
    )
    assert not await is_done(greedy)
    over.release()
    assert (await is_done(greedy), await is_done(modest)) == (False, True)


@with_admission
async def test_room_that_comes_after_its_request_has_ended_is_given_back(door):
    over, late = await door.admit(A), await door.admit(A)
    assert over.take(500 * MB)
    waiting = asyncio.create_task(late.wait_for_room(500 * MB, patient=True))
    assert not await is_done(waiting)
    late.release()
    over.release()
    await waiting
    await asyncio.sleep(0)
    assert (await door.admit(A)).take(500 * MB)


@with_admission
async def test_the_collection_after_an_overdraft_is_charged_to_its_caller(door):
    over, charged = await door.admit(A), []
    over.lane.charge = lambda seconds, _: charged.append(seconds)
    assert over.take(500 * MB)
    over.release()
    await asyncio.sleep(0)
    assert sum(charged) > 0


@with_admission
async def test_a_connections_response_waits_for_its_callers_memory(door):
    within, over, reader = [await door.admit(A) for _ in range(3)]
    assert within.take(memory.SHARE) and over.take(500 * MB)
    lanes.current.set(reader)
    transport, options = Transport(make_policy().connections), {"has_secret": False}
    with MockApi() as api:
        api.routes["/v1"] = lambda seen: (200, {}, bytes(MB))
        sending = transport.send(
            "GET", httpx.URL(api.url), {}, b"", allow_private=True, repeatable=True, **options
        )
        reading = asyncio.create_task(sending)
        while not reading.done() and reader.users == 1:  # a waiter counts as a second user
            await asyncio.sleep(0.01)
        assert not reading.done()
        within.release()
        assert len((await reading).body) == MB
        await transport.close()
