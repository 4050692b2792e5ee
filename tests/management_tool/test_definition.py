import re
from pathlib import Path

import pytest

from support.server import ok
from toolcell import jsontext
from toolcell.management_tool.actions import ACTIONS

BYTES_IN_0_1_0 = {"neutral": 2714, "openai": 3431, "anthropic": 2566, "gemini": 2601}


@pytest.mark.parametrize("provider", BYTES_IN_0_1_0)
def test_the_definition_costs_no_more_context_than_it_did(agent, provider):
    (tool,) = ok(agent.get("/definitions", params={"format": provider}))["tools"]
    assert len(jsontext.dumps(tool)) <= BYTES_IN_0_1_0[provider]


def test_the_manual_has_the_fields_of_each_action():
    page = (Path(__file__).parents[2] / "docs" / "mcp.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", page, re.M)
    documented = {action: set(re.findall(r"`(\w+)`", fields)) for action, fields in rows}
    assert documented == {action: set(model.listed_fields()) for action, model in ACTIONS.items()}
