"""A tool may write any frame at all. Its call then fails or succeeds, and nothing else suffers."""

import json
import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.samples import ECHO
from support.server import ok
from toolcell.errors import ToolcellError
from toolcell.runners.exchange import GUEST_CODES
from toolcell.schema.check import check_schema
from toolcell.schema.validate import Validator
from toolcell_jail import protocol

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))
FORGER = """
import os, sys
def forge(data):
    frame = sys._getframe()
    while 'channel' not in frame.f_locals:
        frame = frame.f_back
    os.write(frame.f_locals['channel']._channel.fd, bytes.fromhex(data))
    os._exit(0)
"""
TEXT = st.text(max_size=8) | st.sampled_from(["\0", "\ud800", "memory_mb", "#", "a", "a" * 5000])
KEYS = st.sampled_from(["limit", "retry_after", "kind", "approval_id", "record_id", "a", "\0"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
TYPES = st.sampled_from(["string", "integer", "number", "array", "object", "null"])
SCHEMAS = st.recursive(
    st.booleans()
    | st.fixed_dictionaries({"type": TYPES | st.lists(TYPES, unique=True, min_size=1)})
    | st.dictionaries(st.just("$ref"), st.sampled_from(["#", "#/$defs/a", "#/anyOf/0", "#/%"]))
    | st.dictionaries(st.sampled_from(["const", "minimum", "multipleOf", "maxItems"]), ANYTHING)
    | st.dictionaries(st.sampled_from(["pattern", "format", "description"]), TEXT)
    | st.dictionaries(st.sampled_from(["enum", "required"]), st.lists(KEYS, unique=True)),
    lambda inner: (
        st.dictionaries(st.sampled_from(["items", "not", "propertyNames"]), inner)
        | st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1))
        | st.dictionaries(st.sampled_from(["properties", "$defs"]), st.dictionaries(KEYS, inner))
    ),
    max_leaves=6,
)
HEADS = {
    protocol.RESULT: {"warnings": st.lists(TEXT)},
    protocol.PROGRESS: {"message": TEXT, "percent": st.floats()},
    protocol.FAILURE: {
        "code": st.sampled_from([*sorted(GUEST_CODES), "jail_violation", "store_unavailable"]),
        "message": TEXT,
        "details": st.dictionaries(KEYS, ANYTHING),
        "trace": TEXT,
    },
    protocol.REQUEST: {
        "connection": TEXT,
        "method": st.sampled_from(["GET", "POST"]),
        "path": st.text("/.%2fa?@:#\\", max_size=12),
        "headers": st.dictionaries(st.sampled_from(["Host", "Accept", "\0"]), TEXT),
    },
}


def closed(schema):
    return {
        "type": "object",
        "properties": {"a": schema},
        "required": [],
        "additionalProperties": False,
    }


@st.composite
def nearly(draw, fields):
    """An object of these fields, now and then with one of them replaced by anything."""
    found = draw(st.fixed_dictionaries(fields))
    if draw(st.integers(0, 3)) == 3:
        found[draw(st.sampled_from(sorted(fields)))] = draw(ANYTHING)
    return found


SIGNATURES = nearly(
    {"docstring": TEXT, "input_schema": SCHEMAS.map(closed), "output_schema": SCHEMAS.map(closed)}
    | {"static_params": st.just([]), "path_params": st.lists(st.just("a"), max_size=1)}
    | {
        "needs": st.lists(TEXT, max_size=1),
        "warnings": st.lists(TEXT, max_size=1),
        "plan": ANYTHING,
    }
)


def encoded(values):
    return values.map(lambda value: json.dumps(value).encode())


FRAMES = st.one_of(
    *(
        st.builds(protocol.pack, st.just(kind), nearly(fields), encoded(ANYTHING))
        for kind, fields in HEADS.items()
    ),
    st.builds(protocol.pack, st.integers(0, 45), st.dictionaries(KEYS, ANYTHING), st.binary()),
    st.binary(),
)


def fuzzing(times):
    return settings(
        max_examples=EXAMPLES * times,
        deadline=None,
        database=None,
        derandomize="FUZZ_EXAMPLES" not in os.environ,
        suppress_health_check=list(HealthCheck),
    )


def test_no_frames_give_a_fault_a_false_verdict_or_an_unreadable_record(start_server, database_url):
    server = start_server(database=database_url)
    agent, admin = server.user("agent"), server.user("admin")
    agent.add(ECHO)
    agent.add(FORGER + "def forger(data: str):\n    forge(data)")
    forged = protocol.pack(protocol.RESULT, {}, b"7").hex()
    assert ok(agent.call("forger", {"data": forged}))["result"] == 7

    @fuzzing(10)
    @given(st.lists(FRAMES, min_size=1, max_size=3).map(b"".join))
    def in_a_call(data):
        reply = agent.call("forger", {"data": data.hex()}).json()
        assert reply["ok"] or reply["error"]["code"] in {*GUEST_CODES, "grant_required"}
        ok(admin.get(f"/admin/calls/{reply['call_id']}"))
        assert ok(agent.call("echo", {"text": "a"}))["result"] == "a"

    @fuzzing(5)
    @given(encoded(SIGNATURES))
    def in_a_compile(signature):
        data = protocol.pack(protocol.RESULT, {}, signature).hex()
        reply = agent.submit(f"{FORGER}forge({data!r})", name="forged")
        assert not reply.is_server_error
        if reply.is_success:
            assert not agent.call("forged", {"a": [{"a": None}]}).is_server_error
            ok(admin.get("/admin/inbox"))
            for shape in ("neutral", "openai", "gemini"):
                ok(agent.get("/definitions", params={"format": shape}))

    in_a_call()
    in_a_compile()
    assert '"trace"' not in server.log.read_text()


@fuzzing(50)
@given(encoded(SCHEMAS), encoded(ANYTHING))
def test_any_schema_and_value_end_in_a_verdict(schema, value):
    try:
        check_schema(document := closed(json.loads(schema)))
        Validator({}, document).result(b'{"a": %s}' % value)
    except ToolcellError as error:
        assert error.code in ("definition_load_error", "invalid_output")
    except UnicodeEncodeError:  # a frame's JSON holds no lone surrogate
        pass
