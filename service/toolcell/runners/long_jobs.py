"""A running job is never interrupted, so those that may take very long get only half of a pool."""

from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Final

from toolcell import admission, policy
from toolcell.runners.fair_queue import FairQueue
from toolcell.runners.job import Job, Outcome, Runner
from toolcell.runners.sizing import size_of

LONG_MS: Final = 300_000  # a job with a higher time limit is a long one


class LongJobs:
    """A runner, behind one more fair queue for its long jobs. `places` is its pool's limit."""

    def __init__(
        self, runner: Runner, places: int, settings: policy.PoolSection, large: FairQueue
    ) -> None:
        self.traits = runner.traits
        self._runner = runner
        self._queue = FairQueue(max(size_of(places, settings).places // 2, 1), settings)
        self._large = large

    def run(self, job: Job) -> Awaitable[Outcome]:
        return self._runner.run(job) if job.timeout_ms <= LONG_MS else self._run_long(job)

    async def _run_long(self, job: Job) -> Outcome:
        async with AsyncExitStack() as stack:
            if not job.loans:
                for queue in (self._large, self._queue) if admission.overdraws() else [self._queue]:
                    await queue.take(job.caller)
                    stack.callback(queue.give_back, job.caller)
            # Only its parent's: the pool bounds the depth, and two chains could wait on each other.
            elif await self._queue.take_or_borrow(job.caller, job.loans[-1:]):
                stack.callback(self._queue.repay, job.caller, job.loans[-1:])
            else:
                stack.callback(self._queue.give_back, job.caller)
            return await self._runner.run(job)

    async def close(self) -> None:
        await self._runner.close()


def limit_long_jobs(
    jail: Runner, trusted: Runner, settings: policy.PoolSection
) -> dict[str, Runner]:
    large = FairQueue(1, settings)  # so that long jobs never hold both of memory's overdrafts
    return {
        "jail": LongJobs(jail, settings.cells, settings, large),
        "trusted": LongJobs(trusted, settings.workers, settings, large),
    }
