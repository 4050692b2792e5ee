"""Sign-on as it is deployed: a real provider, and nginx before two replicas on PostgreSQL."""

import asyncio
import base64
import json
import re
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import httpx2
import pytest
from joserfc import jwt
from joserfc.jwk import OctKey
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from mcp import Client
from support.browser import chromium
from support.console import ask, follow, press, shows
from support.mcp_client import good, manage
from support.mock_api import TOKEN, MockApi
from support.nginx import https_proxy
from support.server import User, ok, refused
from support.sign_on import Provider, SignOnServer, free_port, new_key

PERSON = r"~[a-z2-7]{16}"


@pytest.fixture(scope="module")
def deployed(postgres, tmp_path_factory):
    places, database = (
        [SimpleNamespace(port=free_port()) for _ in range(2)],
        postgres.new_database(),
    )
    with ExitStack() as stack:
        origin = stack.enter_context(https_proxy(tmp_path_factory.mktemp("nginx"), places))
        provider = stack.enter_context(Provider(origin))
        provider.start()
        for place in places:
            data = tmp_path_factory.mktemp("replica") / "data"
            replica = SignOnServer(data, provider, place.port, database=database)
            stack.callback(replica.stop)
        yield replica


@pytest.fixture(scope="module")
def provider(deployed):
    return deployed.provider


@pytest.fixture(scope="module")
def admin(deployed):
    admin = deployed.user("admin", workspace="acme")
    for name in ("pay", "mail_send", "wipe"):
        admin.add(f"def {name}() -> None: ...", mode="write")
    return admin


@pytest.fixture
def browser(provider):
    """Plain requests with cookies, which nginx hands to each replica in turn."""
    options = {"verify": False, "trust_env": False, "timeout": 60}
    with httpx.Client(base_url=f"{provider.origin}/console", **options) as client:
        yield client


def sign_on(browser, provider, login, **query):
    leaving = browser.get("/sign-on", params=query)
    return browser.get(provider.visit(leaving.headers["location"], login))


def signed_in_as(browser):
    return re.search(r"<b>(\S+)</b><small>(\S+)</small>", browser.get("/").text).groups()


def over_mcp(provider, token, query="", name="toolcell", arguments=None):
    params = {"name": name, "arguments": {"action": "list"} if arguments is None else arguments}
    with User(provider.origin, token) as user:
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"Accept": "application/json, text/event-stream"}
        return user.post(f"/mcp{query}", json=message, headers=headers)


def actor_of(provider, admin, token):
    reply = over_mcp(provider, token, name="wipe", arguments={})
    approval_id = re.search(r"apr_\w+", reply.text)[0]
    return ok(admin.get(f"/approvals/{approval_id}"))["actor"]


def test_a_person_follows_an_alert_signs_on_and_is_named_in_the_record(provider, admin):
    approval_id = ask(admin, "pay", key="in a browser")
    with chromium() as browser:
        page = browser.new_context(ignore_https_errors=True).new_page()
        page.goto(f"{provider.origin}/console/approvals/{approval_id}")
        follow(page, "Continue with single sign-on")
        page.locator("[name=login]").fill("admin")
        page.locator("[name=password]").fill("any")
        press(page, "Sign-in")
        press(page, "Continue")
        assert page.url == f"{provider.origin}/console/approvals/{approval_id}"
        [cookie] = [each for each in page.context.cookies() if each["name"].startswith("toolcell")]
        assert cookie["name"] == "toolcell_sign_in" and cookie["secure"] and cookie["httpOnly"]
        press(page, "Approve")
        shows(page, "You approved")
        follow(page, "Go to lab")
        shows(page, "Go to acme", ".account")
    decided_by = ok(admin.get(f"/approvals/{approval_id}"))["decided_by"]
    assert re.fullmatch(f"admin:admin_at_example.com{PERSON}", decided_by)
    entry = ok(admin.get("/admin/record", params={"kind": "sign_in"}))["items"][0]
    assert entry["actor"] == decided_by
    known = {"issuer": provider.issuer, "subject": "admin", "email": "admin@example.com"}
    assert entry["detail"].items() >= known.items()


def test_an_unverified_email_names_nobody(browser, provider):
    sign_on(browser, provider, "claims-an-email")
    assert re.fullmatch(f"admin:claims-an-email{PERSON}", signed_in_as(browser)[0])


