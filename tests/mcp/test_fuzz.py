"""Whatever is sent to /mcp, the reply is within the protocol, and the next honest call is right.

Nothing generated is installed or run: in code, generated text is only ever a comment. The
workspace has no connection and no mounted server, so there is no address to reach.
"""

import json
import re
from collections import Counter
from copy import deepcopy
from functools import partial

import mcp_types as types
import pytest
from mcp_types import methods
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from support.console import ask
from support.fuzzing import EXAMPLES, Fuzzer, Raw, dumps, on_databases, pin
from support.packages import push
from support.samples import ECHO
from support.server import ok
from toolcell.management_tool.actions import ACTIONS

pytestmark = on_databases

METHODS = sorted({name for name, _ in (*methods.CLIENT_REQUESTS, *methods.CLIENT_NOTIFICATIONS)})
CLIENT = {"name": "fuzz", "version": "1"}
HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
ODD_HEADERS = {
    "accept": ["*/*", "application/json", "text/event-stream"],
    "content-type": ["text/plain", "application/json; charset=utf-16"],
    "mcp-protocol-version": [*KNOWN_PROTOCOL_VERSIONS, "2099-01-01"],
    "mcp-session-id": ["0" * 32],
    "mcp-method": METHODS,
    "mcp-name": ["=?base64?ZWNobw==?=", "=?base64?/w==?=", "=?base64?*?="],
    "mcp-param-text": ["a"],
    "last-event-id": ["1"],
    "prefer": ["respond-async", "wait=0", "wait=" + "9" * 5000],
    "origin": ["null", "http://["],
    "toolcell-as": ["agent"],
    "authorization": ["Bearer", "Bearer tc_"],
    "traceparent": ["00-" + "1" * 32 + "-" + "1" * 16 + "-01"],
}
KEEP = "def keep(value) -> object:\n    return value"
NOTE = "def note(to: str, action: str = '') -> None: ..."


@pytest.fixture
def known(agent, admin):
    """Real values by the name of a field, so that requests get past `not_found`."""
    for source in (ECHO, KEEP):
        agent.add(source)
    agent.add(NOTE, mode="write", static_params=[])
    call, file = ok(agent.call("echo", {"text": "é"})), agent.upload("a.txt", "é".encode())["id"]
    answered = [ask(agent, "note", {"to": "a"}, key=key) for key in "ab"]  # so that none waits
    for approval, answer in zip(answered, ("approve", "deny"), strict=True):
        ok(admin.post(f"/admin/approvals/{approval}/{answer}"))
    ok(
        push(
            agent, "", {"skills/a/SKILL.md": "---\ndescription: A.\n---\nB", "skills/a/b": b"\xff"}
        )
    )
    value = call["provenance"]["value_id"]
    ids = [value, file, call["call_id"], *answered, "a.txt", "skill/shop/a", "skill/shop/a/b"]
    return {
        "id": ids,
        "name": ["keep", "note"],
        "code": ["6 * 7"],
        "source": [f"{KEEP}\n{NOTE}"],
        "content": ["a"],
        "query": ["echo text"],
        "arguments": [{"value": {"a": [1, "b"]}}, {"to": "a"}, '{"value": 1}'],
        "refs": [{"value": value}, {"value": [file]}],
        "files": [[{"path": "_a.py", "content": "", "encoding": "text"}]],
        "actions": [{"send": {"mode": "write", "static_params": ["to"]}}],
        "mode": ["read_only", "write"],
        "static_params": [["to"]],
        "derived_from": [[value]],
        "manifest": [{"kind": "function", "function": {"name": "keep"}}],
        "title": ["Keep"],
        "timeout_ms": [60_000],
        "wait": [0],
        "offset": [0, 1],
        "cancel": [True, False],
        "dry_run": [True],
        "only_reference": [True],
        "connections": [["absent"]],
        "uses": [["echo"]],
    }


def as_code(samples, value):
    if not isinstance(value, str) or value in samples:
        return value
    return f"{samples[0]}\n# " + re.sub("[\r\n]", " ", value)


