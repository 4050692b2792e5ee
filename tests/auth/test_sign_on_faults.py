"""Sign-on with a provider that changes or fails, under a flood, and badly set up."""

import os
import re
import socket
import subprocess
import sys
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import monotonic, time
from urllib.parse import urlencode

import httpx
import pytest

from support import fork_server
from support.fuzzing import Fuzzer, dumps
from support.server import TOOLCELL, User, eventually, ok, refused
from support.sign_on import GROUPS, Provider, SignOnServer, free_port, new_key
from toolcell.auth.provider import REFETCH_SECONDS
from toolcell.errors import SetupError
from toolcell.policy import load_policy

SETTINGS = {
    "issuer": '"https://id.invalid"',
    "client_id": '"console"',
    "url": '"https://tools.invalid"',
    "groups": '[{ name = "staff", role = "agent" }]',
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It starts before its provider does."""
    port = free_port()
    with Provider(f"http://127.0.0.1:{port}") as provider:
        started = SignOnServer(tmp_path_factory.mktemp("sign-on") / "data", provider, port)
        yield started
        started.stop()


@pytest.fixture
def provider(server):
    server.provider.start()
    eventually(lambda: ping(server, server.provider.token()).is_success)
    yield server.provider
    server.provider.stop()


def ping(server, token, client=httpx):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    return client.post(f"{server.url}/mcp", json=message, headers=headers, timeout=60)


def test_a_provider_that_is_down_or_hangs_stops_only_those_who_need_it(server, agent):
    provider = server.provider
    refused(ping(server, provider.token(new_key())), "server_unavailable")
    provider.start()
    eventually(lambda: ping(server, provider.token()).is_success)
    provider.stop()
    unknown = provider.token(new_key())
    with (
        socket.create_server(("127.0.0.1", httpx.URL(provider.issuer).port)) as silent,
        ThreadPoolExecutor() as pool,
    ):
        silent.settimeout(30)
        waiting = pool.submit(eventually, lambda: ping(server, unknown).status_code == 503)
        with silent.accept()[0]:
            assert ping(server, provider.token()).is_success  # by the keys that it has
            assert ping(server, agent.token).is_success and ok(agent.get("/tools"))
            assert not waiting.done()
        waiting.result()


def test_a_new_key_works_and_a_withdrawn_one_stops(server, provider):
    old = provider.token()
    provider.stop()
    provider.keys = [new_key()]
    provider.start()
    eventually(lambda: ping(server, provider.token()).is_success)
    refused(ping(server, old), "unauthorized")


def test_a_stream_of_changes_ends_with_its_access_token(server, provider):
    expiring = provider.token(exp=int(time()) - 27)  # 30 seconds are allowed for the clocks
    with (
        User(server.url, expiring) as user,
        user.stream("GET", "/mcp", headers={"Accept": "text/event-stream"}) as stream,
    ):
        assert stream.status_code == 200
        eventually(lambda: ping(server, expiring).status_code == 401)
        server.user("agent", workspace="acme").add("def late() -> None: ...")
        assert b"list_changed" not in stream.read()


def test_a_flood_of_bad_tokens_spares_the_provider_and_other_callers(server, provider, agent):
    forged, good = provider.token(new_key()), provider.token()
    fetches, began = provider.key_fetches, monotonic()
    with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(20) as pool:
        flood = [pool.submit(ping, server, forged, client) for _ in range(200)]
        assert ping(server, good).is_success and ok(agent.get("/tools"))
        assert {each.result().status_code for each in flood} == {401}
    assert provider.key_fetches - fetches <= 1 + (monotonic() - began) / REFETCH_SECONDS


def test_odd_queries_and_tokens_sign_nobody_on(server, provider):
    """The only address that the service contacts is the test's own provider."""
    fuzzer = Fuzzer(server)

    def odd_query(dice, *names):
        chosen = dice.sample(names, dice.randrange(len(names) + 1))
        return {name: dice.text().encode(errors="surrogatepass") for name in chosen}

    def check(browser, dice):
        left = browser.get("/console/sign-on?" + urlencode(odd_query(dice, "next", "workspace")))
        assert left.headers["location"].startswith(provider.issuer)
        assert len(left.headers["set-cookie"]) <= 4096
        back = {"state": httpx.URL(left.headers["location"]).params["state"], "code": "a"}
        back |= {"iss": provider.issuer} | odd_query(dice, "state", "code", "iss", "error")
        refusal = browser.get(f"/console/sign-on/callback?{urlencode(back)}")
        assert 400 <= refusal.status_code < 500 and "<x-evil>" not in refusal.text, back
        header = {"alg": "RS256", "kid": provider.keys[0].kid, "typ": "at+jwt", "crit": []}
        dice.damage(header)
        forged = urlsafe_b64encode(b" " + dumps(header).encode()[:9000]).rstrip(b"=").decode()
        token = ".".join([forged, *provider.token().split(".")[1:]])
        assert ping(server, token, browser).status_code == 401, header

    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        fuzzer.run("signing on", partial(check, browser))
    fuzzer.check_no_faults()
    print(f"{fuzzer.examples:,} odd sign-ons and forged access tokens")
    assert ping(server, provider.token()).is_success


def test_a_sign_in_follows_a_change_of_policy(server, provider):
    with (
        httpx.Client(base_url=f"{server.url}/console", trust_env=False) as admin,
        httpx.Client(base_url=f"{server.url}/console", trust_env=False) as payer,
    ):
        for login, browser in (("admin", admin), ("payer", payer)):
            browser.get(provider.visit(browser.get("/sign-on").headers["location"], login))
            assert browser.get("/").status_code == 200
        server.groups = GROUPS.replace('role = "admin"', 'role = "approver"')
        server.kill()
        server.start()
        assert (admin.get("/").status_code, payer.get("/").status_code) == (303, 200)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"client_secret": '"secret"'}, "unknown field `client_secret`"),
        ({"issuer": '"http://id.invalid"'}, "`issuer` must be an https://"),
        ({"issuer": '"http://localhost.invalid"'}, "`issuer` must be an https://"),
        ({"url": '"https://tools.invalid/console"'}, "with no path"),
        ({"groups": "[]"}, "needs all of"),
        ({"mcp_audience": '"console"'}, "the audience of ID tokens"),
        ({"groups": '[{ name = "a", role = "human" }]'}, "role"),
        ({"groups": '[{ name = "a", role = "admin", tools = ["pay"] }]'}, "Only an approver"),
        ({"groups": '[{ name = "a", role = "approver", tools = [] }]'}, "tools"),
    ],
)
def test_a_setting_that_would_be_unsafe_is_refused(tmp_path, change, named):
    with pytest.raises(SetupError, match=named):
        load_policy(write_policy(tmp_path, SETTINGS | change))


