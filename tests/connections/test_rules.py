"""The checks on paths, targets, addresses and echoes, with a stub resolver and no server."""

import asyncio
import ssl
import zlib

import httpx
import pytest
from pydantic import ValidationError

from support.certificates import self_signed
from support.mock_api import MockApi
from toolcell.caller import operator
from toolcell.connections.definition import ConnectionSpec, NewConnection
from toolcell.connections.headers import headers_to_send
from toolcell.connections.request import RequestHead, admit
from toolcell.connections.targets import check_targets
from toolcell.connections.transport import NoResponse, Transport, refuse_address
from toolcell.errors import ToolcellError
from toolcell.policy import make_policy
from toolcell.tools.targets import SlotValues

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
SLOTS = SlotValues(["zoe", 7])
BASE = "https://api.invalid/v1"
DEFINITION = ConnectionSpec.model_validate(
    {
        "base_url": BASE,
        "writes": [
            {"route": "POST /send", "targets": ["to", "reply_to?"], "allow": {"to": ["ops"]}},
            {"route": "POST /nested", "targets": ["message.to"]},
            {"route": "GET /close/{ticket}", "targets": ["ticket"]},
            {"route": "POST /*", "targets": []},
        ],
    }
)


def admitted(request, body="", kind=JSON):
    method, path = request.split(" ", 1)
    return admit(
        RequestHead("api", method, path, {"Content-Type": kind}), body.encode(), DEFINITION
    )


@pytest.mark.parametrize(
    "path",
    [
        *("/a/../b", "/a/%2E%2e/b", "/a/%252e%252e/b", "/a/..;/b", "/a/%EF%BC%8E%EF%BC%8E/b"),
        *("//other.invalid/a", "/a%2fb", "/a\\b", "/a%00", "/a%3F/b", "/a/%c0%ae", "/a#b"),
        *(".other.invalid/a", "@other.invalid/a", "2/a", "/a HTTP/1.1\r\nHost: other.invalid"),
        *("/a?_method=DELETE", "/a?x=1;%5Fmethod=PUT", "/CLOSE/7"),
    ],
)
def test_a_path_that_could_be_read_two_ways_is_refused(path):
    with pytest.raises(ToolcellError, match="refuses"):
        admitted(f"GET {path}")


@pytest.mark.parametrize(
    "path", ["", "/", "?q=1", "/a/", "/caf%C3%A9%20x/a.b", "/u/a@b:run?next=/../x&f[a]=100%25"]
)
def test_an_ordinary_path_is_sent_unchanged(path):
    assert str(admitted(f"GET {path}").url) == BASE + path


def test_what_differs_between_two_attempts_of_an_sdk_is_not_sent():
    def sent(n):
        given = {
            "User-Agent": f"Boto3/1.45 os/linux#6.{n} m/Z,{n} slackclient/3.53 Linux/6.{n}",
            **dict.fromkeys(("Date", "Idempotency-Key", "amz-sdk-invocation-id"), str(n)),
            **dict.fromkeys(("X-Stainless-Retry-Count", "X-Stripe-Client-Telemetry"), str(n)),
        }
        return headers_to_send(given, httpx.URL("https://api.invalid"), (), ())

    assert sent(1) == sent(2) == {"user-agent": "Boto3/1.45 slackclient/3.53"}


def test_a_route_marked_as_a_write_is_never_a_read():
    assert admitted("GET /close/7/").writes and not admitted("GET /open/7").writes
    for request in ("HEAD /close/7", "POST /SEND", "POST /send.json"):
        with pytest.raises(ToolcellError, match="could be taken for"):
            admitted(request)


@pytest.mark.parametrize(
    ("line", "body", "kind"),
    [
        ("POST /send", '{"to": "zoe", "text": "to=eve", "reply_to": null}', JSON),
        ("POST /send", '{"to": ["zoe", "ops", 7], "meta": {"a": []}}', JSON + "; charset=UTF-8"),
        ("POST /send", "to%5B%5D=zoe&to[1]=7&text=h%C3%A9+x", FORM),
        ("POST /send?to=ops", "", JSON),
        ("POST /nested", '{"message": [{"to": "zoe", "text": "x"}]}', JSON),
        ("GET /close/7", "", JSON),
    ],
)
def test_a_target_may_be_a_static_slot_or_an_allow_list_member(line, body, kind):
    assert any(check_targets(admitted(line, body, kind), operator(), SLOTS)[0].values())


