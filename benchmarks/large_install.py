"""Fill a data folder with many tools and calls. Run: python benchmarks/large_install.py DIR

The tools are real and can be called. The calls never ran: they are written straight into the
record, spread over the last day, in a chain that verifies.
"""

import asyncio
import math
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
from sqlalchemy import insert

from toolcell import jsontext
from toolcell.audit.writer import COLUMNS, Entry, link, payload_digest
from toolcell.caller import DEFAULT_WORKSPACE, RIGHTS, Caller
from toolcell.policy import make_policy
from toolcell.provenance.graph import value_of
from toolcell.service import Service, Settings, open_service
from toolcell.store import tables
from toolcell.store.ids import first_id_at, new_id, now_ms
from toolcell.submit.draft import Draft, PackageOptions
from toolcell.submit.draft_files import draft_files
from toolcell.submit.register import register
from toolcell.submit.request import Submission
from toolcell.tools.version import Version

AGENT = Caller(DEFAULT_WORKSPACE, "agent", "agent:builder", RIGHTS["agent"])
VERBS = ("parse", "clean", "score", "route", "merge", "summarize", "classify", "extract")
NOUNS = ("ticket", "invoice", "address", "order", "review", "contract", "report")
SOURCE = "def tidy(text: str) -> str:\n    return text.strip()\n"
DAY_MS = 86_400_000


@dataclass(frozen=True)
class Filled:
    tools: list[str]  # each takes `text`, and belongs to the agent named `builder`
    busiest_version: str
    hub_value: str  # one call in 200 drew on it


def fill(
    data_dir: Path, tools: int = 10_000, calls: int = 1_000_000, database_url: str | None = None
) -> Filled:
    async def run() -> Filled:
        policy = make_policy(quotas={"tools": tools})
        settings = Settings(data_dir, policy, database_url=database_url)
        async with open_service(settings) as service:
            submission = Submission(name="tidy", source=SOURCE)
            draft = await service.submitter.prepare(AGENT, submission, PackageOptions("tidy"))
            versions = _add_tools(service, draft, tools)
            hub = _add_calls(service, versions, calls)
            service.call_stats.catch_up()
            return Filled([each.name for each in versions], versions[0].id, hub)

    return asyncio.run(run())


def _add_tools(service: Service, compiled: Draft, count: int) -> list[Version]:
    """One compile serves them all, since they differ only in name, description and a comment."""

    def variant(number: int) -> Draft:
        verb, noun = VERBS[number % len(VERBS)], NOUNS[number % len(NOUNS)]
        name, description = f"{verb}_{noun}_{number}", f"{verb.title()} the text of one {noun}."
        submission = Submission(name="tidy", source=f"# {name}\n{SOURCE}")
        draft = Draft(AGENT, submission, PackageOptions(name))
        draft.files = draft_files(submission, service.policy.limits)
        draft.authored_by, draft.build = compiled.authored_by, compiled.build
        draft.contract = msgspec.structs.replace(compiled.contract, description=description)
        return draft

    with service.record.transaction() as transaction:
        return [register(transaction, AGENT, variant(number))[0] for number in range(count)]


def _add_calls(service: Service, versions: list[Version], count: int) -> str:
    chain, position, last_hash, hub = new_id("chain"), 0, "", ""
    calls = _calls(versions, count)
    while batch := list(islice(calls, 10_000)):
        rows, edges = [], []
        for at, entry in batch:
            position += 1
            hub = hub or value_of(entry.id)
            if position % 200 == 0:
                entry.detail["parents"] = [hub]
                edges.append({"child": entry.id, "parent": hub})
            payload = (entry.report, entry.arguments, entry.result)
            facts = (
                *(at, entry.kind, entry.workspace, entry.actor, entry.tool, entry.version_id),
                *(entry.outcome, entry.duration_us, entry.labels),
                *(jsontext.dumps(entry.detail).decode(), payload_digest(*payload)),
            )
            last_hash = link(last_hash, entry.id, chain, position, facts)
            row = (entry.id, chain, position, last_hash, *facts, *payload)
            rows.append(dict(zip(COLUMNS, row, strict=True)))
        with service.database.write() as connection:
            connection.execute(insert(tables.entries), rows)
            if edges:
                connection.execute(insert(tables.edges), edges)
    return hub


def _calls(versions: list[Version], count: int) -> Iterator[tuple[int, Entry]]:
    """A few tools get most of the calls, the day has a rush, and about 2% fail."""
    dice, start = random.Random(1), now_ms() - DAY_MS
    for number in range(count):
        share = number / count
        at = start + int(DAY_MS * (share + 0.09 * math.sin(2 * math.pi * share)))
        version = versions[int(len(versions) * dice.random() ** 5)]
        entry = Entry(
            "call",
            AGENT.workspace,
            f"agent:worker-{number % 7}",
            tool=version.name,
            version_id=version.id,
            id=f"{first_id_at('call', at)}{dice.getrandbits(80):020x}",
            duration_us=int(dice.lognormvariate(8.2, 0.6)),
            labels="fluid,unreviewed_code",
            arguments=b'{"text":" Order %d has not arrived. "}' % number,
        )
        luck = dice.random() if number else 1
        if luck < 0.0005:
            entry.outcome = "jail_violation"
            entry.detail["violation"] = {"kind": "egress", "target": "example.invalid"}
        elif luck < 0.02:
            entry.outcome = "execution_failed" if luck < 0.015 else "invalid_input"
        else:
            entry.result = b'"Order %d has not arrived."' % number
        yield at, entry


if __name__ == "__main__":
    print(f"Filled. A value that reached many calls: {fill(Path(sys.argv[1])).hub_value}")
