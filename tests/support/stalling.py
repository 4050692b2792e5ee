"""`toolcell`, with calls that stall for good at a chosen point, so that a test can kill it there.

The file named by STALL_AT maps an idempotency key to the number of points that its calls may pass.
Each point that is reached is a line in the file beside it, whose suffix is `.log`.
"""

import asyncio
import json
import os
from pathlib import Path

from toolcell.calls.recording import Recorder
from toolcell.cli import main
from toolcell.gate.plan import Plan

CHOSEN = Path(os.environ["STALL_AT"])
LOG = CHOSEN.with_suffix(".log")


async def reach(plan, point):
    key = plan.action.keyed.key
    passed = LOG.read_text().count(f"{key} ")
    stalls = json.loads(CHOSEN.read_text()).get(key) == passed
    with LOG.open("a") as log:
        log.write(f"{key} {point}{' stalled' * stalls}\n")
    if stalls:
        await asyncio.Event().wait()


def watch(owner, name, plan_of=lambda plan, *_: plan):
    original = getattr(owner, name)

    async def watched(*arguments):
        if plan := plan_of(*arguments):
            await reach(plan, f"before-{name}")
        result = await original(*arguments)
        if plan:
            await reach(plan, f"after-{name}")
        return result

    setattr(owner, name, watched)


# Everything that a pass stores, it stores in one of these. A write leaves between the first two.
for method in ("judge", "note_answer", "ask"):
    watch(Plan, method)
watch(Recorder, "success", lambda _, call, result: not call.outer and call.effects.plan)
main()
