"""A grant by a tool's name never goes to whoever happens to take that name."""

import pytest

from support.mock_api import MockApi
from support.server import ok, refused

pytestmark = pytest.mark.each_database

GRANTS = "/admin/connections/helpdesk/grants"


@pytest.fixture
def api(admin):
    with MockApi() as started:
        started.connect(admin, grant={})
        yield started


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ({"tool": "use"}, "There is no tool 'use' yet"),
        ({"tool": "use", "owner": "triage"}, "ROLE:NAME"),
        ({"agent": "triage", "owner": "agent:triage"}, "goes with `tool`"),
    ],
)
def test_a_grant_to_a_free_name_must_say_whose_it_will_be(api, admin, host, grant, cause):
    api.add_tool(host.session(), "return 1")  # a session's private tool holds no name
    assert cause in refused(admin.post(GRANTS, json=grant), "invalid_request")["message"]


def test_a_grant_that_waits_goes_only_to_its_owner(api, admin, user):
    triage, squatter = user("agent", "triage"), user("agent", "squatter")
    for name in ("use", "other"):
        ok(admin.post(GRANTS, json={"tool": name, "owner": "agent:triage"}))
    triage.add("def other(): return 1", connections=["helpdesk"])
    ok(triage.call("other"))

    api.add_tool(squatter, "return 1")
    refused(squatter.call("use"), "grant_required")
    again = admin.post(GRANTS, json={"tool": "use", "owner": "agent:triage"})
    assert "belongs to agent:squatter" in refused(again, "invalid_request")["message"]


def test_nobody_inherits_the_grant_of_a_retired_tool(api, admin, agent, user):
    api.add_tool(agent, "return 1")
    ok(admin.post(GRANTS, json={"tool": "use"}))
    ok(agent.delete("/tools/use"))
    refused(user("agent").submit("def use(): return 2", connections=["helpdesk"]), "forbidden")
    api.add_tool(agent, "return 3")
    assert ok(agent.call("use"))["result"] == 3
