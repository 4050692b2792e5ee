"""One timer serves job after job, and ends only the job whose own time is up."""

import asyncio

import pytest

from toolcell.runners.time_limit import TimeLimit


def test_each_block_has_its_own_deadline():
    async def check():
        limit = TimeLimit()
        with limit.after(0.01):
            pass
        with limit.after(60):
            await asyncio.sleep(0.03)  # past the first one's
        with pytest.raises(TimeoutError), limit.after(0.01):
            await asyncio.sleep(60)
        with limit.after(0.01):
            limit.lift()
            await asyncio.sleep(0.03)
        with limit.after(0.01):
            pass
        with pytest.raises(TimeoutError), limit.after(0.03):
            await asyncio.sleep(60)
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(check())


def test_a_cancellation_is_not_taken_for_a_timeout():
    async def check():
        with pytest.raises(asyncio.CancelledError), TimeLimit().after(60):
            asyncio.current_task().cancel()
            await asyncio.sleep(1)

    asyncio.run(check())