def params_of(method, dice, known):
    uri = "toolcell:///" + dice.choice(known["id"])
    capabilities = {"capabilities": {"roots": {}}, "clientInfo": CLIENT}
    return {
        "initialize": {"protocolVersion": dice.choice(KNOWN_PROTOCOL_VERSIONS), **capabilities},
        "tools/call": {"name": "keep", "arguments": {"value": [1, "a"]}},
        "tools/list": {"cursor": "a"},
        "resources/read": {"uri": uri},
        "resources/subscribe": {"uri": uri},
        "logging/setLevel": {"level": "debug"},
        "subscriptions/listen": {"notifications": {"toolsListChanged": True}},
        "notifications/cancelled": {"requestId": 1, "reason": "a"},
        "notifications/progress": {"progressToken": 1, "progress": 1},
    }.get(method, {})


def message_for(method, params, revision, number=1):
    """A right message, and its headers."""
    meta, headers = {"progressToken": "p"}, HEADERS | {"mcp-protocol-version": revision}
    if revision in MODERN_PROTOCOL_VERSIONS:
        meta |= {types.PROTOCOL_VERSION_META_KEY: revision, types.CLIENT_INFO_META_KEY: CLIENT}
        meta |= {types.CLIENT_CAPABILITIES_META_KEY: {}}
        headers |= {"mcp-method": method, "mcp-name": params.get("name", params.get("uri", "-"))}
    else:
        headers |= {"mcp-session-id": "0" * 32}
    message = {"jsonrpc": "2.0", "method": method, "params": params | {"_meta": meta}}
    return deepcopy(message | ({} if "notifications/" in method else {"id": number})), headers


def exchange(agent, sent, headers, verb="POST"):
    """The responses to a message, a batch or any bytes, once all that came back is checked."""
    body = sent if isinstance(sent, bytes) else dumps(sent).encode()
    context = f"{verb} {headers} {body[:500]}"
    with agent.stream(verb, "/mcp", content=body, headers=headers) as response:
        status, texts = response.status_code, []
        assert status < 500 and "x-evil" not in response.headers, context
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            for line in _lines(response):
                texts += [line[5:]] if line.startswith(b"data:") else []
                if verb == "GET" or b"subscriptions/acknowledged" in line:
                    return []  # these two stay open
        elif response.read():
            texts = [response.content]
    assert all(text.lstrip().startswith(b"{") for text in texts), (status, texts, context)
    replies = [json.loads(text, parse_constant=pytest.fail) for text in texts]
    if status >= 400 and replies and replies[0].get("ok") is False:  # refused before MCP began
        return []
    responses = [each for each in replies if "method" not in each]
    for each in replies:
        assert each["jsonrpc"] == "2.0" and len(each.keys() & {"method", "result", "error"}) == 1
        assert "error" not in each or -32768 <= each["error"]["code"] <= -32000, (each, context)
        assert each.get("error", {}).get("code") != types.INTERNAL_ERROR, (each, context)
    messages = sent if isinstance(sent, list) else [sent]
    asked = [each for each in messages if isinstance(each, dict) and "method" in each]
    if status < 300 and verb == "POST":
        unanswered = [each["id"] for each in asked if "id" in each and type(each["id"]) is not Raw]
        for each in responses:
            if each["id"] in unanswered:
                unanswered.remove(each["id"])
        assert len(unanswered) <= sum(each["id"] is None for each in responses), (replies, context)
    return responses


