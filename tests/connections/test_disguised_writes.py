"""Requests that match a read's route and would write, and the headers that a tool may set."""

import json
from urllib.parse import quote

import pytest

from toolcell.connections.definition import ConnectionSpec
from toolcell.connections.request import RequestHead, admit
from toolcell.errors import ToolcellError

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART, GRAPHQL = "multipart/form-data; boundary=b", "application/graphql"
QUERY, MUTATION = "query Q { viewer { id } }", "mutation M { wipe }"
PERSISTED = {"persistedQuery": {"version": 1, "sha256Hash": "ab12"}}
READS = ["GET /**", "POST /graphql", "POST /api", "GET /listed/*/replies"]
WRITES = [
    {"route": "POST /chat.postMessage", "targets": ["channel", "user_id?"]},
    {"route": "DELETE /tickets/{ticket}", "targets": ["ticket"]},
    {"route": "POST /listed/{ticket}/replies", "targets": ["to"]},
]


def admitted(line, body="", kind=JSON, headers=None, **fields):
    defaults = {"base_url": "https://api.invalid", "reads": READS, "writes": WRITES}
    body = body if isinstance(body, str | bytes) else json.dumps(body)
    head = RequestHead("api", *line.split(), headers or ({"Content-Type": kind} if kind else {}))
    content = body if isinstance(body, bytes) else body.encode()
    return admit(head, content, ConnectionSpec.model_validate(defaults | fields))


def refusal(*request, **fields):
    with pytest.raises(ToolcellError) as caught:
        admitted(*request, **fields)
    assert caught.value.code == "forbidden"
    return caught.value.message


def part(name, value, more=""):
    return f'--b\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n{value}\r\n--b--\r\n'


@pytest.mark.parametrize("path", ["/graphql", "/api"])
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"query": MUTATION}, JSON),
        ({"query": MUTATION}, "text/plain"),
        ({"query": MUTATION}, FORM),
        ({"query": MUTATION}, ""),
        ({"QUERY": f"# a query\n,{MUTATION}"}, JSON),
        ({"query": f"fragment F on T {{ a }} {MUTATION}"}, JSON),
        ({"query": f"{QUERY} {MUTATION}", "operationName": "M"}, JSON),
        ({"query": f"{QUERY} {MUTATION}", "operationName": "Q"}, JSON),
        ({"query": f"{QUERY} #\u2028{MUTATION}", "operationName": "M"}, JSON),
        ({"query": "mutation { wipe(all: ) }"}, JSON),
        ({"query": [MUTATION]}, JSON),
        ([{"query": QUERY}, {"query": MUTATION}], JSON),
        ([{"query": QUERY}, {"id": "7"}], JSON),
        ({"extensions": PERSISTED}, JSON),
        ({"query": QUERY, "extensions": PERSISTED}, JSON),
        ({"documentId": "7", "variables": {}}, JSON),
        ('{"query": "mutation { a }", "query": "{ a }"}', JSON),
        ('{"qu\\u0065ry": "\\u006dutation { a }"}', JSON),
        ('{"query": "mutation { a }",}', JSON),
        ('{"query": "{ a }"} {"query": "mutation { a }"}', JSON),
        (json.dumps({"query": MUTATION}).encode("utf-16"), JSON),
        ({"query": "{ a } #+AAo-mutation M { b }"}, JSON + "; charset=utf-7"),
        ({"query": QUERY, "x": f"&query={quote(MUTATION)}&"}, FORM),
        (MUTATION, GRAPHQL),
        (MUTATION, FORM),
        (f"query={quote(MUTATION)}", FORM),
        (f"query={quote(MUTATION)}", ""),
        (part("query", MUTATION), MULTIPART),
        (part("operations", json.dumps({"query": MUTATION}), '; filename="a"'), MULTIPART),
    ],
)
def test_a_mutation_is_never_a_read(path, body, kind):
    assert "mutation" in refusal(f"POST {path}", body, kind)


@pytest.mark.parametrize(
    "request_",
    [
        (f"GET /graphql?query={quote(MUTATION)}",),
        (f"GET /api?query={quote(QUERY)}&query={quote(MUTATION)}",),
        (f"GET /api?extensions={quote(json.dumps(PERSISTED))}",),
        ("GET /graphql?id=7",),
        ("GET /graphql?operationName=Wipe",),
        (f"POST /graphql?query={quote(MUTATION)}", {"query": QUERY}),
        ("POST /graphql", {"query": "{ a"}),
        ("POST /graphql", {"operationName": "Wipe"}),
        ("POST /graphql", b"\x1f\x8b\x08"),
        ("POST /graphql", {"query": "{a" * 1500 + "}" * 1500}),
    ],
)
def test_graphql_that_cannot_be_seen_to_be_a_query_is_refused(request_):
    assert "mutation" in refusal(*request_)


