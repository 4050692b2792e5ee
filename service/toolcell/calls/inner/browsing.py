"""What a run learns of the tools by `help`, by `dir`, or by a name that it has misspelt.

Agents wrote these names and descriptions, so each answer makes the run fluid.
"""

import asyncio
from difflib import get_close_matches
from functools import partial
from typing import Final

from toolcell.caller import Caller
from toolcell.calls.call import Call
from toolcell.provenance import labels
from toolcell.store.database import Database
from toolcell.tools.access import check_may_call
from toolcell.tools.listing import preferred
from toolcell.tools.version import Version

_MOST_NAMES: Final = 1000


async def help_on(version: Version, run: Call, caller: Caller) -> str:
    check_may_call(caller, version)
    run.labels = labels.join(run.labels, labels.FLUID, version.code_labels)
    signature = await asyncio.to_thread(version.signature_for, caller)
    return f"{signature}\n\n{version.contract.description}".strip()


async def names(database: Database, run: Call, caller: Caller) -> list[str]:
    run.labels = labels.join(run.labels, labels.FLUID)
    return list(await database.query(partial(preferred, caller=caller, limit=_MOST_NAMES)))


async def advice_on(name: str, known: list[str]) -> str:
    close = await asyncio.to_thread(get_close_matches, name[:100], known)
    advice = f"Did you mean {' or '.join(close)}?" if close else "`dir(tools)` lists them."
    return f"There is no such tool. {advice}"
