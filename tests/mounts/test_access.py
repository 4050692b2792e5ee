"""What a server is given, where it may be, and what becomes of its secrets."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.mounted import CHOICES, SCRIPT, tools_of
from support.samples import Listener
from support.server import eventually, ok, refused
from toolcell.mounts.access import Access

over_http = pytest.mark.parametrize("remote", ["http"], indirect=True)
TOKEN = "made-up-token-1"
WITHOUT_TOOLS = """
import json, os, sys
about = {"name": "odd", "version": "1"}
result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
os._exit(0)
"""


def told(user):
    return ok(user.call("crm_look", {"do": "tell"}))["result"]


def test_a_program_gets_only_its_environment_and_not_the_data_folder(remote, server, admin):
    remote.mount(admin, env={"MODE": "production", "API_KEY": TOKEN})
    assert sorted(told(admin)["env"]) == ["API_KEY=[redacted]", "MODE=production"]
    pid = server.process.pid
    key = server.data / "secret.key"
    assert key.exists()
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"CANARY": "1"}) as neighbour:
        for path in (key, f"/proc/{pid}/root{key}", f"/proc/{neighbour.pid}/environ"):
            refused(admin.call("crm_look", {"do": "read", "value": str(path)}), "execution_failed")
    ok(admin.call("crm_look", {"do": "read", "value": str(remote.folder / "tools.json")}))


def test_plain_words_under_an_odd_name_are_hidden_in_errors_and_beside_that_name(remote, admin):
    remote.mount(admin, env={"DOOR": "open sesame"})
    assert told(admin)["env"] == ["DOOR=[redacted]"]
    failed = admin.call("crm_look", {"do": "raise", "value": "open sesame is wrong"})
    assert refused(failed, "execution_failed")["message"] == "[redacted] is wrong"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Ali Baba said open sesame.", "Ali Baba said open sesame."),
        ({"title": "open sesame"}, {"title": "open sesame"}),
        ({"x-door": "open sesame"}, {"x-door": "[redacted]"}),
        ('{"X_DOOR": "open sesame"}', '{"X_DOOR": "[redacted]"}'),
        ("x-door=open%20sesame", "x-door=[redacted]"),
    ],
)
def test_a_result_keeps_such_words_unless_it_names_them(said, shown):
    assert Access(headers={"X-Door": "open sesame"}).redactor().value(said) == shown


@pytest.mark.parametrize("values", [("hunter2!x", "other9!zz"), ("open sesame", "let me in")])
def test_headers_whose_names_differ_only_in_case_are_both_hidden(values):
    redactor = Access(headers=dict(zip(["X-Door", "x-door"], values, strict=True))).redactor()
    assert [redactor.text(f"x-door: {value}") for value in values] == ["x-door: [redacted]"] * 2
    assert redactor.value({"x-door": ", ".join(values)}) == {"x-door": "[redacted], [redacted]"}


def test_a_header_that_is_named_in_capitals_is_found_in_lower_case():
    redactor = Access(headers={"DOOR": "open sesame"}).redactor()
    assert redactor.value({"door": "open sesame"}) == {"door": "[redacted]"}


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"TENANT": "acme-prod"}, {"tenant": "acme-prod", "note": "Tenant: acme-prod"}),
        ({"TARGET": "develop"}, "TARGET=development"),
        ({"ENABLED_TOOLS": "create_or_update_file"}, {"name": "create_or_update_file"}),
        ({"COMPANY": "Bank of New York"}, "Paid to Bank of New York."),
    ],
)
def test_an_ordinary_result_that_mentions_a_setting_is_unchanged(env, said):
    assert Access(env=env).redactor().value(said) == said


def test_an_error_is_still_read_when_a_setting_is_one_of_mcps_own_words(remote, admin):
    remote.mount(admin, env={"SCOPE": "content"})
    result = '{"isError": true, "content": [{"type": "text", "text": "No content here."}]}'
    failed = admin.call("crm_look", {"do": "result", "value": result})
    assert refused(failed, "execution_failed")["message"] == "No [redacted] here."


def test_no_program_outlives_a_killed_service_and_none_starts_before_it_is_needed(
    remote, start_server
):
    server = start_server()
    admin = server.user("admin")
    remote.mount(admin)
    pid = told(admin)["pid"]
    server.kill()
    stat = Path(f"/proc/{pid}/stat")
    eventually(lambda: not stat.exists() or ") Z" in stat.read_text())
    server.start()
    assert len(remote.seen("initialize")) == 1
    assert told(admin)["pid"] != pid


def test_a_service_with_no_mounted_server_does_not_import_the_sdk(tmp_path):
    script = f"""
        import asyncio, pathlib, sys
        import toolcell.server
        from toolcell.policy import make_policy
        from toolcell.service import Settings, open_service

        async def main():
            settings = Settings(pathlib.Path({str(tmp_path)!r}), make_policy(), "bubblewrap")
            async with open_service(settings) as service:
                await service.mounts.links.tend()

        asyncio.run(main())
        print(sorted({{"mcp", "mcp_types", "httpx2", "toolcell.mounts"}} & set(sys.modules)))
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert printed == "['toolcell.mounts']\n"


