"""Whatever is sent to any route, the reply is no 5xx, is in the envelope, and fits the spec.

Nothing generated may reach beyond the test: code is submitted as an agent, no dependency is ever
allowed, and each URL that the service might contact is replaced by the test's own listener.
"""

import os
import re
import traceback
from urllib.parse import quote

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from support.samples import ECHO, Listener
from support.server import ok, refused

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))  # for each route
SUBMITS = ("POST /tools", "POST /packages", "POST /dispatch")
LEFT_OUT = (
    "POST /admin/dependencies/{name}/allow",  # `deny` takes the same way
    "PUT /admin/mcp-servers/{name}",  # these two would run a generated command
    "POST /admin/mcp-servers",
)
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
AWKWARD = ["a\0b", "", " ", "%", "²", "٣", "a\nb", "x" * 5000, "9" * 30, 1 << 31, 10**30, -1, 1e308]


def known_things(admin, agent, url):
    """Real values by the name of a parameter or field, so that requests get past `not_found`."""
    version = agent.add(ECHO)
    agent.add(ECHO.replace("echo", "post"), mode="write", static_params=[])
    call = ok(agent.call("echo", {"text": "a"}))
    asked = refused(agent.call("post", {"text": "a"}, key="k"), "approval_required")
    value, file = call["provenance"]["value_id"], agent.upload("a.txt", b"a")["id"]
    ok(admin.put("/admin/connections/crm", json={"base_url": url, "allow_private": True}))
    files = [
        {"path": "package.toml", "content": 'name = "kit"\ndescription = "A kit."'},
        {"path": "tools/echo.py", "content": ECHO},
    ]
    ok(agent.post("/packages", json={"files": files}))
    return {
        "tool": ["echo", "post"],
        "name": ["crm", "echo", "toolcell"],
        "source": [ECHO],
        "version": ["1", version["digest"]],
        "version_id": [version["id"]],
        "against": [version["id"]],
        "call_id": [call["call_id"]],
        "value_id": [value],
        "file_id": [file],
        "node_id": [value, file, call["call_id"]],
        "approval_id": [asked["details"]["approval_id"]],
        "slot": ["echo.text"],
        "package": ["kit"],
        "wait": [0],
    }


def vary(dice, value, known, url, name=""):
    """Swap some of the generated leaves for real values, and some for awkward ones."""
    if name.endswith("url"):
        return url
    if isinstance(value, dict):
        odd = {"a\0": 1} if dice.random() < 0.03 else {}
        return {key: vary(dice, item, known, url, key) for key, item in value.items()} | odd
    if isinstance(value, list):
        return [vary(dice, item, known, url, name) for item in value]
    if name in known and (name == "wait" or dice.random() < 0.7):
        return dice.choice(known[name])
    return dice.choice(AWKWARD) if dice.random() < 0.2 else value


def fuzz(operation, users, known, url):
    cases = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)
    statuses = set()

    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        derandomize="FUZZ_EXAMPLES" not in os.environ,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.randoms(use_true_random=True))
    def check(case, dice):
        path = vary(dice, case.path_parameters or {}, known, url)
        case.path_parameters = {
            name: quote(str(item) or "-", safe="%") for name, item in path.items()
        }
        case.query = vary(dice, case.query or {}, known, url)
        case.body = vary(dice, case.body, known, url) if isinstance(case.body, dict) else case.body
        for user in users:
            headers = {"Authorization": f"Bearer {user.token}"}
            headers |= {"Toolcell-As": "agent"} if operation.label in SUBMITS else {}
            response = case.call_and_validate(headers=headers, checks=CHECKS)
            statuses.add(response.status_code)
            assert response.status_code < 400 or response.json()["ok"] is False

    check()
    return statuses


def test_no_request_gets_a_reply_outside_the_spec(start_server, database_url):
    server = start_server(database=database_url, policy={"dependencies": {"allowed": []}})
    spec = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [each.ok() for each in spec.get_all_operations()]
    faults, served = {}, 0
    with Listener() as listener:
        for number, operation in enumerate(operations):
            if operation.label in LEFT_OUT:
                continue
            if number == 0 or operations[number - 1].method.upper() != "GET":
                users = [server.user(role, role, f"w{number}") for role in ("agent", "admin")]
                known = known_things(users[1], users[0], listener.url)
            try:
                served += min(fuzz(operation, users, known, listener.url)) < 300
            except (Exception, BaseExceptionGroup) as error:
                faults[operation.label] = "".join(traceback.format_exception(error))[-900:]
    traces = set(re.findall(r'"trace":".*(.{300})"', server.log.read_text()))
    assert not (faults or traces), "\n\n".join([*map("\n".join, faults.items()), *traces])
    print(f"{served} of {len(operations)} routes answered at least one request with success")
    assert served > len(operations) * 0.7
