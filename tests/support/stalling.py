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


def watch(owner, name, before, after):
    """Each condition takes the method's arguments, and gives the plan if that is a point."""
    original = getattr(owner, name)

    async def watched(*arguments):
        if plan := before(*arguments):
            await reach(plan, f"before-{name}")
        result = await original(*arguments)
        if plan := after(*arguments):
            await reach(plan, f"after-{name}")
        return result

    setattr(owner, name, watched)


def always(plan, *_):
    return plan


def at_first(plan, *_):
    return not (plan.sent_now or plan.new_steps) and plan


def if_claimed(plan, *_):
    return not plan.new_steps and plan


def if_outermost(_, call, result):
    return not call.outer and call.effects.plan


# A pass stores something as it opens, and in each of these. A write leaves between the first two.
# Between two points nothing else is stored or sent, so a kill there leaves what one of them does.
watch(Plan, "judge", at_first, if_claimed)
watch(Plan, "note_answer", always, always)
watch(Plan, "ask", lambda *_: None, always)
watch(Recorder, "success", lambda *_: None, if_outermost)
main()
