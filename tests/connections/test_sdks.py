"""Vendors' SDKs read and write from the jail, with only their base URL changed."""

import json
import threading
from urllib.parse import parse_qsl

import pytest

from support.mock_api import TOKEN, MockApi, as_json
from support.sdks import add_tool, approved
from support.server import ok

GRANT = {"agent": "author", "writes": True}


@pytest.fixture
def server(sdk_server):
    return sdk_server


@pytest.fixture
def agent(user):
    return user("agent", "author")


@pytest.fixture
def api(localhost_tls):
    with MockApi(localhost_tls) as started:
        started.url = f"https://localhost:{started.server_port}"
        yield started


@pytest.fixture
def write(api, agent, approver):
    """The reply of a tool that is approved once. Nothing but retries is worth a warning."""

    def call(source, url=None):
        add_tool(agent, source, mode="write")
        reply = ok(approved(agent, approver, {"url": url or api.url}))
        for warning in reply.get("warnings", ()):
            assert "retries" in warning or "(HTTP 503)" in warning
        assert not reply.get("files")
        return reply["result"]

    return call


def posts(api, path):
    return [seen for seen in api.seen if (seen.method, seen.target) == ("POST", path)]


def routes(*writes):
    return [{"route": route, "targets": []} for route in writes]


@pytest.fixture
def moto(localhost_tls, monkeypatch, tmp_path):
    """Its URL, and the requests that it has seen."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    aws, seen = DomainDispatcherApplication(create_backend_app), []

    def application(environ, start_response):
        seen.append(environ)
        return aws(environ, start_response)

    started = make_server("127.0.0.1", 0, application, threaded=True, ssl_context=localhost_tls)
    threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
    yield f"https://localhost:{started.port}", seen
    started.shutdown()
    started.server_close()


def connect_aws(api, admin, url, service, **rules):
    auth = {"type": "aws_sigv4", "access_key_id": "AKIAEXAMPLE", "secret_access_key": TOKEN}
    auth |= {"region": "us-east-1", "service": service}
    api.connect(admin, base_url=url, auth=auth, grant=GRANT, **rules)


def test_boto3_with_s3(api, moto, admin, write):
    url, seen = moto
    connect_aws(api, admin, url, "s3", writes=routes("PUT /**"))
    source = """
        import boto3, io
        def use(url: str):
            key = {"aws_access_key_id": "x", "aws_secret_access_key": "x"}
            s3 = boto3.client("s3", endpoint_url=url, **key)
            before = s3.list_buckets()["Buckets"]
            s3.create_bucket(Bucket="reports")
            s3.put_object(Bucket="reports", Key="notes", Body=b"none", ContentType="text/plain")
            s3.upload_fileobj(io.BytesIO(b"a,b" * 100_000), "reports", "2027/q 1.csv")
            keys = [each["Key"] for each in s3.list_objects_v2(Bucket="reports")["Contents"]]
            return before, keys, len(s3.get_object(Bucket="reports", Key=keys[0])["Body"].read())
    """
    assert write(source, url) == [[], ["2027/q 1.csv", "notes"], 300_000]
    assert [each["REQUEST_METHOD"] for each in seen].count("PUT") == 3
    assert all("Credential=AKIAEXAMPLE/" in each["HTTP_AUTHORIZATION"] for each in seen)


def test_s3_keeps_any_key_and_any_bytes(api, moto, admin, write):
    url, _ = moto
    keys = ["why?#;.gz", "at=10%3A00/a.json"]
    objects = {"route": "PUT /files/{key+}", "targets": ["key"], "allow": {"key": keys}}
    connect_aws(api, admin, url, "s3", writes=[*routes("PUT /files"), objects])
    source = f"""
        import boto3, gzip
        def use(url: str):
            s3 = boto3.Session("x", "x").client("s3", endpoint_url=url)
            packed, plain = (dict(Bucket="files", Key=key) for key in {keys})
            s3.create_bucket(Bucket="files")
            body = gzip.compress(b"hello", mtime=0)
            s3.put_object(**packed, Body=body, ContentEncoding="gzip", Metadata=dict(by="me"))
            s3.put_object(**plain, Body=b'{{"key": 1, "_method": 2}}', ContentType="text/json")
            got, part = s3.get_object(**packed), s3.get_object(**plain, Range="bytes=2-4")
            same = got["Body"].read() == body
            return same, got["ContentEncoding"], got["Metadata"], part["Body"].read().decode()
    """
    assert write(source, url) == [True, "gzip", {"by": "me"}, "key"]


@pytest.mark.parametrize(
    ("service", "thing", "name", "reads"),
    [
        ("sqs", "queue", "QueueName", "POST / X-Amz-Target:AmazonSQS.List*"),
        ("sns", "topic", "Name", "POST / Action=List*"),
    ],
)
def test_boto3_with_an_api_that_has_one_path(api, moto, admin, write, service, thing, name, reads):
    url, _ = moto
    connect_aws(api, admin, url, service, reads=[reads], writes=routes("POST /"))
    source = f"""
        import boto3
        def use(url: str):
            session = boto3.Session("x", "x", region_name="us-east-1")
            aws = session.client("{service}", endpoint_url=url)
            before = str(aws.list_{thing}s())
            for name in ("first-made", "second-made"):
                aws.create_{thing}({name}=name)
            return before.count("-made"), str(aws.list_{thing}s()).count("-made")
    """
    assert write(source, url) == [0, 2]


def test_boto3_without_a_key_asks_no_metadata_service(api, admin, agent):
    api.connect(admin, grant=GRANT)
    source = """
        import boto3, os
        def use():
            assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"  # before it could try
            return boto3.Session().get_credentials()
    """
    add_tool(agent, source)
    assert ok(agent.call("use"))["result"] is None


@pytest.mark.parametrize(
    "client",
    [
        "from slack_sdk import WebClient as Client; wait = lambda answer: answer",
        "from slack_sdk.web.async_client import AsyncWebClient as Client; wait = asyncio.run",
    ],
)
def test_slack_sdk(api, admin, write, client):
    channels = {"ok": True, "channels": [{"id": "C1", "name": "ops"}]}
    api.routes["/api/conversations.list"] = lambda seen: as_json(200, channels)
    api.routes["/api/chat.postMessage"] = lambda seen: as_json(200, {"ok": True, "ts": "1.2"})
    reads = ["GET /api/conversations.list", "POST /api/conversations.list"]
    api.connect(admin, reads=reads, writes=routes("POST /api/chat.postMessage"), grant=GRANT)
    source = f"""
        import asyncio
        {client}
        def use(url: str):
            slack = Client(base_url=url + "/api/")
            [channel] = wait(slack.conversations_list())["channels"]
            return wait(slack.chat_postMessage(channel=channel["id"], text="héllo"))["ts"]
    """
    assert write(source) == "1.2"
    [sent] = posts(api, "/api/chat.postMessage")
    assert json.loads(sent.body) == {"channel": "C1", "text": "héllo"}
    assert sent.headers["authorization"] == f"Bearer {TOKEN}"


def test_pygithub(api, admin, write):
    repo = f"{api.url}/repos/acme/app"

    def issues(seen):
        if seen.method == "POST":
            return as_json(201, {"number": 3, "url": f"{repo}/issues/3"})
        status, headers, body = as_json(200, [{"number": 2 if "page" in seen.target else 1}])
        more = {} if "page" in seen.target else {"Link": f'<{repo}/issues?page=2>; rel="next"'}
        return status, headers | more, body

    api.routes["/repos/acme/app"] = lambda seen: as_json(200, {"url": repo})
    api.routes["/repos/acme/app/issues"] = issues
    api.connect(admin, writes=routes("POST /repos/*/*/issues"), grant=GRANT)
    source = """
        from github import Github
        def use(url: str):
            repo = Github(base_url=url).get_repo("acme/app")
            numbers = [issue.number for issue in repo.get_issues()]
            return numbers, repo.create_issue(f"Follow up on {numbers}").number
    """
    assert write(source) == [[1, 2], 3]
    [sent] = posts(api, "/repos/acme/app/issues")
    assert json.loads(sent.body) == {"title": "Follow up on [1, 2]"}


STRIPE = """
    import stripe
    def use(url: str):
        client = stripe.StripeClient("sk_test_x", base_addresses={"api": url})
        charge = client.v1.charges.retrieve("ch_1")
        try:
            return client.v1.refunds.create({"charge": charge.id, "amount": charge.amount}).id
        except stripe.APIError as error:
            return error.http_status
