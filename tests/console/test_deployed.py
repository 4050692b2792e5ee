"""The console as it is deployed: HTTPS by nginx, two replicas on PostgreSQL, and a webhook."""

import base64
import hmac
import json
import os
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from support.console import Console, ask, follow, press, shows
from support.mock_api import CLIENT, MockApi
from support.nginx import https_proxy
from support.samples import Listener, sender, sent
from support.server import Server, User, eventually, ok

COPY = """
    from pathlib import Path
    def copy(file: Path) -> None:
        Path("copy.bin").write_bytes(file.read_bytes())
"""


@pytest.fixture(scope="module")
def receiver():
    with Listener() as listener:
        yield listener


@pytest.fixture(scope="module")
def replicas(postgres, receiver, tmp_path_factory):
    policy = {"approvals": {"webhook_url": receiver.url}}
    options = {"database": postgres.new_database(), "policy": policy}
    started = []
    try:
        for _ in range(2):
            started.append(Server(tmp_path_factory.mktemp("replica") / "data", **options))
        yield started
    finally:
        for each in started:
            each.stop()


@pytest.fixture(scope="module")
def origin(replicas, tmp_path_factory):
    with https_proxy(tmp_path_factory.mktemp("nginx"), replicas) as url:
        yield url


@pytest.fixture
def admin(replicas, origin, workspace):
    with User(origin, replicas[0].user("admin", workspace=workspace).token) as proxied:
        yield proxied


@pytest.fixture
def outbox(admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    return tmp_path / "outbox"


def test_an_approval_arrives_and_is_answered_over_https(tab, admin, origin, outbox):
    page = tab(admin)
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
    page.goto(f"{origin}/console")
    assert page.url == f"{origin}/console/"

    approval_id = ask(admin, "send", {"to": "ann"})
    page.locator(f"main a[href$='{approval_id}']").first.click()
    press(page, "Approve")
    shows(page, "You approved")
    ok(admin.post(f"/approvals/{approval_id}/resume"))
    expect(page.locator("[data-follow]")).to_have_count(0)  # it has followed the call to its end
    assert sent(outbox) == ["ann|"]

    press(page, "Sign out")
    assert page.url == f"{origin}/console/sign-in"
    assert "toolcell_sign_in" not in [cookie["name"] for cookie in page.context.cookies()]


def test_a_form_from_another_origin_is_refused_behind_the_proxy(admin, origin, outbox):
    console, path = Console(admin), f"/approvals/{ask(admin, 'send', {'to': 'ann'})}"
    digest = ok(admin.get(f"/admin{path}"))["action_digest"]
    form = {"csrf": console.csrf, "answer": "approve", "digest": digest}
    foreign = [{"Origin": "https://127.0.0.1"}, {"Origin": origin, "Sec-Fetch-Site": "same-site"}]
    for headers in foreign:
        assert console.post(f"{path}/answer", data=form, headers=headers).status_code == 403
    assert ok(admin.get(path))["state"] == "pending"
    assert console.post(f"{path}/answer", data=form, headers={"Origin": origin}).status_code == 303
    assert ok(admin.get(path))["state"] == "approved"


def choose_a_large_file(tab, admin):
    page, contents = tab(admin, f"/versions/{admin.add(COPY)['id']}/run"), os.urandom(1_500_000)
    chosen = {"name": "in.bin", "mimeType": "application/octet-stream", "buffer": contents}
    page.get_by_label("file", exact=True).set_input_files(chosen)
    return page, contents


def test_a_large_file_goes_up_and_comes_down_through_the_proxy(tab, admin):
    page, contents = choose_a_large_file(tab, admin)
    expect(page.get_by_label("Stored file")).not_to_be_empty()
    press(page, "Run")
    follow(page, "See the record")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download").last.click()
    assert saved.value.suggested_filename == "copy.bin"
    assert saved.value.path().read_bytes() == contents


def test_a_proxy_on_its_defaults_still_signs_in_and_its_refusal_is_named(
    tab, replicas, admin, tmp_path
):
    defaults = ["proxy_set_header", "client_max_body_size", "proxy_request_buffering"]
    with https_proxy(tmp_path, replicas, without=defaults) as url, User(url, admin.token) as user:
        page, _ = choose_a_large_file(tab, user)
        problem = "A proxy or the service refused a file this large."
        picker = page.get_by_label("file", exact=True)
        expect(picker).to_have_js_property("validationMessage", problem)


def test_an_oauth_login_comes_back_to_the_https_address(tab, admin, origin):
    with MockApi() as api:
        urls = {f"{each}_url": f"{api.origin}/oauth/{each}" for each in ("authorize", "token")}
        auth = {"type": "oauth2", "client_id": CLIENT[0], "client_secret": CLIENT[1], **urls}
        api.connect(admin, grant={}, auth=auth)
        page = tab(admin, "/settings/connections/helpdesk")
        press(page, "Log in")
        follow(page, "Continue to the provider")
        shows(page, "helpdesk is logged in.")
    asked = parse_qs(urlsplit(api.seen[0].target).query)
    assert asked["redirect_uri"] == [f"{origin}/console/oauth/callback"]


def test_one_sign_in_holds_on_both_replicas_and_ends_on_both(replicas, workspace):
    admin = replicas[0].user("admin", workspace=workspace)
    here = Console(admin)
    with httpx.Client(base_url=f"{replicas[1].url}/console", trust_env=False) as there:
        assert there.get("/approvals").status_code == 303
        there.cookies = here.cookies
        secret = {"Cookie": f"toolcell_sign_in={here.cookies['toolcell_sign_in']}"}
        assert there.get("/approvals").status_code == 200
        # The form is the first replica's, and so is the page that shows the second one's notice.
        left = there.post("/sign-out", data={"csrf": here.csrf})
        assert left.status_code == 303
        assert here.get("/approvals", headers=secret).status_code == 303
        here.cookies = there.cookies
        assert "You are signed out." in here.get("/sign-in").text


def test_a_webhook_leads_its_receiver_to_answer_the_approval(tab, admin, receiver, outbox):
    approval_id = ask(admin, "send", {"to": "ann"})

    def deliveries():
        return [post for post in receiver.posts if post[1]["webhook-id"] == approval_id]

    _, headers, body = eventually(deliveries)[0]
    key = base64.b64decode(ok(admin.get("/admin/webhook"))["secret"].removeprefix("whsec_"))
    signed = f"{approval_id}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64decode(headers["webhook-signature"].removeprefix("v1,"))
    assert signature == hmac.digest(key, signed, "sha256")

    told = json.loads(body)["data"]
    page = tab(admin, f"/approvals/{told['id']}")  # the link in an alert, by way of signing in
    expect(page.locator("[name=digest]").first).to_have_value(told["action_digest"])
    press(page, "Approve")
    assert ok(admin.get(f"/approvals/{approval_id}", params={"wait": 20}))["state"] == "approved"
    ok(admin.post(f"/approvals/{approval_id}/resume"))
    assert sent(outbox) == ["ann|"] and len(deliveries()) == 1