def test_a_name_follows_the_subject_and_never_the_email(provider, admin):
    def named(subject, email):
        token = provider.token(sub=subject, email=email, email_verified=True)
        return actor_of(provider, admin, token)

    first = named("one", "same@example.com")
    assert re.fullmatch(f"agent:same_at_example.com{PERSON}", first)
    assert named("one", "changed@example.com") == first != named("two", "same@example.com")
    assert "@" not in named("x@host:app", None)  # which would make it one of that host's own
    taking_over = {"role": "agent", "name": first.removeprefix("agent:")}
    refused(admin.post("/admin/tokens", json=taking_over), "invalid_request")


@pytest.mark.parametrize(
    ("login", "workspace"), [("visitor", ""), ("worker", ""), ("payer", "lab")]
)
def test_a_person_with_no_mapped_group_is_told_so(browser, provider, login, workspace):
    refusal = sign_on(browser, provider, login, workspace=workspace)
    assert refusal.status_code == 403 and browser.get("/").status_code == 303
    assert f"{login}@example.com, but none of your groups gives the role admin or" in refusal.text


def test_the_groups_of_an_approver_limit_it_and_add_up(browser, provider, admin):
    asked = {name: ask(admin, name, key=f"limits {name}") for name in ("pay", "mail_send", "wipe")}
    for login, covered in (("payer", {"pay"}), ("two-desks", {"pay", "mail_send"})):
        sign_on(browser, provider, login)
        pages = {name: browser.get(f"/approvals/{each}") for name, each in asked.items()}
        assert {name for name, page in pages.items() if page.is_success} == covered
        assert browser.get("/settings/tokens").status_code == 403


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(browser, provider):
    def leave(**changes):
        url = httpx.URL(browser.get("/sign-on").headers["location"])
        return httpx.URL(provider.visit(str(url.copy_merge_params(changes)), "admin"))

    def refusal(url, **options):
        reply = browser.get(url, **options)
        assert reply.status_code == 403 and "toolcell_sign_in" not in reply.cookies
        return reply.text

    assert "nonce" in refusal(leave(nonce="another"))
    assert "refused the code" in refusal(leave(code_challenge="A" * 43))
    assert "another provider" in refusal(leave().copy_set_param("iss", "https://other.invalid"))
    earlier, back = leave(), leave()
    assert "did not start it" in refusal(earlier)
    stolen = back.copy_set_param("code", earlier.params["code"])
    assert "refused the code" in refusal(stolen)
    assert "started no sign-in" in refusal(back, headers={"Cookie": "toolcell_sign_on=x"})
    kept = {"Cookie": f"toolcell_sign_on={browser.cookies['toolcell_sign_on']}"}
    assert browser.get(back).headers["location"] == "/console/"
    assert "refused the code" in refusal(back, headers=kept)


def test_revoking_a_person_ends_all_that_they_hold_until_they_sign_in_again(
    browser, provider, admin
):
    sign_on(browser, provider, "two-desks")
    actor, _ = signed_in_as(browser)
    old_cookie = {"Cookie": f"toolcell_sign_in={browser.cookies['toolcell_sign_in']}"}
    old_token = provider.token(sub="two-desks")
    agent = actor_of(provider, admin, old_token)
    listed = ok(admin.get("/admin/tokens"))["items"]
    [row] = [each for each in listed if actor == f"{each['role']}:{each['name']}"]
    ok(admin.delete(f"/admin/tokens/{row['id']}"))
    time.sleep(1)  # a token's time of issue is in whole seconds
    assert actor_of(provider, admin, provider.token(sub="two-desks")) == agent
    for _ in range(2):  # on each replica
        assert browser.get("/", headers=old_cookie).status_code == 303
    assert "revoked" in refused(over_mcp(provider, old_token), "unauthorized")["message"]
    sign_on(browser, provider, "two-desks")
    assert signed_in_as(browser)[0] == actor


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize(("query", "workspace"), [("", "acme"), ("?workspace=lab", "lab")])
def test_the_sdk_s_oauth_client_finds_the_provider_and_an_admin_is_only_an_agent(
    deployed, provider, query, workspace
):
    url, answers, storage = f"{provider.origin}/mcp{query}", [], Memory()

    async def open_browser(address):
        answers.append(dict(parse_qsl(urlsplit(provider.visit(address, "admin")).query)))

    async def come_back():
        return AuthorizationCodeResult(**answers.pop())

    async def submit():
        client = OAuthClientMetadata(
            redirect_uris=["http://127.0.0.1/unused"], token_endpoint_auth_method="none"
        )
        auth = OAuthClientProvider(url, client, storage, open_browser, come_back)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False, verify=False) as http,
            Client(streamable_http_client(url, http_client=http)) as session,
        ):
            source = "def double(n: int) -> int: return 2 * n"
            good(await manage(session, "submit", name="double", source=source))
            return good(await manage(session, "call", name="double", arguments={"n": 4}))

    reply = asyncio.run(submit())
    assert reply["result"] == 8 and reply["provenance"]["labels"] == ["fluid", "unreviewed_code"]
    entry = ok(deployed.user("admin", workspace=workspace).get(f"/calls/{reply['call_id']}"))
    assert re.fullmatch(f"agent:admin_at_example.com{PERSON}", entry["actor"])
    with User(provider.origin, storage.tokens.access_token) as elsewhere:
        refused(elsewhere.get("/tools"), "unauthorized")