@over_http
def test_a_credential_is_sent_and_never_comes_back(remote, server, admin):
    url = f"{remote.address['url']}?api_key=made-up-key-2"
    given = {"auth": {"type": "bearer", "token": TOKEN}, "headers": {"X-Org-Key": "made-up-key-3"}}
    remote.mount(admin, url=url, **given)
    headers = told(admin)["headers"]
    assert (headers["authorization"], headers["x-org-key"]) == ("Bearer [redacted]", "[redacted]")
    failed = admin.call("crm_look", {"do": "raise", "value": TOKEN})
    assert refused(failed, "execution_failed")["message"] == "[redacted]"
    shown = ok(admin.get("/admin/mcp-servers/crm"))
    assert shown["url"].endswith("?api_key=[redacted]") and "made-up" not in str(shown)
    assert "made-up" not in admin.get("/admin/record").text + server.log.read_text()
    assert not [each for each in server.data.glob("*.db*") if b"made-up-key" in each.read_bytes()]

    remote.mount(admin, url=shown["url"])  # what was shown keeps what was stored
    assert told(admin)["headers"] == headers and len(remote.seen("initialize")) == 1
    moved = remote.put(admin, url="http://127.0.0.1:1/mcp")
    assert "does not follow" in refused(moved, "invalid_request")["message"]


@over_http
def test_a_connection_lends_its_credential_to_its_own_host_only(remote, admin):
    def define(base_url):
        auth = {"type": "bearer", "token": TOKEN}
        ok(admin.put("/admin/connections/api", json={"base_url": base_url, "auth": auth}))

    define("http://127.0.0.1:1")
    error = refused(remote.put(admin, connection="api"), "invalid_request")
    assert "another host" in error["message"] and not remote.seen("initialize")
    define(f"http://127.0.0.1:{remote.port}/v1")
    remote.mount(admin, connection="api")
    assert told(admin)["headers"]["authorization"] == "Bearer [redacted]"


@over_http
def test_a_redirect_is_followed_only_within_the_origin(remote, admin):
    remote.mount(admin, url=f"http://127.0.0.1:{remote.port}/moved?/mcp")
    ok(admin.call("crm_look"))
    with Listener() as other:
        moved = remote.put(admin, url=f"http://127.0.0.1:{remote.port}/moved?{other.url}")
        assert "307" in refused(moved, "invalid_request")["message"] and not other.connections


@over_http
def test_a_private_address_must_be_allowed(remote, admin):
    error = refused(remote.put(admin, allow_private=False), "invalid_request")
    assert "allow_private" in error["message"] and not (remote.folder / "seen").read_text()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": ["no-such-program"]}, "there is no program 'no-such-program'"),
        ({"command": SCRIPT, "env": {"A": "b"}}, "IndexError"),
        (
            {
                "command": ["/bin/sh", "-c", 'echo "bad $API_KEY" >&2; exit 4'],
                "env": {"API_KEY": TOKEN},
            },
            "status 4. It said: bad [redacted]",
        ),
        ({"command": ["/bin/sh", "-c", "exec <&- >&- 2>&-; /bin/sleep 0.1; exit 5"]}, "status 5"),
        ({"command": [sys.executable, "-c", WITHOUT_TOOLS]}, "its listing has no list of tools"),
        ({"command": ["/bin/sh"], "cwd": "/no/such/folder"}, "/no/such/folder"),
        ({"command": ["x"], "url": "http://127.0.0.1:1"}, "either `url` or `command`"),
        ({"url": "http://127.0.0.1:1", "env": {"A": "b"}}, "`env` goes with `command`"),
        ({"command": ["x"], "timeout_ms": 10**9}, "max_timeout_ms"),
    ],
)
def test_a_mount_that_fails_says_why_and_saves_nothing(admin, fields, cause):
    error = refused(admin.put("/admin/mcp-servers/crm", json=fields), "invalid_request")
    assert cause in error["message"]
    refused(admin.get("/admin/mcp-servers/crm"), "not_found")


