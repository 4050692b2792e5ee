"""A million rows from one tool to the next, against the same Arrow file within one process."""

import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import pandas as pd

from calls import seconds_of, service
from support.server import ok

LOAD = """
import numpy as np
import pandas as pd

def load(rows: int) -> pd.DataFrame:
    n = np.arange(rows)
    return pd.DataFrame({
        "order": n,
        "region": pd.Categorical.from_codes(n % 3, ["north", "south", "east"]),
        "customer": pd.Series(["Ada", "Grace", "Edsger"]).take(n % 3).array,
        "sold_at": pd.date_range("2024", periods=rows, freq="s", tz="Europe/Oslo"),
        "units": pd.arrays.IntegerArray(n % 9, n % 4 == 1),
        "price": n / 7,
    })
"""
TOTAL = "import pandas as pd\ndef total(table: pd.DataFrame) -> int:\n    return table.units.sum()"
# The same rows, but as a list they get no typed copy.
AS_ROWS = LOAD.replace("def load", "def frame") + (
    "from toolcell_jail.guest.results.encoding import plain_form\n"
    "def as_rows(rows: int) -> list[dict]:\n    return plain_form(frame(rows))"
)
ROWS = 1_000_000


def median_ms(work: Callable[[], object], times: int) -> float:
    work()
    return statistics.median(seconds_of(work) for _ in range(times)) * 1000


def main() -> None:
    scope: dict[str, Any] = {}
    exec(LOAD, scope)
    expected = scope["load"](ROWS).units.sum()

    def in_one_process() -> None:
        with tempfile.NamedTemporaryFile() as file:
            scope["load"](ROWS).to_feather(file.name, compression="uncompressed")
            assert pd.read_feather(file.name).units.sum() == expected

    with service() as server:
        agent = server.user("agent")
        for source in (LOAD, TOTAL, AS_ROWS):
            agent.add(source)

        def by_refs() -> None:
            value_id = ok(agent.call("load", {"rows": ROWS}))["provenance"]["value_id"]
            assert ok(agent.call("total", refs={"table": value_id}))["result"] == expected

        def in_a_run() -> None:
            code = f"import pandas\ntools.total(tools.load({ROWS}))"
            assert ok(agent.run(code))["result"] == expected

        base = median_ms(in_one_process, 5)
        print(f"{'written and read in one process':36} {base:8.1f} ms")
        for name, work in {"by `refs`": by_refs, "by inner calls": in_a_run}.items():
            took = median_ms(work, 5)
            print(f"{name:36} {took:8.1f} ms {took / base:6.1f}x", flush=True)
        plain = median_ms(lambda: ok(agent.call("as_rows", {"rows": 10})), 50)
        took = median_ms(lambda: ok(agent.call("load", {"rows": 10})), 50)
        print(f"{'10 rows, against their JSON alone':36} {took:8.1f} ms {took / plain:6.1f}x")


if __name__ == "__main__":
    main()