"""


@pytest.mark.parametrize(
    ("answer", "result"),
    [(as_json(200, {"id": "re_1"}), "re_1"), (as_json(503, {"error": {"message": "busy"}}), 503)],
)
def test_stripe_even_where_it_retries(api, admin, write, answer, result):
    charge = json.dumps({"id": "ch_1", "object": "charge", "amount": 500}).encode()
    api.routes["/v1/charges/ch_1"] = lambda seen: (200, {"Request-Id": "req_1"}, charge)
    api.routes["/v1/refunds"] = lambda seen: answer
    api.connect(admin, writes=routes("POST /v1/refunds"), grant=GRANT)
    assert write(STRIPE) == result
    [sent] = posts(api, "/v1/refunds")
    assert dict(parse_qsl(sent.body.decode())) == {"charge": "ch_1", "amount": "500"}
    assert sent.headers["authorization"] == f"Bearer {TOKEN}" and sent.headers["stripe-version"]


def test_anthropic(api, admin, write):
    message = {"id": "m", "role": "assistant", "content": [], "usage": {"output_tokens": 0}}
    deltas = [{"type": "text_delta", "text": text} for text in ("Hel", "lo")]
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
    ]
    stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    models = [as_json(529, {}), as_json(200, {"data": [{"id": "model-1"}], "has_more": False})]
    api.routes |= {
        "/v1/models": lambda seen: models.pop(0) if len(models) > 1 else models[0],
        "/v1/messages": lambda seen: (200, {"Content-Type": "text/event-stream"}, stream.encode()),
        "/v1/files": lambda seen: as_json(200, {"id": "file-1"}),
    }
    api.connect(
        admin,
        auth={"type": "header", "name": "X-Api-Key", "value": TOKEN},
        reads=["GET /v1/models", "POST /v1/messages"],
        writes=routes("POST /v1/files"),
        grant=GRANT,
    )
    source = """
        import anthropic, asyncio
        def use(url: str):
            client = anthropic.Anthropic(base_url=url, api_key="unused")
            [model] = client.models.list()
            messages = [{"role": "user", "content": "Hi"}]
            with client.messages.stream(model=model.id, max_tokens=9, messages=messages) as stream:
                parts = list(stream.text_stream)
            files = anthropic.AsyncAnthropic(base_url=url, api_key="unused").beta.files
            return parts, asyncio.run(files.upload(file=("a.txt", "".join(parts).encode()))).id
    """
    assert write(source) == [["Hel", "lo"], "file-1"]
    [sent] = [seen for seen in api.seen if seen.target.startswith("/v1/files")]
    assert b"\r\n\r\nHello\r\n" in sent.body and sent.headers["anthropic-version"]
    assert {seen.headers["x-api-key"] for seen in api.seen} == {TOKEN}
