"""A connection proposed from an OpenAPI document, and finding one route among many."""

import json
from pathlib import Path

import pytest
import yaml

from support.mock_api import MockApi
from support.server import manage, ok, refused
from toolcell.connections.openapi.proposal import proposal_for
from toolcell.errors import ToolcellError

DOCUMENT = (Path(__file__).parents[1] / "support" / "helpdesk_openapi.yaml").read_text()
HEAD = "openapi: 3.0.0\n"


def test_a_document_becomes_reads_writes_and_targets():
    proposal = proposal_for(DOCUMENT)
    definition = proposal.definition
    assert definition.base_url == "https://eu.helpdesk.invalid/v1"
    assert proposal.auth == {"type": "query", "name": "api_key"}
    assert definition.headers == ["x-tenant"]
    assert definition.reads == ["GET /tickets", "POST /tickets/search", "GET /tickets/{ticket}"]
    writes = {write.route: write for write in definition.writes}
    assert {route: write.targets for route, write in writes.items()} == {
        "POST /saved/search": [],
        "DELETE /tickets/{ticket}": ["ticket"],
        "GET /tickets/{ticket}/close": ["ticket"],
        "POST /tickets/{ticket}/replies": ["ticket", "to", "cc?", "options.replyTo?"],
        "POST /tickets/{ticket}/files": ["ticket", "to?"],
        "POST /orders/{order_id}/refund": ["order_id"],
        "PUT /users/{user}": ["user"],
        "PUT /users/me": [],
    }
    destructive = [route for route, write in writes.items() if write.destructive]
    assert destructive == ["DELETE /tickets/{ticket}", "POST /orders/{order_id}/refund"]
    sample = writes["POST /tickets/{ticket}/replies"].sample
    assert (sample.status, sample.body) == (201, {"id": 7, "sent": True})
    assert writes["PUT /users/{user}"].allow == {"user": ["me"]}
    assert definition.summaries["GET /tickets"] == "List tickets (status?)"
    for subject in ("GET /auth/token", "other.yaml#/Refund"):
        assert any(subject in note for note in proposal.notes)


def test_a_raw_upload_is_said_to_have_no_targets():
    upload = "{post: {requestBody: {content: {image/png: {}}}}}"
    proposal = proposal_for(HEAD + "paths: {'/users/{user}/photo': " + upload + "}")
    assert proposal.definition.writes[0].targets == []
    assert any("POST /users/{user}/photo" in note for note in proposal.notes)


def test_json_and_yaml_give_the_same_however_they_were_saved():
    as_json = json.dumps(yaml.safe_load(DOCUMENT), default=str, indent="\t")
    for text in (as_json, DOCUMENT):
        assert proposal_for("\ufeff" + text.replace("\n", "\r\n")) == proposal_for(DOCUMENT)


def test_swagger_2():
    proposal = proposal_for("""
        swagger: "2.0"
        host: api.invalid
        basePath: /v2
        security: [{login: [mail]}]
        securityDefinitions:
          login: {type: oauth2, flow: application, tokenUrl: "https://id.invalid/token"}
        paths:
          /projects/{id}/mail.json:
            post:
              parameters:
                - {name: id, in: path, description: The ID or URL-encoded path}
                - {name: channel, in: formData, required: true}
          /#Action=DescribeThings:
            post: {operationId: DescribeThings}
    """)
    [write] = proposal.definition.writes
    assert (write.route, write.targets) == ("POST /projects/{id%2F}/mail.json", ["id", "channel"])
    assert proposal.definition.reads == ["POST / Action=DescribeThings"]
    assert proposal.definition.base_url == "https://api.invalid/v2"
    assert proposal.auth == {
        "type": "oauth2",
        "token_url": "https://id.invalid/token",
        "scopes": ["mail"],
    }


BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (HEAD + BOMB, "with its aliases"),
        (HEAD + "a: &a [*a]", "in a cycle"),
        (HEAD + "paths: {/a: {$ref: '#/b'}}\nb: {$ref: '#/paths/~1a'}", "part of a cycle"),
        (HEAD + "a: " + "[" * 500, "nested deeper"),
        (HEAD + "paths: {/a: {$ref: 'file:///etc/hostname'}}", "no operation"),
        (HEAD + "paths: {/a/../b: {get: {}}}", "no route can match"),
        (HEAD + "paths: [1]", "no operation"),
        (HEAD + "paths:\n" + "".join(f" /p{n}: {{get: 1}}\n" for n in range(5001)), "5,000"),
        ("a: b: c", "neither JSON nor YAML"),
        ("<html>", "neither `openapi"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_document_that_cannot_be_used_is_refused(text, why):
    with pytest.raises(ToolcellError, match=why):
        proposal_for(text)


def test_no_value_of_the_wrong_type_crashes_it():
    def places(node):
        if isinstance(node, dict | list):
            for key in list(node) if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    document = json.loads(json.dumps(yaml.safe_load(DOCUMENT), default=str))
    for node, key in list(places(document)):
        kept = node[key]
        for node[key] in (None, 7, "x", [[]], {"x": []}):
            try:
                proposal_for(json.dumps(document))
            except ToolcellError as error:
                assert "`openapi" in error.message or "no operation" in error.message
        node[key] = kept


def test_a_proposal_is_stored_only_once_confirmed(admin, agent):
    body = {"document": DOCUMENT}
    refused(agent.post("/admin/connection-proposals", json=body), "forbidden")
    proposal = ok(admin.post("/admin/connection-proposals", json=body))
    assert ok(admin.get("/admin/connections"))["items"] == []
    with MockApi() as api:
        api.connect(admin, **proposal["definition"] | {"base_url": api.url})
        api.add_tool(agent, "return requests.post(API + path).status_code", takes="path: str")
        assert ok(agent.call("use", {"path": "/tickets/search"}))["result"] == 201
        refused(agent.call("use", {"path": "/saved/search"}), "forbidden")


def test_an_agent_finds_a_route_without_reading_a_thousand(admin, agent):
    definition = proposal_for(DOCUMENT).definition.model_dump()
    definition["reads"] += [f"GET /reports/r{n}" for n in range(1000)]
    ok(admin.put("/admin/connections/desk", json=definition))
    del definition["summaries"]  # an edit that leaves them out keeps them
    ok(admin.put("/admin/connections/desk", json=definition))

    found = ok(agent.get("/connections/routes", params={"query": "answering customers"}))["items"]
    assert [(each["route"], each["mode"]) for each in found] == [
        ("POST /tickets/{ticket}/replies", "write")
    ]
    searched = ok(manage(agent, action="search", query="answering customers"))
    assert searched["routes"] == found
    [listed] = ok(manage(agent, action="list"))["connections"]
    assert listed["reads"].startswith("1003 routes") and len(listed["writes"]) == 8