@pytest.mark.parametrize(
    "request_",
    [
        ("POST /graphql", {"query": QUERY, "operationName": "Q", "variables": {"query": MUTATION}}),
        ("POST /graphql", {"query": '{ mutation(a: "mutation { b }") } # mutation { c }'}),
        ("POST /graphql", {"query": QUERY, "variables": {"url": "/a?b=1&id=2&query=c"}}),
        ("POST /graphql", [{"query": QUERY}, {"query": "{ a }"}]),
        ("POST /graphql", {"query": QUERY}, FORM),
        ("POST /graphql", {"query": QUERY}, ""),
        ("POST /graphql", QUERY, GRAPHQL),
        ("POST /graphql", f"query={quote(QUERY)}", FORM),
        (f"GET /graphql?query={quote(QUERY)}",),
        ("GET /graphql",),
        ("GET /repos/graphql/spec/issues?query=mutation+rate&id=7",),
        ("POST /api", {"query": {"match": {"text": "mutation"}}, "id": 7}),
        ("POST /api", {"query": "SELECT ?a WHERE { ?a ?b ?c }", "method": "POST"}),
        ("POST /api", part("image", "\0{", '; filename="a.png"'), MULTIPART),
        ("GET /conversations.history?channel=C1&method=card",),
        ("GET /tickets/7?fields=subject",),
        ("GET /listed/7/replies?to=zoe&method=POST",),
    ],
)
def test_an_ordinary_read_passes(request_):
    assert admitted(*request_).writes == []


def test_where_graphql_is_listed_as_a_read_and_a_write_the_operation_decides():
    both = [{"route": route, "targets": []} for route in ("POST /graphql", "POST /api")]
    assert not admitted("POST /graphql", {"query": QUERY}, writes=both).writes
    for body in ({"query": MUTATION}, {"extensions": PERSISTED}, ""):
        assert admitted("POST /graphql", body, writes=both).writes
    assert admitted("POST /graphql", {"query": QUERY}, writes=both, reads=["POST /**"]).writes
    assert admitted("POST /api", {"query": QUERY}, writes=both).writes


@pytest.mark.parametrize(
    "path",
    [
        *("/chat.postMessage?channel=C999", "/chat.postMessage/?text=a;Channel[]=C999"),
        *("/CHAT.POSTMESSAGE?channel=C999", "/chat.postMessage.json?user.id=U1"),
    ],
)
@pytest.mark.parametrize(
    ("method", "read"), [("GET", "GET /**"), ("GET", "GET /*"), ("HEAD", "HEAD /**")]
)
def test_a_write_under_another_method_is_refused(method, read, path):
    assert "path of POST /chat.postMessage" in refusal(f"{method} {path}", reads=[read])


def test_a_target_in_the_body_counts_too():
    assert "'channel'" in refusal("PUT /chat.postMessage", {"channel": "C9"}, reads=["PUT /**"])


@pytest.mark.parametrize(
    "request_",
    [
        *([f"GET /a?{name}=delete"] for name in ("_method[]", "_HttpMethod", "$httpMethod")),
        ("GET /a?method=delete",),
        ("POST /chat.postMessage?method=delete", {"channel": "C1"}),
        ("POST /api", {"_method": "DELETE"}),
        ("POST /api", "_method=DELETE", ""),
        ("POST /api", part("_method", "DELETE"), MULTIPART),
    ],
)
def test_no_parameter_changes_the_method(request_):
    assert "a parameter may" in refusal(*request_)


@pytest.mark.parametrize("name", ["X-HTTP-Method-Override", "X_HTTP_Method", "Range"])
def test_a_reserved_header_fails_the_request(name):
    assert "may not set" in refusal("GET /a", headers={name: "1"})


@pytest.mark.parametrize("name", ["Stripe-Account", "OpenAI-Project", "X-Tenant-Id", "Cookie"])
def test_a_header_that_may_change_the_meaning_names_the_setting(name):
    assert "`headers`" in refusal("GET /a", headers={name: "1"})


def test_what_well_known_sdks_add_is_sent_or_dropped():
    sent = ["anthropic-beta", "anthropic-version", "notion-version", "x-github-api-version"]
    dropped = ["traceparent", "x-stainless-package-version", "x-stripe-client-user-agent"]
    dropped += ["idempotency-key", "x-request-id", "sentry-trace"]
    assert list(admitted("GET /a", headers=dict.fromkeys(sent + dropped, "1")).headers) == sent
