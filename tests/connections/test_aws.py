"""Signature Version 4, checked by botocore. Its clients here never reach a socket."""

from datetime import UTC, datetime

import botocore.session
import httpx
import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from support.mock_api import MockApi
from support.server import eventually, ok
from toolcell.connections import aws
from toolcell.connections.definition import AwsSigV4, ConnectionSpec
from toolcell.connections.request import RequestHead, admit
from toolcell.connections.transport import Response
from toolcell.errors import ToolcellError

BASE = "https://aws.invalid"
KEYS = {
    "type": "aws_sigv4",
    "access_key_id": "EXAMPLEKEYID",
    "secret_access_key": "canary/Secret+0123456789",
    "session_token": "canary-session-token",
    "region": "eu-west-1",
}
DEFINITION = ConnectionSpec.model_validate(
    {
        "base_url": BASE,
        "reads": ["GET /**", "POST / Action=Get*", "POST / X-Amz-Target:*.GetItem|*.List*"],
        "writes": [{"route": "POST /", "targets": []}, {"route": "PUT /b/{key+}", "targets": []}],
    }
)


class Built(Exception):
    pass


@pytest.fixture(scope="module")
def built():
    """What a client with a made-up key would send, as the connection admits it."""
    session = botocore.session.Session(
        {"profile": (None, None, None, None)}
        | dict.fromkeys(("config_file", "credentials_file"), (None, None, "/dev/null", None))
    )
    session.set_credentials("made-up", "made-up", "made-up")

    def stop(request, **_):
        raise Built(request)

    def build(service, operation, **parameters):
        config = Config(s3={"addressing_style": "path"}, defaults_mode="legacy")
        client = session.create_client(service, "us-east-1", endpoint_url=BASE, config=config)
        client.meta.events.register("before-send", stop)
        with pytest.raises(Built) as caught:
            getattr(client, operation)(**parameters)
        [sent] = caught.value.args
        headers = {k: v.decode() if isinstance(v, bytes) else v for k, v in sent.headers.items()}
        body = sent.body.read() if hasattr(sent.body, "read") else sent.body or b""
        head = RequestHead("aws", sent.method, sent.url.removeprefix(BASE), headers)
        return admit(head, body.encode() if isinstance(body, str) else body, DEFINITION)

    return build


def assert_botocore_agrees(service, method, url, headers, body):
    headers = {name.lower(): value for name, value in headers.items()}
    names = headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    assert {name for name in headers if name.startswith("x-amz")} | {"host"} <= set(names)
    request = AWSRequest(method, str(url), {name: headers[name] for name in names}, body)
    request.context["timestamp"] = headers["x-amz-date"]
    keys = Credentials(KEYS["access_key_id"], KEYS["secret_access_key"])
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(keys, service, KEYS["region"])
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert headers["authorization"].endswith(f"Signature={signer.signature(text, request)}")
    assert f"Credential={signer.scope(request)}," in headers["authorization"]
    assert headers["x-amz-security-token"] == KEYS["session_token"]


@pytest.mark.parametrize(
    ("service", "operation", "parameters", "writes"),
    [
        ("s3", "list_objects_v2", {"Bucket": "b", "Prefix": "a b/ü+", "Delimiter": "/"}, False),
        ("s3", "get_object", {"Bucket": "b", "Key": "2026/a b+ü~(1).csv"}, False),
        ("s3", "get_object_tagging", {"Bucket": "b", "Key": "k"}, False),
        ("s3", "put_object", {"Bucket": "b", "Key": "a/b", "Body": b"\r\n0\r\n" * 300_000}, True),
        ("dynamodb", "get_item", {"TableName": "abc", "Key": {"id": {"S": "1"}}}, False),
        ("dynamodb", "delete_table", {"TableName": "abc"}, True),
        ("sqs", "list_queues", {}, False),
        ("sts", "get_caller_identity", {}, False),
        ("sns", "publish", {"TopicArn": "arn:aws:sns:t", "Message": '{"Action": "Get"}'}, True),
        ("lambda", "get_function", {"FunctionName": "arn:aws:lambda:f"}, False),
    ],
)
def test_an_sdk_request_is_sorted_and_signed(built, service, operation, parameters, writes):
    request = built(service, operation, **parameters)
    assert bool(request.writes) == writes
    assert "made-up" not in str(request.headers) and "x-amz-date" not in request.headers
    assert request.body == parameters.get("Body", request.body)
    auth, now = AwsSigV4(**KEYS, service=service), datetime.now(UTC)
    url, headers = aws.signed(auth, request.method, request.url, request.headers, request.body, now)
    assert url == request.url
    assert_botocore_agrees(service, request.method, url, headers, request.body)


