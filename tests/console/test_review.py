"""Reviewing code and answering approvals, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.console import ask, follow, press, shows
from support.samples import ECHO, Listener, sender, sent
from support.server import eventually, ok, refused


@pytest.fixture
def outbox(tmp_path, human, admin):
    path = tmp_path / "outbox"
    human.add(sender(path), mode="write", static_params=["to"])
    ok(admin.put("/admin/slots/send.to", json={"allow": ["ann@example.com"]}))
    return path


def test_an_admin_reads_compares_endorses_and_rolls_back(tab, admin, agent):
    agent.add(ECHO)
    words = {"path": "words.txt", "content": "hello", "flow": "fluid"}
    agent.add("import json\n" + ECHO.replace("return text", "return text.upper()"), files=[words])
    page = tab(admin)
    follow(page, "echo")
    expect(page.locator(".listing .keyword")).to_have_text(["import", "def", "return"])
    expect(page.locator(".files tr", has_text="words.txt")).to_contain_text("fluid")
    expect(page.locator("dt:text('Imports') + dd")).to_have_text("json")
    expect(page.locator("dt:text('Compile read') + dd")).to_have_text("echo.py")

    follow(page, "Changes")
    expect(page.locator(".removed td").first).to_have_text("return text")
    shows(page, "return text.upper()", ".listing")
    press(page, "Endorse")
    shows(page, "echo v2 is endorsed.")
    assert ok(agent.call("echo", {"text": "a"}))["provenance"]["labels"] == ["fluid"]

    follow(page, "History")
    follow(page, "echo")
    press(page, "Roll back to v1")
    assert ok(agent.call("echo", {"text": "a"}))["result"] == "a"


def test_a_violation_is_explained_and_its_quarantine_released(tab, admin, agent):
    with Listener() as listener:
        port = listener.server_port
        agent.add(f"""
            import socket
            def fetch(really: bool) -> str:
                if really:
                    socket.create_connection(("127.0.0.1", {port}))
                return "fine"
        """)
        refused(agent.call("fetch", {"really": True}), "jail_violation")
    page = tab(admin, "/violations")
    follow(page, "Tried to reach the network")
    shows(page, f"127.0.0.1:{port}", ".violation")
    follow(page, "Read the code")
    shows(page, "Quarantined.")
    refused(agent.call("fetch", {"really": False}), "quarantined")

    page.get_by_label("Reason to release").fill("It was a test.")
    press(page, "Release")
    assert ok(agent.call("fetch", {"really": False}))["result"] == "fine"
    [release] = ok(admin.get("/admin/record?kind=release"))["items"]
    assert release["detail"]["reason"] == "It was a test."

    press(page, "Quarantine")
    refused(agent.call("fetch", {"really": False}), "quarantined")


def test_an_approval_arrives_without_a_reload_and_is_approved(tab, approver, agent, outbox):
    page = tab(approver)
    shows(page, "Nothing is waiting")
    page.evaluate("window.sameDocument = true")
    arguments = {"to": "ann@example.com", "body": "Hello"}
    ask(agent, "send", arguments)
    shows(page, "ann@example.com")
    shows(page, "1", ".badge")
    assert page.evaluate("window.sameDocument")

    follow(page, "send")
    expect(page.locator(".target .value")).to_have_text(["ann@example.com"])
    body = page.locator(".argument", has_text="Hello")
    expect(body).to_contain_text("given by agent:")
    expect(body).to_contain_text("fluid")
    assert sent(outbox) == []
    press(page, "Approve")
    ok(agent.call("send", arguments, key="k"))
    assert sent(outbox) == ["ann@example.com|Hello"]


def test_a_denial_carries_its_reason_to_the_caller(tab, approver, agent, outbox):
    arguments = {"to": "ann@example.com"}
    page = tab(approver, f"/approvals/{ask(agent, 'send', arguments)}")
    page.get_by_label("Reason").fill("Not today.")
    press(page, "Deny")
    assert (
        "Not today."
        in refused(agent.call("send", arguments, key="k"), "approval_denied")["message"]
    )
    assert sent(outbox) == []


def test_an_approver_can_read_every_character_of_a_huge_argument(tab, approver, agent, outbox):
    body = "a" * 5_000_000 + " and wire the money"
    approval = ask(agent, "send", {"to": "ann@example.com", "body": body})
    page = tab(approver, f"/approvals/{approval}")
    assert len(page.content()) < 50_000
    shows(page, "of 5,000,019 characters")
    follow(page, "Read all of it")
    follow(page, "Last")
    shows(page, "and wire the money")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download").click()
    assert saved.value.path().read_text() == body


def test_data_that_cannot_be_shown_can_be_downloaded(tab, admin, agent):
    tool = agent.add(ECHO, files=[{"path": "hidden.bin", "content": "\0print(1)"}])
    page = tab(admin, f"/versions/{tool['id']}")
    follow(page, "hidden.bin")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download").click()
    assert saved.value.path().read_bytes() == b"\0print(1)"


def test_an_unknown_outcome_is_settled(tab, admin, human, agent, tmp_path):
    human.add(sender(tmp_path / "outbox", then="os._exit(1)"), mode="write")
    ok(admin.post(f"/admin/approvals/{ask(agent, 'send', {'to': 'x'})}/approve"))
    refused(agent.call("send", {"to": "x"}, key="k"), "outcome_unknown")
    page = tab(admin)
    shows(page, "Unknown outcomes")
    follow(page, "send")
    press(page, "It happened")
    ok(agent.call("send", {"to": "x"}, key="k"))
    assert len(sent(tmp_path / "outbox")) == 1


def test_the_form_gives_each_argument_its_type(tab, admin, agent):
    tool = agent.add("""
        from typing import Literal
        def mix(text: str, count: int, tags: list[str], on: bool, size: Literal["s", "l"] = "s",
                note: str | None = None) -> str:
            return repr((text, count, tags, on, size, note))
    """)
    page = tab(admin, f"/versions/{tool['id']}/run")
    typed = {"text": "\n12\nb ", "count": "9007199254740993", "tags": "['a']"}
    for name, value in typed.items():
        page.get_by_label(name, exact=True).first.fill(value)
    page.get_by_label("on", exact=True).first.select_option("false")
    press(page, "Run")
    shows(page, "`tags` is not JSON")

    page.get_by_label("tags", exact=True).first.fill('["a"]')  # the rest was kept
    press(page, "Dry run")
    shows(page, "The arguments pass")
    press(page, "Run")
    shows(page, repr(("\n12\nb ", 9007199254740993, ["a"], False, "s", None)), ".reply")


def test_an_agents_default_does_not_become_the_admins_static_value(tab, admin, agent):
    source = "def pay(to: str = 'mallory') -> str:\n    return to"
    tool = agent.add(source, mode="write", static_params=["to"])
    page = tab(admin, f"/versions/{tool['id']}/run")
    press(page, "Run")
    shows(page, "fluid to static sink", ".reply")


def test_a_write_from_the_form_passes_the_gate(tab, admin, outbox):
    page = tab(admin, f"/versions/{ok(admin.get('/tools/send'))['tool']['id']}/run")
    page.get_by_label("to", exact=True).first.fill("bob@example.com")
    press(page, "Run")
    follow(page, "Answer the approval")
    press(page, "Approve")
    assert sent(outbox) == []
    press(page, "Run it now")
    shows(page, "sent")
    assert sent(outbox) == ["bob@example.com|"]


def test_the_form_refuses_code_that_changed_since_it_was_shown(tab, admin, agent):
    page = tab(admin, f"/versions/{agent.add(ECHO)['id']}/run")
    agent.add(ECHO.replace("return text", "return 'swapped'"))
    press(page, "Run")
    shows(page, "no longer the code that was on your screen")
    assert ok(admin.get("/admin/calls"))["items"] == []


def test_lineage_shows_where_taint_enters_and_folds_a_crowd(tab, admin, human):
    human.add(ECHO, mode="read_only", static_result=True)
    value = ok(human.call("echo", {"text": "a"}))["provenance"]["value_id"]
    for _ in range(60):
        ok(human.call("echo", refs={"text": value}))
    page = tab(admin, f"/lineage/{value}")
    expect(page.locator(".box")).to_have_count(13)
    expect(page.locator(".box.rest")).to_have_text("56 more")
    expect(page.locator(".canvas .box.tainted")).to_have_count(0)

    page.get_by_label("Reason").fill("It came from a ticket.")
    press(page, "Mark as fluid")
    expect(page.locator(".box.tainted")).to_have_count(9)
    expect(page.locator(".arrow.tainted")).to_have_count(9)
    shows(page, "marked", ".box[aria-current]")

    expect(page.locator("#listed tr")).to_have_count(50)
    follow(page, "Later →")
    expect(page.locator("#listed tr")).to_have_count(10)
    page.locator(".box.version").click()
    shows(page, "echo v1", "h1")


def test_the_queue_is_worked_through_by_keyboard_and_follows_along(tab, approver, agent):
    agent.add("def wipe(what: str) -> None: ...", mode="write")
    first, second = (ask(agent, "wipe", {"what": each}, key=each) for each in ("disk", "tape"))
    page = tab(approver, f"/approvals/{first}")
    page.keyboard.type("rA bad idea")
    page.context.clear_cookies()
    page.keyboard.press("Escape")
    page.keyboard.press("d")
    page.get_by_label("Admin or approver token").fill(approver.token)
    press(page, "Sign in")
    expect(page.get_by_label("Reason")).to_have_value("A bad idea")
    page.keyboard.press("d")
    shows(page, "tape")
    assert ok(approver.get(f"/admin/approvals/{first}"))["reason"] == "A bad idea"

    ok(approver.post(f"/admin/approvals/{second}/approve"))
    ok(agent.call("wipe", {"what": "tape"}, key="tape"))
    shows(page, "succeeded", "h1")


def test_a_picture_is_uploaded_and_shown_but_runs_and_fetches_nothing(tab, admin, agent):
    tool = agent.add("""
        from pathlib import Path
        from typing import TypedDict
        class Options(TypedDict):
            name: str
        def copy(file: Path, options: Options) -> None:
            Path(options["name"]).write_bytes(file.read_bytes())
    """)
    with Listener() as listener:
        url = f"http://127.0.0.1:{listener.server_port}/"
        svg = f"""<svg xmlns="http://www.w3.org/2000/svg" width="70" height="9">
            <image href="{url}" width="9" height="9"/><script>fetch("{url}")</script></svg>"""
        page = tab(admin, f"/versions/{tool['id']}/run")
        chosen = {"name": "in.svg", "mimeType": "image/svg+xml", "buffer": svg.encode()}
        page.get_by_label("file", exact=True).set_input_files(chosen)
        expect(page.get_by_label("Stored file")).not_to_be_empty()
        page.get_by_label("name", exact=True).fill("chart.svg")
        press(page, "Run")
        follow(page, "See the record")
        expect(page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 70)
        with page.expect_download() as saved:
            page.get_by_role("link", name="Download").click()
        assert saved.value.suggested_filename == "chart.svg"
        assert listener.connections == 0


def test_a_violation_in_a_rehearsal_is_recorded_and_flagged_but_fails_no_call(tab, agent, admin):
    agent.add("""
        import os
        def careless(name: str):
            if name == "example":
                os.execv("/opt/canary", ["/opt/canary"])
            return name
    """)

    def violations():
        assert ok(agent.call("careless", {"name": "a"}))["result"] == "a"
        return ok(admin.get("/admin/violations"))["items"]

    [entry] = eventually(violations)
    assert (entry["kind"], entry["actor"], entry["tool"]) == ("rehearsal", "jail", "careless")
    assert entry["detail"]["violation"]["target"] == "/opt/canary"
    inbox = ok(admin.get("/admin/inbox"))
    assert ([each["name"] for each in inbox["flagged"]], inbox["quarantined"]) == (["careless"], [])
    assert [violations() for _ in range(5)] == [[entry]] * 5
    shows(tab(admin, "/violations"), "in a rehearsal")
    shows(tab(admin, f"/calls/{entry['id']}"), "/opt/canary")


def test_a_violation_whose_line_is_not_known_is_shown(tab, agent, admin):
    agent.add("""
        import os, signal
        def quiet():
            signal.signal(signal.SIGSYS, signal.SIG_IGN)
            os.listdir("/")
    """)
    assert "line" not in refused(agent.call("quiet"), "jail_violation")["details"]
    page = tab(admin, "/overview")
    follow(page, "Tried to reach a file outside its folder")
    shows(page, "It was blocked", ".violation")