def test_the_manual_s_policy_loads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "sign-on.md").read_text()
    (tmp_path / "policy.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    assert load_policy(tmp_path / "policy.toml").sign_on.groups[1].connections == ("stripe",)


def write_policy(folder, settings):
    lines = [f"sign_on.{name} = {value}" for name, value in settings.items()]
    (folder / "policy.toml").write_text("\n".join(lines))
    return folder / "policy.toml"


def test_the_service_names_the_secret_that_it_lacks(tmp_path):
    write_policy(tmp_path, SETTINGS | {"issuer": f'"http://127.0.0.1:{free_port()}"'})
    env = os.environ | {"TOOLCELL_SIGN_ON_SECRET": ""}
    command = [*TOOLCELL, "serve", "--data", tmp_path, "--port", "0"]
    ended = fork_server.run(command, env=env)
    assert ended.returncode and "Set TOOLCELL_SIGN_ON_SECRET" in ended.stderr


def test_without_a_provider_nothing_of_it_is_loaded_or_offered(sqlite_server):
    code = "import sys, toolcell.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"authlib.oidc", "toolcell.auth.provider", "toolcell.auth.people"} & set(loaded)
    with User(sqlite_server.url, "a.b.c") as stranger:
        assert stranger.post("/mcp").headers["www-authenticate"] == "Bearer"
        refused(stranger.get("/.well-known/oauth-protected-resource/mcp"), "not_found")
        assert "single sign-on" not in stranger.get("/console/sign-in").text
        assert stranger.get("/console/sign-on").status_code == 404