def test_a_server_of_the_2026_revision_can_be_mounted(server, admin, agent):
    """The service's own endpoint is one, and it also announces changes."""
    agent.add("def double(n: int) -> int:\n    return 2 * n")
    address = {"url": f"{server.url}/mcp", "allow_private": True}
    refusal = refused(admin.put("/admin/mcp-servers/own", json=address), "invalid_request")
    assert "401" in refusal["message"]
    address["auth"] = {"type": "bearer", "token": agent.token}
    tools_of(
        admin.put("/admin/mcp-servers/own", json=address | {"tools": {"double": CHOICES["look"]}})
    )
    assert ok(agent.call("own_double", {"n": 4}))["result"]["result"] == 8
    agent.add("def double(m: int) -> int:\n    return 2 * m")
    eventually(lambda: ok(agent.get("/tools/own_double"))["tool"]["quarantined"])


@pytest.mark.parametrize(
    ("access", "secrets"),
    [
        ({"command": ["pg", "postgres://app:p%40ssword@db/shop"]}, {"p%40ssword", "p@ssword"}),
        ({"command": ["x", "--api-key", "abcdef", "--token=ghijkl"]}, {"abcdef", "ghijkl"}),
        ({"command": ["x", "--header", "Authorization: Bearer abcdefg"]}, {"abcdefg"}),
        ({"url": "https://a.invalid/s/a1b2c3d4e5f6a7b8c9d0/mcp"}, {"a1b2c3d4e5f6a7b8c9d0"}),
        ({"env": {"GH": "ghp_a1b2c3d4e5f6a7b8c9d0"}}, {"ghp_a1b2c3d4e5f6a7b8c9d0"}),
        ({"env": {"HEADERS": '{"Authorization": "Bearer abcdefg"}'}}, {"abcdefg"}),
        ({"env": {"API_KEY_PROD": "abcdef", "TOKEN_FILE": "/run/it"}}, {"abcdef"}),
        ({"env": {"LOGIN": "Tr0ub4dor", "DB": "shop2027"}}, {"Tr0ub4dor"}),
        ({"env": {"A": "0b7e-41c2-9f", "B": "wJal/K7MD+bPx"}}, {"0b7e-41c2-9f", "wJal/K7MD+bPx"}),
        ({"headers": {"X-Acme": "xKjhQwErTy", "X-Tenant": "acme-prod"}}, {"xKjhQwErTy"}),
        ({"env": {"HOOK": "https://a.invalid/T1/a1b2c3d4e5f6a7b8"}}, {"a1b2c3d4e5f6a7b8"}),
        ({"env": {"DOOR": "my horse has staples"}}, {"my horse has staples"}),
        ({"headers": {"X-Door": "My-Horse-Has-Staples"}}, {"My-Horse-Has-Staples"}),
        ({"env": {"TEAM_NAME": "Sales and Customer Care", "SETS": "repos,issues,a,b"}}, set()),
        ({"env": {"A": "Zoë Smith", "B": "db1.invalid:5432", "C": "/srv/2", "D": "30000"}}, set()),
        ({"command": ["x", "--no-auth", "/srv/docs"], "env": {"PROJECT_KEY": "BACKEND"}}, set()),
        ({"env": {"PATH": "/usr/local/bin:/usr/bin", "REGION": "eu-central-1"}}, set()),
        ({"command": ["npx", "-y", "@scope/server-filesystem@2026.8.31", "/srv/docs"]}, set()),
    ],
)
def test_secrets_are_told_from_settings(access, secrets):
    assert set(Access(**access).secrets) == secrets
