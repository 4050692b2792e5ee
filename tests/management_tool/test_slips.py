"""A slip whose meaning is plain costs a model no turn. Any other gets advice that it can take."""

import pytest

from support.server import manage, ok, refused


@pytest.mark.parametrize(
    "fields",
    [
        {"timeout_ms": 0},
        {"timeout_ms": "5000"},
        {"refs": "null"},
        {"refs": []},
        {"refs": {"frame": None}},
        {"name": "", "dry_run": False},
    ],
)
def test_blanks_and_json_in_strings_are_taken(agent, fields):
    assert ok(manage(agent, action="run", code="6 * 7", **fields))["result"] == 42


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"action": "run", "code": "1", "dry_run": True}, "run takes no 'dry_run'"),
        ({"action": "run", "code": "1", "timeout_ms": "soon"}, "must be a JSON integer"),
        ({"action": "resume", "id": "apr_1", "call_id": "call_1"}, "takes one `id`"),
        ({"action": "resume", "approval_id": "apr_1", "call_id": "call_1"}, "takes one `id`"),
    ],
)
def test_nothing_else_is_guessed(agent, fields, cause):
    assert cause in refused(manage(agent, **fields), "invalid_request")["message"]


def test_a_value_s_id_as_an_argument_is_explained(agent):
    agent.add("def total(numbers: list[int]) -> int:\n    return sum(numbers)")
    value_id = ok(agent.run("[1, 2]"))["provenance"]["value_id"]
    direct = agent.post("/dispatch", json={"name": "total", "arguments": {"numbers": value_id}})
    assert "action call" in refused(direct, "invalid_input")["message"]
    inner = refused(agent.run(f"tools.total({value_id!r})"), "execution_failed")
    assert "the run's `refs`" in inner["message"]


def test_a_submit_shows_what_code_will_get_from_the_tool(agent):
    source = "from decimal import Decimal\ndef price() -> Decimal:\n    return Decimal('9.50')"
    reply = ok(manage(agent, action="submit", name="price", source=source))
    assert reply["signature"] == "price() -> str[decimal]"
