"""Tools that make and take DataFrames, for the tests of datasets."""

from support.server import ok

SALES = """
import decimal
import numpy as np
import pandas as pd

def make_sales(rows):
    n = np.arange(rows)
    return pd.DataFrame({
        "region": pd.Categorical.from_codes(n % 3, ["north", "south", "east"], ordered=True),
        "sold_at": pd.date_range("2024-03-30", periods=rows, freq="s", tz="Europe/Oslo"),
        "units": pd.arrays.IntegerArray(n + 2**60, n % 4 == 1),
        "price": np.array([decimal.Decimal("19.90"), decimal.Decimal("0.10")])[n % 2],
        "share": (n / 7).astype("float32"),
    }, index=pd.Index(n * 2, name="order"))
"""
LOAD = SALES + "def load(rows: int) -> pd.DataFrame:\n    return make_sales(rows)\n"
SAME = SALES + (
    "def same(table: pd.DataFrame) -> int:\n"
    "    pd.testing.assert_frame_equal(table, make_sales(len(table)), check_exact=True)\n"
    "    table.iloc[0, 4] = 1\n"
    "    return len(table)\n"
)
# 40 MB as JSON, by its one long name, and quick to make.
WIDE = """
import numpy as np
import pandas as pd

def wide(rows: int = 40_000) -> pd.DataFrame:
    return pd.DataFrame({"x" * 1000: np.arange(rows, dtype="int16")})
"""
COUNT = "import pandas as pd\ndef count(table: pd.DataFrame) -> int:\n    return len(table)\n"


def value(user, tool, arguments=None):
    return ok(user.call(tool, arguments))["provenance"]["value_id"]


def run(user, code, **fields):
    return ok(user.post("/run", json={"code": code, **fields}))
