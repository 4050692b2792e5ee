"""Make many mixed calls, check every answer, and fail if the service has grown. Run: make soak

Each row is taken with the callers paused, over the service and every process beneath it.
"""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from support.load import POLICY, Load
from support.processes import Process
from support.server import Server

ROWS = 20
# How much the last quarter's median may exceed the second's. The first fills caches and pools,
# and a pool holds a few members more or fewer from one moment to the next.
ALLOWED_GROWTH = {
    "service MB": 1.1,
    "service descriptors": 1.3,
    "service threads": 1.5,
    "processes": 1.3,
    "MB a process": 1.15,
    "descriptors a process": 1.15,
}
# Snapshots are a cache that fills slowly, so they are held to its size and not to their growth.
HELD, MOST_HELD = "held in one cell", 60  # 48 snapshots, 8 waiting copies, and a few on their way


def measure(service: Process) -> dict[str, float]:
    everyone = service.descendants()
    beneath = [each for each in everyone if not each.is_held]
    others = [each for each in beneath if each.is_running]
    held = [sum(each.is_held for each in child.descendants()) for child in service.children()]
    return {
        "service MB": service.status("RssAnon") / 1024,
        "service descriptors": service.descriptors(),
        "service threads": service.status("Threads"),
        "processes": len(beneath),
        "MB a process": statistics.mean(each.status("RssAnon") for each in others) / 1024,
        # With the held ones, for each of which its warden has a few.
        "descriptors a process": statistics.mean(each.descriptors() for each in everyone),
        HELD: max(held),
    }


def soak(load: Load, calls: int) -> list[dict[str, float]]:
    rows = []
    print(f"{'calls':>8}", *ALLOWED_GROWTH, HELD, sep="  ")
    for number in range(1, ROWS + 1):
        with load:
            load.wait_for(calls * number // ROWS - len(load.acknowledged), seconds=3600)
        rows.append(row := measure(Process.of(load.server.process.pid)))
        figures = (f"{row[name]:{len(name)}.1f}" for name in row)
        print(f"{len(load.acknowledged):8}", *figures, sep="  ", flush=True)
    print("Outcomes:", dict(Counter(load.acknowledged.values()).most_common()))
    print("Steps:", dict(load.completed.most_common()))
    print(load.summary(), flush=True)
    assert load.rewinds > load.completed["hot"] / 2, "most calls of the hot tool were not rewound"
    load.check_nothing_is_lost_or_repeated()
    load.verify_record()
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory(prefix="toolcell-soak-") as folder:
        server = Server(Path(folder, "data"), policy=POLICY)
        try:
            with closing(Load(server, Path(folder))) as load:
                rows = soak(load, calls)
        finally:
            server.stop()
        with server.log.open() as log:
            complaints = [line for line in log if line.startswith("{") and '"info"' not in line]
    print(f"Warnings and errors in the log: {len(complaints)}", *complaints[:10], sep="\n")
    quarter, grew = ROWS // 4, False
    for name, allowed in ALLOWED_GROWTH.items():
        early = statistics.median(row[name] for row in rows[quarter : 2 * quarter])
        late = statistics.median(row[name] for row in rows[-quarter:])
        grew |= late > early * allowed
        print(f"{name}: {early:.1f} -> {late:.1f}", "GREW" if late > early * allowed else "flat")
    held = max(row[HELD] for row in rows)
    print(f"{HELD}: at most {held}", "TOO MANY" if held > MOST_HELD else "within the limit")
    return int(grew or held > MOST_HELD or bool(complaints))


if __name__ == "__main__":
    sys.exit(main())
