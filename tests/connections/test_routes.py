"""Routes that tell operations apart by more than a method and a path."""

import json

import pytest
from pydantic import ValidationError

from toolcell.caller import operator
from toolcell.connections.definition import ConnectionSpec
from toolcell.connections.request import RequestHead, admit
from toolcell.connections.routes import index_of
from toolcell.connections.targets import check_targets
from toolcell.errors import ToolcellError
from toolcell.tools.targets import SlotValues

SLOTS = SlotValues(["a", "a/b", 7])
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
AWS_JSON = "application/x-amz-json-1.0"
WRITES = {
    "POST / Action=SendMessage": ["QueueUrl"],
    "POST / X-Amz-Target:Db.PutItem": ["TableName"],
    "POST /rpc": [],
    "POST /rpc method=pay": ["params.to"],
    "POST /graphql mutation=addComment": ["input.issue", "input.cc?"],
    "POST /graphql mutation=closeIssue": ["id"],
    "POST /projects/{project%2F}/issues": ["project"],
    "GET /projects/{project}/purge": [],
    "POST /calls/{sid}.json": ["sid"],
    "POST /jobs/{job}:cancel": ["job"],
    "PUT /bucket/{key+}": ["key"],
    "POST /tickets/{ticket}/close": [],
    "POST /tickets": [],
    "POST /mail": ["to"],
}
DEFINITION = ConnectionSpec.model_validate(
    {
        "base_url": "https://api.invalid",
        "reads": [
            *("GET /**", "GET /projects/{project%2F}/**", "POST /graphql", "POST /*.list"),
            *("POST / Action=Describe*|List*", "POST / X-Amz-Target:Db.GetItem|Db.Query"),
            "POST /rpc method=get_*",
        ],
        "writes": [{"route": route, "targets": targets} for route, targets in WRITES.items()],
    }
)


def admitted(line, body="", target=None):
    headers = {"Content-Type": FORM if isinstance(body, str) else JSON}
    headers |= {"X-Amz-Target": target, "Content-Type": AWS_JSON} if target else {}
    body = body if isinstance(body, str) else json.dumps(body)
    return admit(RequestHead("api", *line.split(" "), headers), body.encode(), DEFINITION)


def graphql(query, **variables):
    return "POST /graphql", {"query": query, "variables": variables}


@pytest.mark.parametrize(
    "request_",
    [
        ("POST /", "Action=DescribeInstances&Version=1"),
        ("POST /?Action=ListQueues",),
        ("POST /", {"TableName": "t"}, "Db.Query"),
        ("POST /rpc", [{"method": "get_a"}, {"method": "get_b", "params": ["x" * 5000]}]),
        ("POST /users.list", "limit=5"),
        graphql("{ viewer { login } }"),
        ("GET /projects/group%2Fapp/issues",),
        ("GET /tickets",),
        ("GET /users/amy.post",),
        ("GET /repos/app/contents/delete.py",),
        ("GET /other?Action=DescribeRegions",),
    ],
)
def test_a_read(request_):
    assert admitted(*request_).writes == []


@pytest.mark.parametrize(
    ("request_", "targets"),
    [
        (("POST /", "Action=SendMessage&QueueUrl=a"), {"QueueUrl": ["a"]}),
        (("POST /", {"TableName": "a"}, "Db.PutItem"), {"TableName": ["a"]}),
        (("POST /rpc", {"method": "PAY", "params": {"to": "a"}}), {"params.to": ["a"]}),
        (("POST /rpc", [{"method": "get_a"}, {"method": "other"}]), {}),
        (("POST /rpc?method=get_a", {"Method": "other"}), {}),
        (("POST /projects/a%2fb/issues",), {"project": ["a/b"]}),
        (("POST /calls/a.json",), {"sid": ["a"]}),
        (("POST /jobs/a:cancel",), {"job": ["a"]}),
        (("PUT /bucket/a/b",), {"key": ["a/b"]}),
        (graphql('mutation { a: closeIssue(id: "a") b: closeIssue(id: 7) }'), {"id": ["a", "7"]}),
        (graphql('mutation { x: closeIssue(id: "a") { id } }'), {"id": ["a"]}),
        (graphql('mutation($n: ID = "a") { closeIssue(id: $n) }'), {"id": ["a"]}),
        (
            graphql("mutation($i: I) { addComment(input: $i) }", i={"issue": 7, "x": "y" * 5000}),
            {"input.issue": ["7"], "input.cc": []},
        ),
    ],
)
def test_a_write_and_its_targets(request_, targets):
    request = admitted(*request_)
    assert request.writes and check_targets(request, operator(), SLOTS)[0] == targets


