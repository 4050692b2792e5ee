"""Metrics and usage by workspace and tool: bounded, and shown only inside that workspace."""

from contextlib import closing
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select, update

from support.cli import Shell
from support.samples import ECHO
from support.server import ok, refused
from toolcell.audit.call_stats import CallStats
from toolcell.audit.tool_usage import MOST_TOOLS, OTHER
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Coverage, operator
from toolcell.store.database import Database
from toolcell.store.tables import tallies
from toolcell.telemetry import Metrics, tool_metrics


def by_tool(text, name="calls"):
    return {
        (sample.labels["workspace"], sample.labels["tool"]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"toolcell_tool_{name}_total"
    }


def call_of(tool, outcome="ok"):
    return Entry("call", "default", "agent:a", tool=tool, outcome=outcome, duration_us=1000)


def test_each_workspace_sees_its_own_tools(
    server, workspace, agent, approver, host, admin, tmp_path
):
    agent.add(ECHO)
    for text in ("a", "b", 3):
        agent.call("echo", {"text": text})
    shown = approver.get("/metrics").text
    assert by_tool(shown) == {(workspace, "echo"): 3}
    assert by_tool(shown, "errors") == {(workspace, "echo"): 1}
    assert by_tool(host.get("/metrics").text) == {(workspace, OTHER): 3}
    stranger = server.user("admin", workspace=f"{workspace}-other")
    assert workspace not in stranger.get("/metrics").text
    assert ok(stranger.get("/admin/usage"))["tools"] == []
    refused(agent.get("/admin/usage"), "forbidden")

    [used] = ok(admin.get("/admin/usage", params={"span": "hour"}))["tools"]
    assert (used["tool"], used["calls"], used["errors"]) == ("echo", 3, 1)
    assert used["seconds"] == by_tool(shown, "seconds")[workspace, "echo"] > 0
    table = Shell(tmp_path, TOOLCELL_TOKEN=admin.token).out(
        "usage", "--as", "admin", "--url", server.url
    )
    assert table.splitlines()[1].split()[::3] == ["3", "echo"]


def test_ten_thousand_tools_and_error_codes_make_few_series(monkeypatch):
    metrics = Metrics(dict)
    lines_before = metrics.render(operator()).count(b"\n")
    for number in range(10_000):
        metrics.observe(call_of(f"tool_{number}", f"code_{number}"))
    shown = metrics.render(operator()).decode()
    assert shown.count("\n") == lines_before + 3 * (MOST_TOOLS + 1)
    assert sum(by_tool(shown).values()) == 10_000
    limited = replace(operator(), coverage=Coverage(("send",), ()))
    assert b"tool_1" not in metrics.render(limited)

    monkeypatch.setattr(tool_metrics, "IDLE_SECONDS", 0)
    metrics.observe(call_of("latecomer"))
    names = {tool for _, tool in by_tool(metrics.render(operator()).decode())}
    assert "latecomer" in names and "tool_0" not in names and len(names) == MOST_TOOLS + 1


def test_usage_keeps_the_busiest_tools_and_sums_the_rest(tmp_path, database_url):
    with closing(Database(tmp_path, database_url)) as database:
        stats = CallStats(database)
        for batch in range(2):
            with RecordWriter(database).transaction() as transaction:
                for tool in [*(f"tool_{batch}_{n}" for n in range(200)), "used", "used"]:
                    transaction.add(call_of(tool))
            stats.catch_up()
        tools = stats.timeline(operator(), "day").tools
        assert (tools[0].tool, tools[0].calls, tools[-1].tool) == ("used", 4, OTHER)
        assert len(tools) == MOST_TOOLS + 1 and sum(each.calls for each in tools) == 404
        with database.write() as connection:
            stored = connection.scalars(select(tallies.c.counts)).all()
            assert max(len(each["tools"]) for each in stored) == MOST_TOOLS + 1
            of_first_release = {"outcomes": {"ok": 2, "timeout": 1}, "durations": {}}
            connection.execute(update(tallies).values(counts=of_first_release))
        timeline = stats.timeline(operator(), "month")
        [used] = timeline.tools
        assert (used.tool, used.calls) == (OTHER, timeline.total.calls)
