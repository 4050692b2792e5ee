"""Searching and counting the record, on each database."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.console import Console
from support.samples import ECHO
from support.server import eventually, ok, refused
from toolcell.audit import call_stats, reader
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import operator
from toolcell.store.database import Database
from toolcell.tools.version import version_column


@pytest.fixture
def database(tmp_path, database_url):
    opened = Database(tmp_path, database_url)
    yield opened
    opened.close()


def record(database, calls, workspace="default"):
    """Writes a chain of its own, as another process would."""
    with RecordWriter(database).transaction() as transaction:
        for fields in calls:
            transaction.add(Entry("call", workspace, **{"actor": "agent:a"} | fields))


def test_replicas_count_each_call_exactly_once(database, monkeypatch):
    monkeypatch.setattr(call_stats, "_BATCH", 70)
    replicas = [call_stats.CallStats(database) for _ in range(3)]
    record(database, [{}] * 5, workspace="other")
    for _ in range(3):
        record(database, [{"duration_us": ms * 1000} for ms in range(1, 101)])
        record(database, [{"outcome": "timeout"}, {"outcome": "approval_required"}])
        with ThreadPoolExecutor() as threads:
            list(threads.map(call_stats.CallStats.catch_up, replicas))
    for span in call_stats.SPANS:
        timeline = replicas[0].timeline(operator(), span)
        total = timeline.total
        assert (total.calls, total.errors, timeline.complete) == (306, 3, True)
        assert sum(period.calls for period in timeline.periods) == 306
        assert (total.median_ms, total.p95_ms) == pytest.approx((50, 95), rel=0.045)


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_search_finds_every_match_once_however_often_it_pauses(database, monkeypatch, seconds):
    monkeypatch.setattr(reader, "_STRIDE", 7)
    monkeypatch.setattr(reader, "_SEARCH_SECONDS", seconds)
    results = [b'"50% \\"Off\\""' if n % 9 == 0 else b'"50 \\"off\\""' for n in range(100)]
    record(database, [{"result": each, "duration_us": n * 1000} for n, each in enumerate(results)])
    entries, found, after = reader.Entries(database, version_column), [], ""
    while after is not None:
        page = entries.page(operator(), containing='50% "off"', after=after, limit=5)
        found, after = found + [each.duration_ms for each in page.items], page.next
    assert sorted(found) == list(range(0, 100, 9))


def test_the_pages_search_filter_and_count(start_server, database_url):
    server = start_server(database=database_url)
    agent, console = server.user("agent"), Console(server.user("admin"))
    agent.add(ECHO)
    good = ok(agent.call("echo", {"text": "needle"}))["call_id"]
    refused(bad := agent.call("echo", {"text": 1}), "invalid_input")

    def listed(query):
        text = console.get(f"/calls?{query}").text
        return [good in text, bad.json()["call_id"] in text]

    assert listed("tool=echo") == [True, True]
    assert listed("q=NEEDLE") == [True, False]
    assert listed("outcome=failed") == [False, True]
    assert listed("actor=agent:nobody") == [False, False]
    assert console.get(f"/calls?q={good}").headers["location"] == f"/console/calls/{good}"
    assert "2 calls, 1 error" in console.get("/overview?span=month").text
    assert "echo" in console.get("/tools?q=CHO").text
    assert "No tool matches" in console.get("/tools?q=e_ho").text
    assert "Unreviewed" in console.get("/").text


def test_the_overview_says_when_the_record_was_tampered_with(start_server):
    server = start_server()
    console = Console(server.user("admin"))
    eventually(lambda: "The record verifies" in console.get("/overview").text)
    with sqlite3.connect(server.data / "toolcell.db") as connection:
        connection.execute("UPDATE entries SET actor = 'someone else'")
    eventually(lambda: "does not verify" in console.get("/overview").text)
