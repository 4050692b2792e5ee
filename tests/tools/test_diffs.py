"""A diff is right whatever it is given, and ends."""

import random
from types import SimpleNamespace

import pytest

from toolcell.tools.contract import Contract
from toolcell.tools.diffs import unified_diff, version_diff
from toolcell.tools.version import Build


def patched(old, diff):
    lines, result, at = old.splitlines(), [], 0
    for line in diff.splitlines()[2:]:
        if line.startswith("@@"):
            start, count = map(int, line.split()[1][1:].split(","))
            start -= count > 0
            result, at = result + lines[at:start], start
            continue
        if line[0] != "+":
            assert lines[at] == line[1:]
            at += 1
        if line[0] != "-":
            result.append(line[1:])
    return result + lines[at:]


# The last size is one that difflib by itself chokes on.
@pytest.mark.parametrize(("size", "kinds"), [(1, 3), (12, 3), (300, 50), (150_000, 120)])
def test_a_diff_turns_the_old_text_into_the_new(size, kinds):
    dice = random.Random(size)
    old, new = ("".join(f"{dice.randrange(kinds)}\n" for _ in range(size)) for _ in range(2))
    for before, after in ((old, new), ("", new), (old, "")):
        assert patched(before, unified_diff({"a": before}, {"a": after})) == after.splitlines()


def test_a_small_change_to_a_long_file_stays_small():
    old = "".join(f"def step_{n}():\n    pass\n\n" for n in range(10_000))
    diff = unified_diff({"a": old, "same": "x"}, {"a": old.replace("_77(", "_x("), "same": "x"})
    assert [line for line in diff.splitlines() if line[0] in "+-"] == [
        *("--- a/a", "+++ b/a", "-def step_77():", "+def step_x():")
    ]


def test_a_change_of_pins_alone_is_in_the_diff():
    def pinned(pin):
        file = SimpleNamespace(path="a.py", size=1, digest="sha256:0")
        contract, build = Contract("", {}, {}, 1000), Build("a", requirements=(pin,))
        return SimpleNamespace(
            files=[file], contract=contract, build=build, runner="jail", labels=()
        )

    diff = version_diff(pinned("lxml==5.0"), pinned("lxml==6.0"), lambda _: {"a.py": "1"})
    assert '-    "lxml==5.0"\n+    "lxml==6.0"\n' in diff and "a.py" not in diff
