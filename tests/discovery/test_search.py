"""Ranked search, and who is offered what."""

import pytest

from support.server import ok, refused


def tool(name, description="", parameters=""):
    return f"def {name}({parameters}) -> int:\n    {description!r}\n    return 1\n"


def found(user, query, **params):
    return [
        each["name"] for each in ok(user.get("/search", params={"q": query, **params}))["items"]
    ]


def listed(user):
    return [each["name"] for each in ok(user.get("/definitions"))["tools"][1:]]


def test_the_best_match_comes_first(agent):
    agent.add(tool("parse_invoice", "Read the totals from a PDF."))
    agent.add(tool("send_reminder", "Remind a customer of an unpaid invoice."))
    agent.add(tool("convert_currency", "Change an amount of money.", "exchange_rate: float"))
    agent.add(tool("cafe_menu", "Die Größe des Cafés."))
    agent.add(tool("invoice_parse_invoice", "Parse an invoice, then parse the next invoice."))
    assert found(agent, "invoices")[-1] == "send_reminder"
    assert found(agent, "parse_invoice", limit=1) == ["parse_invoice"]
    assert found(agent, "a tool for reminding the customers") == ["send_reminder"]
    assert found(agent, "exchange rates") == found(agent, "curr") == ["convert_currency"]
    assert found(agent, "größe") == ["cafe_menu"]
    assert found(agent, "weather") == []
    assert found(agent, "", limit=2) == ["cafe_menu", "convert_currency"]


@pytest.mark.parametrize("query", ['"one', "one AND (", "NEAR(one", "name:one*", "one\0", "^one ²"])
def test_a_query_is_only_words(agent, query):
    agent.add(tool("one"))
    assert found(agent, query) == ["one"]


def test_an_overlong_query_is_refused(agent):
    refused(agent.get("/search", params={"q": "x" * 1001}), "invalid_request")


def test_every_change_shows_in_the_very_next_search(agent):
    assert found(agent, "apples") == listed(agent) == []
    agent.add(tool("fruit", "Count apples."))
    assert found(agent, "apples") == listed(agent) == ["fruit"]
    agent.add(tool("fruit", "Count pears."))
    assert (found(agent, "apples"), found(agent, "pears")) == ([], ["fruit"])
    ok(agent.post("/tools/fruit/rollback", json={"version": 1}))
    assert (found(agent, "apples"), found(agent, "pears")) == (["fruit"], [])
    ok(agent.delete("/tools/fruit"))
    assert found(agent, "apples") == listed(agent) == []


def test_a_sessions_tools_and_a_workspaces_are_private(server, agent, host):
    agent.add(tool("shared", "Secret plans."))
    with host.session() as mine, host.session() as other:
        mine.add(tool("private", "Secret plans."))
        assert found(mine, "secret") == listed(mine) == ["private", "shared"]
        for outsider in (other, agent):
            assert found(outsider, "secret") == listed(outsider) == ["shared"]
    assert found(server.user("admin", workspace="elsewhere"), "secret") == []


def test_agents_are_offered_only_what_they_can_call(agent, human, admin):
    held = agent.add(tool("held", "Job."))
    human.add(tool("modeless", "Job."))
    human.add(tool("stated", "Job."), mode="read_only")
    assert "held" in found(agent, "job") and "held" in listed(agent)
    ok(admin.post(f"/admin/versions/{held['id']}/quarantine"))
    assert found(agent, "job") == found(agent, "") == listed(agent) == listed(human) == ["stated"]
    assert found(human, "job") == ["modeless", "stated"]
    refused(agent.get("/definitions", params={"name": "held"}), "quarantined")
    refused(agent.get("/definitions", params={"name": "modeless"}), "forbidden")


def test_the_listing_prefers_own_and_reviewed_tools_to_newer_ones(agent, human, user):
    agent.add(tool("own"))
    human.add(tool("trusted"), mode="read_only")
    other = user("agent")
    for number in range(9):
        other.add(tool(f"other_{number}"))
    assert listed(agent) == [*(f"other_{number}" for number in range(2, 9)), "own", "trusted"]


def test_a_tool_that_would_spoil_the_listing_is_left_to_search(agent):
    agent.add(tool("odd_name", "Job.", "größe: int"))
    agent.add("import typing\n" + tool("wordy", "Job.", f"x: typing.Literal{list(range(3000))}"))
    assert listed(agent) == []
    assert sorted(found(agent, "job")) == ["odd_name", "wordy"]
