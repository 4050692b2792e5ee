"""PyGithub against a mock of the routes that it uses."""

import json

import pytest

from support.mock_api import MockApi, as_json
from support.plans import approve
from support.server import ok

REPO = "/repos/acme/shop"
WRITES = [
    {"route": f"{method} {REPO}/issues{rest}", "targets": []}
    for method, rest in (
        ("POST", ""),
        ("PATCH", "/*"),
        ("POST", "/*/labels"),
        ("POST", "/*/comments"),
    )
]


class GitHub(MockApi):
    def issue(self, number):
        return {"number": number, "title": "A bug", "url": f"{self.url}{REPO}/issues/{number}"}

    def answer(self, seen):
        match seen.method, seen.target.partition("?")[0].removeprefix(f"/v1{REPO}").split("/")[1:]:
            case "GET", []:
                return as_json(200, {"full_name": "acme/shop", "url": self.url + REPO})
            case "GET", ["issues"]:
                return as_json(200, [self.issue(number) for number in range(1, 26)])
            case "GET" | "PATCH", ["issues", number]:
                return as_json(200, self.issue(int(number)))
            case "POST", ["issues"]:
                return as_json(201, self.issue(26))
            case "POST", ["issues", _, "labels"]:
                return as_json(200, [{"name": name} for name in json.loads(seen.body)])
            case "POST", ["issues", _, "comments"]:
                return as_json(201, {"id": 7})
        return as_json(404, {"message": "Not Found"})


@pytest.fixture
def github(admin):
    with GitHub() as api:
        api.connect(admin, writes=WRITES, grant={"tool": "use", "writes": True})
        yield api


def do(
    github, agent, approver, job, settings=", seconds_between_writes=0, seconds_between_requests=0"
):
    """Returns the result, and the number of steps in each approval."""
    client = f"github.Github(base_url=API, auth=github.Auth.Token('unused'){settings})"
    body = f"repo = {client}.get_repo('acme/shop')\n{job}"
    github.add_tool(agent, body, imports="github", mode="write", timeout_ms=60_000)
    sizes = []
    while (reply := agent.call("use", key="k")).status_code == 409 and len(sizes) < 5:
        sizes.append(len(approve(approver, reply)["steps"]))
    return ok(reply)["result"], sizes


@pytest.mark.parametrize(
    "job",
    [
        "for issue in repo.get_issues(): issue.add_to_labels('bug')",
        "for number in range(1, 26): repo.get_issue(number).edit(labels=['bug'])",
    ],
)
def test_labelling_25_issues_takes_one_approval(github, agent, approver, job):
    assert do(github, agent, approver, job) == (None, [25])
    assert [int(each.target.split("/")[6]) for each in github.writes] == list(range(1, 26))


def test_creating_an_issue_and_commenting_on_it_takes_two(github, agent, approver):
    job = "return repo.create_issue('A bug').create_comment('Seen.').id"
    assert do(github, agent, approver, job, settings="") == (7, [1, 1])
    paths = [each.target.removeprefix(f"/v1{REPO}") for each in github.writes]
    assert paths == ["/issues", "/issues/26/comments"]
