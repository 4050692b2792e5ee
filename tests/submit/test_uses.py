"""A tool's `uses`: inferred from its source or stated, and part of what an admin reviews."""

import pytest

from support.scripts import ADD, catching, script
from support.server import ok, refused
from toolcell.submit.uses import named_tools


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("tools.add(1); map(tools.sub, []); await tools.mul.aio()", {"add", "sub", "mul"}),
        ("import os, tools as t\nt.add(1)", {"add"}),
        ("from tools import ToolError, add as plus, sub", {"add", "sub"}),
        ("from tools import (\n    add,  # sub,\n    mul,\n)\nx, div = 1, 2", {"add", "mul"}),
        ("print(f'{tools.add(1)}')", {"add"}),
        (
            "'''See tools.add.'''  # tools.sub\nself.tools.mul; itertools.chain; tools.ToolError",
            set(),
        ),
    ],
)
def test_the_names_that_a_source_shows(source, names):
    assert named_tools([source]) == names


def test_a_stated_list_is_the_limit_and_shows_in_the_diff(agent, admin):
    agent.add(ADD)
    first = ok(agent.submit(catching("tools.add(1)"), uses=[]))
    assert "leaves out add" in first["warnings"][-1]
    assert ok(agent.call("outer"))["result"] == "forbidden"
    second = agent.add(catching("tools.add(1)"), uses=["add"])
    assert second["digest"] != first["tool"]["digest"]
    assert ok(agent.call("outer"))["result"] == 1
    assert '+  \\"uses\\": [' in admin.get(f"/admin/versions/{second['id']}/diff").text


def test_helpers_count_and_a_call_at_import_time_is_explained(agent):
    helper = {"path": "_sums.py", "content": "from tools import add"}
    source = "import _sums\ndef outer():\n    return _sums.add(1, 2)"
    agent.add(ADD)
    assert agent.add(source, files=[helper])["uses"] == ["add"]
    assert ok(agent.call("outer"))["result"] == 3
    error = refused(agent.submit(script("pass") + "tools.add(1)"), "definition_load_error")
    assert "inside the function" in error["message"]