def _lines(response):
    """Not `iter_lines`, which also splits at U+2028."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = re.split(rb"[\r\n]", rest + chunk)
        yield from lines


def check_an_honest_call(agent, dice):
    text = dice.text().encode(errors="replace").decode()
    params = {"name": "echo", "arguments": {"text": text}}
    message, headers = message_for("tools/call", params, dice.choice(KNOWN_PROTOCOL_VERSIONS))
    [response] = exchange(agent, message, headers)
    result = types.CallToolResult.model_validate(response["result"])
    assert (
        result.structured_content["result"] == text == json.loads(result.content[0].text)["result"]
    )


def test_every_method_with_damaged_messages_and_headers(server, agent, known):
    fuzzer, served = Fuzzer(server), Counter()

    def check(method, dice):
        revision = dice.choice([*KNOWN_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS * 3])
        message, headers = message_for(method, params_of(method, dice, known), revision)
        for _ in range(dice.choice((0, 1, 1, 1, 2))):
            dice.damage(message)
        if dice.chance(0.4):
            name = dice.choice([*ODD_HEADERS])
            headers[name] = dice.choice([*ODD_HEADERS[name], dice.header(), dice.header()])
        if dice.chance(0.1):
            del headers[dice.choice([*headers])]
        verb = dice.choice(("GET", "DELETE", "PUT", "OPTIONS")) if dice.chance(0.08) else "POST"
        if dice.chance(0.08):
            text = dumps(message)
            cut = dice.randrange(len(text))
            text = text[:cut] + dice.text() + dice.choice(("", text[cut:]))
            message = text.encode(dice.choice(("utf-8", "utf-16")), "surrogatepass")
        served.update(
            method for each in exchange(agent, message, headers, verb) if "result" in each
        )
        check_an_honest_call(agent, dice)

    for method in [*METHODS, "no/such"]:
        fuzzer.run(method, partial(check, method))
    fuzzer.check_no_faults()
    print(
        f"{fuzzer.examples:,} messages to {len(METHODS)} methods; {served.total():,} got a result"
    )
    assert len(served) >= 4


def test_batches(server, agent, known):
    fuzzer, sizes = Fuzzer(server), []

    def check(dice):
        batch = [
            message_for(method, params_of(method, dice, known), "2025-03-26", dice.randrange(9))[0]
            for method in dice.choices(METHODS, k=dice.randrange(7))
        ]
        for _ in range(dice.randrange(3)):
            dice.damage(batch)
        sizes.append(len(exchange(agent, batch, HEADERS)))
        check_an_honest_call(agent, dice)

    fuzzer.run("a batch", check, 3 * EXAMPLES)
    fuzzer.check_no_faults()
    print(f"{fuzzer.examples:,} batches, with {sum(sizes):,} responses")
    assert max(sizes) > 1


def test_every_action_of_the_management_tool(server, agent, known):
    fuzzer, served = Fuzzer(server), Counter()
    pins = {name: partial(as_code, known[name]) for name in ("code", "source")}
    pins["files"] = lambda files: pin(files, content=partial(as_code, [""]))

    def check(action, dice):
        fields = {
            name: deepcopy(dice.choice(known[name])) if name in known else dice.value()
            for name, field in ACTIONS[action].model_fields.items()
            if field.is_required() or dice.chance(0.5 if name == "arguments" else 0.15)
        }
        for _ in range(dice.choice((0, 1, 1, 1, 2))):
            dice.damage(fields)
        params = {"name": "toolcell", "arguments": {"action": action} | pin(fields, **pins)}
        message, headers = message_for("tools/call", params, dice.choice(KNOWN_PROTOCOL_VERSIONS))
        [response] = exchange(agent, message, headers)
        if "result" in response:
            result = types.CallToolResult.model_validate(response["result"])
            body = result.structured_content
            assert json.loads(result.content[0].text) == body, dumps(params)
            assert body["ok"] or body["error"]["code"] != "internal_error", dumps(params)
            served[action] += body["ok"]
        else:  # only what is not JSON at all gets no answer that a model can read
            assert response["error"]["code"] == types.PARSE_ERROR, (response, dumps(params))
        check_an_honest_call(agent, dice)

    for action in ACTIONS:
        fuzzer.run(action, partial(check, action), 2 * EXAMPLES)
    fuzzer.check_no_faults()
    print(f"{fuzzer.examples:,} calls of {len(ACTIONS)} actions; {served.total():,} succeeded")
    assert len(+served) > len(ACTIONS) / 2
