"""The one benchmark helper that reaches into the service keeps up with it."""

from pathlib import Path
from runpy import run_path


def test_a_large_install_can_be_filled(tmp_path):
    fill = run_path(str(Path(__file__).parents[2] / "benchmarks/large_install.py"))["fill"]
    assert len(set(fill(tmp_path, tools=3, calls=20).tools)) == 3