def test_a_trailing_checksum_becomes_a_header(built):
    request = built("s3", "put_object", Bucket="b", Key="k", Body=b"hello")
    assert request.headers["x-amz-checksum-crc32"] == "NhCmhg=="
    assert "content-encoding" not in request.headers


@pytest.mark.parametrize("body", [b"5\r\nhell\r\n0\r\n\r\n", b"5\r\nhello\r\n", b"hello"])
def test_a_broken_chunked_body_is_refused(body):
    headers = {"Content-Encoding": "aws-chunked", "X-Amz-Date": "now"}
    with pytest.raises(ToolcellError, match="aws-chunked body is broken"):
        admit(RequestHead("aws", "PUT", "/b/k", headers), body, DEFINITION)


@pytest.mark.parametrize("key", ["a/%2e%2e/b", "a//b", "a%5Cb", "a%00"])
def test_a_key_that_could_leave_its_folder_is_refused(key):
    with pytest.raises(ToolcellError, match="a path may have no"):
        admit(RequestHead("aws", "PUT", f"/b/{key}", {}), b"", DEFINITION, s3=True)


@pytest.mark.parametrize("header", ["Range", "Content-Encoding", "X-Amz-Meta-A"])
def test_only_s3_takes_the_headers_of_an_object(header):
    head = RequestHead("aws", "PUT", "/b/k", {header: "a"})
    assert admit(head, b"", DEFINITION, s3=True).headers[header.lower()] == "a"
    with pytest.raises(ToolcellError, match=header.lower()):
        admit(head, b"", DEFINITION)


def test_a_checksum_goes_with_the_body_that_it_described():
    headers = [(b"x-amz-crc32", b"1")]
    assert headers[0] in Response(200, headers, b"plain").redacted(("secret",)).headers
    assert headers[0] not in Response(200, headers, b"a secret").redacted(("secret",)).headers


def test_a_tool_is_signed_for_and_sees_no_key(admin, agent):
    with MockApi() as api:
        api.connect(admin, auth=KEYS | {"service": "s3"})
        api.routes["/v1/a%20b%21"] = lambda seen: (200, {}, str(seen.headers).encode())
        api.add_tool(agent, "return requests.get(API + '/a b!', params={'q': 'x y'}).text")
        echo = ok(agent.call("use", {}))["result"]
    [seen] = api.seen
    assert seen.target == "/v1/a%20b%21?q=x%20y"
    assert_botocore_agrees("s3", "GET", httpx.URL(api.origin + seen.target), seen.headers, b"")
    assert "x-amz-security-token: [redacted]" in echo and "canary" not in echo


def test_a_mounted_server_is_signed_for_too(admin):
    with MockApi() as api:
        api.connect(admin, auth=KEYS | {"service": "lambda"}, grant={})
        server = {"url": api.url, "allow_private": True, "connection": "helpdesk"}
        admin.put("/admin/mcp-servers/signed", json=server)
        eventually(lambda: api.seen)
        admin.delete("/admin/mcp-servers/signed")
    seen = api.seen[0]
    assert_botocore_agrees("lambda", "POST", api.url, seen.headers, seen.body)
