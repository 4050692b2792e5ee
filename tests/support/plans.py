"""Shorthands for runs that write through the mock API, and for taking them through approvals."""

import pytest

from support.mock_api import MockApi
from support.server import ok, refused

NOTES = {"route": "POST /notes", "targets": []}


def connect(api, admin, writes=(NOTES,), name="analyst"):
    """Grant an agent's runs the API. Returns code that defines `post`, for them to start with."""
    api.connect(admin, writes=list(writes), grant={"agent": name, "writes": True})
    api.preamble = (
        f"import requests\nAPI = {api.url!r}\n"
        "def post(**fields): return requests.post(API + '/notes', json=fields)\n"
    )
    return api.preamble


@pytest.fixture
def api(admin, agent):
    """The mock API, to which the agent's runs may post notes. Some modules define their own."""
    with MockApi() as started:
        connect(started, admin, name=agent.name)
        yield started


def approve(approver, reply):
    approval_id = refused(reply, "approval_required")["details"]["approval_id"]
    return ok(approver.post(f"/admin/approvals/{approval_id}/approve"))


def finish(api, agent, approver, code, key="k", **fields):
    """Approve whatever the run asks for. Returns its reply, and each approval as it was shown."""
    approvals = []
    while (reply := agent.run(api.preamble + code, key=key, **fields)).status_code == 409:
        approvals.append(approve(approver, reply))
        assert len(approvals) < 5, approvals[-1]["steps"]
    return ok(reply), approvals