def test_a_401_leads_to_the_metadata(browser, provider):
    address = f"{provider.origin}/.well-known/oauth-protected-resource/mcp"
    challenge = f'Bearer resource_metadata="{address}", scope="tools"'
    assert browser.post(f"{provider.origin}/mcp").headers["www-authenticate"] == challenge
    expired = over_mcp(provider, provider.token(exp=int(time.time()) - 60))
    assert expired.headers["www-authenticate"] == f'{challenge}, error="invalid_token"'
    described = ok(browser.get(address))
    assert described["resource"] == f"{provider.origin}/mcp"
    assert described["authorization_servers"] == [provider.issuer]


def test_only_the_provider_s_token_for_this_resource_is_taken(provider, admin):
    def encoded(part):
        return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

    key, good_token = provider.keys[0], provider.token()
    _, payload, signature = good_token.split(".")
    claims, later = jwt.decode(good_token, key).claims, int(time.time()) + 300
    public_key_as_secret = OctKey.import_key(key.as_dict()["n"])
    headers = [{"alg": "none"}, [], ["alg"], "alg", {"alg": []}, {"alg": "ES256", "kid": key.kid}]
    headers += [{"alg": "RS256", "kid": []}, {"alg": "RS256", "crit": 1}]
    untyped = {"alg": "RS256", "kid": key.kid}
    bad = [
        *(provider.token(aud=each) for each in (None, "console", provider.origin, [])),
        *(provider.token(**{name: None}) for name in ("iss", "sub", "exp", "iat")),
        provider.token(iss="https://other.invalid"),
        provider.token(sub=""),
        provider.token(nbf=later),
        provider.token(cnf={"jkt": "a key"}),
        *(jwt.encode(untyped, claims | {name: "x"}, key) for name in ("nonce", "at_hash")),
        "no.jwt.here",
        provider.token(new_key()),
        f"{good_token.rpartition('.')[0]}.{provider.token(sub='other').rpartition('.')[2]}",
        jwt.encode({"alg": "HS256", "kid": key.kid}, claims, public_key_as_secret),
        *(f"{encoded(header)}.{payload}.{signature}" for header in headers),
        "opaque",
    ]
    assert [over_mcp(provider, each).status_code for each in bad] == [401] * len(bad)
    good = [good_token, provider.token(aud=["other", claims["aud"]]), provider.token(nonce="x")]
    good += [jwt.encode(untyped, claims | more, key) for more in ({}, {"nonce": "x", "scope": "a"})]
    for each in (*good, admin.token):
        assert over_mcp(provider, each).status_code == 200
    for groups in (None, ["guests"], ["finance"], "staffing"):
        error = refused(over_mcp(provider, provider.token(groups=groups)), "forbidden")
        assert "none of your groups gives the role admin or agent" in error["message"]
    refused(over_mcp(provider, good_token, "?workspace=lab"), "forbidden")


def test_a_person_s_agent_is_granted_a_connection_and_its_token_is_not_passed_on(provider, admin):
    token = provider.token()
    actor = actor_of(provider, admin, token)
    ok(admin.put("/admin/rules/own", json={"tool": "mail_send", "per_hour": 1, "callers": [actor]}))
    with MockApi() as api:
        api.connect(admin, grant={"agent": actor})
        run = {"action": "run", "code": f"import requests\nrequests.get('{api.url}/notes').ok"}
        assert '"ok":true' in over_mcp(provider, token, arguments=run).text
    [seen] = api.seen
    assert seen.headers["authorization"] == f"Bearer {TOKEN}" and token not in str(seen)