@pytest.mark.parametrize(
    ("line", "body", "kind"),
    [
        ("POST /send", '{"to": "eve"}', JSON),
        ("POST /send", '{"to": "zoe,eve"}', JSON),
        ("POST /send", '{"to": ["zoe", "eve"]}', JSON),
        ("POST /send", '{"to": 7.0}', JSON),
        ("POST /send", '{"to": null}', JSON),
        ("POST /send", '{"text": "to all"}', JSON),
        ("POST /send", '{"to": "eve", "t\\u006f": "zoe"}', JSON),
        ("POST /send", '{"to": "zoe", "TO": "eve"}', JSON),
        ("POST /send", '{"to": "zoe", "replyTo": "eve"}', JSON),
        ("POST /send", '{"to": "zoe", "reply_to": "ops"}', JSON),
        ("POST /send", '{"to": "zoe", "reply_to": {"eve": null}}', JSON),
        ("POST /send", '{"to": {"555": "zoe"}}', JSON),
        ("POST /send", '[{"to": "zoe"}, {"to": "eve"}]', JSON),
        ("POST /send", '{"to": "zoe"} {"to": "eve"}', JSON),
        ("POST /send?to=eve", '{"to": "zoe"}', JSON),
        ("POST /send?to=zoe", '{"to": "eve"}', "text/plain"),
        ("POST /send?to=zoe", '{"to": "eve",}', JSON),
        ("POST /send", '{"to": "zoe"}', JSON + "; charset=utf-7"),
        ("POST /send", "to=zoe&to=eve", FORM),
        ("POST /send", "to=zoe&to[]=eve", FORM),
        ("POST /send", "to=zoe&reply.to=eve", FORM),
        ("POST /send", "to=zoe&x=1;to=eve", FORM),
        ("POST /send", '{"to":"eve","x":"&to=zoe&"}', FORM),
        ("POST /nested", '{"message": {"to": "zoe"}, "message.to": "eve"}', JSON),
        ("POST /nested?message[to]=zoe", '{"message": "{\\"to\\": \\"eve\\"}"}', JSON),
        ("GET /close/8", "", JSON),
    ],
)
def test_no_spelling_smuggles_another_target(line, body, kind):
    request = admitted(line, body, kind)
    with pytest.raises(ToolcellError) as caught:
        check_targets(request, operator(), SLOTS)
    assert caught.value.code == "fluid_to_static_sink"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"base_url": "api.invalid"}, "give a URL like"),
        ({"base_url": "https://me:secret@api.invalid"}, "goes in `auth`"),
        ({"base_url": BASE + "?key=1"}, "no query"),
        ({"reads": ["/tickets"]}, "METHOD /path"),
        ({"reads": ["GET /**/x"]}, "only last"),
        ({"writes": [{"route": "POST /send"}]}, "targets"),
        ({"writes": [{"route": "POST /a", "targets": [], "allow": {"to": []}}]}, "not a target"),
        ({"writes": [{"route": "POST /a", "targets": ["_"]}]}, "pattern"),
        ({"headers": ["Host"]}, "only the service sets"),
        ({"auth": {"type": "bearer", "token": "a\r\nHost: b"}}, "pattern"),
    ],
)
def test_a_faulty_definition_is_refused_with_its_cause(fields, complaint):
    with pytest.raises(ValidationError, match=complaint):
        NewConnection.model_validate({"base_url": BASE} | fields)


def test_addresses_are_classed_by_where_they_really_lead():
    # Only classed: nothing here opens a socket.
    def objected(address, allow_private=False, exposes_secret=False):
        return refuse_address(address, allow_private=allow_private, exposes_secret=exposes_secret)

    private = ["127.0.0.1", "0.0.0.0", "10.1.2.3", "100.64.0.1", "::1", "fd12::1", "fec0::1"]
    private += ["::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::1"]
    assert all(objected(each) and not objected(each, allow_private=True) for each in private)
    never = ["169.254.0.9", "::ffff:169.254.0.9", "fe80::1", "224.0.0.1"]
    assert all(objected(each, allow_private=True) for each in never)
    assert not objected("11.0.0.1") and "https" in objected("11.0.0.1", exposes_secret=True)


class Stub:
    """A resolver that answers once, so that a second look-up fails the test."""

    def __init__(self):
        self.asked = []

    async def __call__(self, host):
        assert host not in self.asked
        self.asked.append(host)
        return ["127.0.0.1"]


def fetch(*urls, allow_private=True):
    async def each_in_turn():
        transport = Transport(make_policy().connections, Stub())
        options = {"allow_private": allow_private, "has_secret": True, "repeatable": True}
        try:
            return [await transport.send("GET", httpx.URL(url), {}, b"", **options) for url in urls]
        finally:
            await transport.close()

    return asyncio.run(each_in_turn())[-1]


def test_a_name_is_checked_by_its_address_and_then_pinned_to_it():
    with MockApi() as api:
        host = f"api.invalid:{api.server_port}"
        with pytest.raises(ToolcellError, match="private"):
            fetch(f"http://{host}/v1", allow_private=False)
        assert api.seen == []
        fetch(f"http://{host}/v1")
        assert [seen.headers["host"] for seen in api.seen] == [host]


def test_a_certificate_must_prove_the_name_even_where_a_socket_is_open(tmp_path, monkeypatch):
    self_signed(tmp_path / "api.pem", "api.invalid")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "api.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "api.pem")
    with MockApi(tls) as api, pytest.raises(NoResponse, match="certificate"):
        fetch(*(f"https://{host}.invalid:{api.server_port}/{host}" for host in ("api", "other")))
    assert [seen.target for seen in api.seen] == ["/api"]


def test_a_body_is_passed_on_only_if_it_can_be_decompressed():
    with MockApi() as api:
        api.routes["/whole"] = lambda _: (200, {"Content-Encoding": "deflate"}, zlib.compress(b"a"))
        api.routes["/cut"] = lambda _: (200, {"Content-Encoding": "deflate"}, b"x\x9cK")
        api.routes["/odd"] = lambda _: (200, {"Content-Encoding": "br"}, b"a")
        assert fetch(api.origin + "/whole").body == b"a"
        for path in ("/cut", "/odd"):
            with pytest.raises(NoResponse, match="compressed"):
                fetch(api.origin + path)