@pytest.mark.parametrize(
    "request_",
    [
        graphql('mutation { a: closeIssue(id: "a") b: closeIssue(id: "evil") }'),
        graphql('mutation($id: ID) { closeIssue(id: "evil") }', id="a"),
        graphql('mutation($n: ID = "a") { closeIssue(id: $n) }', n="evil"),
        graphql('mutation { closeIssue(id: "a") ...F } fragment F on M { closeIssue(id: "b") }'),
        graphql('mutation { addComment(input: {issue: "a", cc: ["a", "evil"]}) }'),
        graphql('mutation { closeIssue(id: "a") addComment(input: {}) }'),
    ],
)
def test_each_mutation_is_held_to_its_own_targets(request_):
    with pytest.raises(ToolcellError) as caught:
        check_targets(admitted(*request_), operator(), SLOTS)
    assert caught.value.code == "fluid_to_static_sink"


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        (("POST /", "Action=Terminate"), "no route for Action=Terminate"),
        (("POST /", "Version=1"), "names no operation"),
        (("POST /?Action=ListQueues", "action=Terminate"), "no route for"),
        (("POST /", "Action=SendMessage&Action=Terminate"), "no route for Action=Terminate"),
        (("POST /", "Action=List,Terminate"), "plain word"),
        (("POST /?Action=ListQueues", "<Action>Terminate</Action>"), "neither JSON nor a form"),
        (("POST /?Action=Terminate", {}, "Db.Query"), "another action"),
        (("POST /", {"Action": "ListQueues"}, "Db.DeleteTable"), "no route for"),
        (("POST /rpc", [{"method": "get_a"}, [{"method": "pay"}]]), "its batch"),
        (("POST /rpc", {"method": ["pay"]}), "not text"),
        (("GET /?Action=SendMessage",), "no route for"),
        (("GET /other?Action=Terminate",), "not named like a read"),
        (("GET /auth.revoke",), "named like a write"),
        (("GET /tickets/7/close",), "named like a write"),
        (("GET /users/a%2Fb",), "encoded /"),
        (("GET /projects/a%2F..%2Fb/issues",), "dot segment"),
        (("GET /projects/a%2Fpurge",), "could be taken for"),
        (("GET /projects/a%2Fb/purge",), "could be taken for"),
        (graphql('mutation { closeIssue(id: "a") deleteRepo }'), "mutation=deleteRepo"),
        (graphql('mutation { closeIssue: deleteRepo(id: "a") }'), "mutation=deleteRepo"),
        (graphql('mutation { closeIssue(id: "b", id: "a") }'), "repeats a name"),
        (graphql("mutation { ...F } fragment F on M { ...F }"), "twice"),
        (("POST /graphql", {"query": "mutation { closeIssue }", "id": "7"}), "must have only"),
    ],
)
def test_a_refusal(request_, why):
    with pytest.raises(ToolcellError, match=why):
        admitted(*request_)


@pytest.mark.parametrize(
    "route", ["GET /{a}{b}", "GET /**/a", "GET /{a+}/b", "POST / a=1 a=2", "GET / Host:a"]
)
def test_a_bad_route_is_refused(route):
    with pytest.raises(ValidationError):
        ConnectionSpec(base_url="https://api.invalid", reads=[route])


def test_the_target_of_an_upload_is_its_path():
    def targets(path, body):
        request = admit(RequestHead("api", "PUT", path, {}), body, DEFINITION)
        return check_targets(request, operator(), SLOTS)[0]

    assert targets("/bucket/a/b", b"\x89PNG") == {"key": ["a/b"]}
    for path, body in (("/bucket/evil", b"\x89PNG"), ("/bucket/a", b' {"key": "evil"}')):
        with pytest.raises(ToolcellError, match="was not sent"):
            targets(path, body)


def multipart_targets(*parts):
    body = "".join(f"--edge\r\nContent-Disposition: form-data; {each}\r\n" for each in parts)
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    head = RequestHead("api", "POST", "/mail", headers)
    request = admit(head, f"{body}--edge--".encode("latin-1"), DEFINITION)
    return check_targets(request, operator(), SLOTS)[0]


TO = 'name="to"\r\n\r\na'


def test_the_targets_of_a_multipart_form_are_found():
    file = 'name="file"; filename="a b.png"\r\nContent-Type: image/png\r\n\r\n\x89PNG\r\n'
    assert multipart_targets(file, TO) == {"to": ["a"]}


@pytest.mark.parametrize(
    "other",
    [
        'name="TO[]"\r\n\r\nevil',
        'name="to"; filename="a"\r\n\r\nevil',
        "name=to\r\n\r\nevil",
        'name="%74o"\r\n\r\nevil',
        'name="x"; name="to"\r\n\r\nevil',
        'name="x"; filename="; name=to;"\r\n\r\nevil',
        'name="x"\r\nContent-Disposition: form-data; name="to"\r\n\r\nevil',
        'name="to"\r\nContent-Transfer-Encoding: base64\r\n\r\na',
        'name="x"\r\n\r\n\n--edge\nContent-Disposition: form-data; name="to"\n\nevil',
    ],
)
def test_no_part_of_a_multipart_form_hides_a_target(other):
    with pytest.raises(ToolcellError, match=r"was not sent|broken multipart"):
        multipart_targets(TO, other)


def test_a_request_is_compared_with_few_of_many_routes():
    routes = (*(f"GET /repos/{{repo}}/part{n}" for n in range(1000)), "GET /repos/**")
    assert index_of(routes).near(("repos", "app", "Part7.json")) == [7, 1000]
