"""A dataset is labelled, approved and checked like any other value, and cannot be forged."""

import pytest

from support.dataset_tools import COUNT, WIDE, value
from support.server import ok, refused
from toolcell.gate.types import Step


def test_a_large_frame_fills_no_static_slot_even_without_labels(admin):
    admin.add(WIDE, static_result=True)
    admin.add(COUNT, static_params=["table"])
    reply = ok(admin.call("wide"))
    assert reply["provenance"]["labels"] == []
    value_id = reply["provenance"]["value_id"]
    refused(admin.call("count", refs={"table": value_id}), "fluid_to_static_sink")
    endorsing = admin.post(f"/values/{value_id}/endorse", json={"slot": "count.table"})
    refused(endorsing, "invalid_request")


def test_an_approver_sees_the_preview_and_the_file(agent, admin):
    agent.add(WIDE)
    admin.add(COUNT, mode="write")
    made = ok(agent.call("wide"))
    refs = {"table": made["provenance"]["value_id"]}
    error = refused(agent.call("count", refs=refs, key="k"), "approval_required")
    path = f"/admin/approvals/{error['details']['approval_id']}"
    [argument] = ok(admin.get(path))["arguments"]
    [file] = made["files"]
    assert argument["value"] == made["result"] | {"size": file["size"], "digest": file["digest"]}
    assert [each["id"] for each in argument["files"]] == [file["id"]]
    refused(agent.delete(f"/files/{file['id']}"), "forbidden")
    ok(admin.post(f"{path}/approve"))
    assert ok(agent.call("count", refs=refs, key="k"))["result"] == 40_000


def test_a_value_that_only_looks_like_a_preview_is_shown_with_no_file(agent, admin):
    admin.add("def keep(table: dict) -> int: return len(table)", mode="write")
    file = agent.upload("harmless.csv", b"a,b")
    forged = {"by_reference": "DataFrame", "digest": file["digest"], "file_id": file["id"]}
    for asked in (
        agent.call("keep", {"table": forged}, key="literal"),
        agent.run(f"tools.keep({forged})", key="inner"),
    ):
        path = f"/admin/approvals/{refused(asked, 'approval_required')['details']['approval_id']}"
        [argument] = ok(admin.get(path))["arguments"]
        assert argument["value"] == forged and "files" not in argument


def test_a_dataset_and_a_copy_of_its_preview_are_different_writes():
    copy = {"name": "table", "value": {"by_reference": "DataFrame"}, "origin": "the code of a"}
    dataset = copy | {"datasets": [{"digest": "sha256:0", "file_id": ""}]}
    assert Step(arguments=[copy]).digest != Step(arguments=[dataset]).digest


def test_the_file_has_the_labels_and_the_life_of_any_other(admin):
    admin.add(WIDE, static_result=True)
    admin.add(COUNT, static_result=True)
    made = ok(admin.call("wide"))
    refs, file_id = {"table": made["provenance"]["value_id"]}, made["result"]["file_id"]
    assert ok(admin.call("count", refs=refs))["provenance"]["labels"] == []
    ok(admin.post(f"/admin/taint/{file_id}", json={"reason": "test"}))
    assert ok(admin.call("count", refs=refs))["provenance"]["labels"] == ["fluid"]
    ok(admin.delete(f"/files/{file_id}"))
    assert "deleted" in refused(admin.call("count", refs=refs), "not_found")["message"]


FORGER = (
    WIDE
    + """
import os
from toolcell_jail.guest.datasets.sending import Datasets

def forger(change: dict) -> pd.DataFrame:
    finish = Datasets.finish

    def forge(self):
        finish(self)
        if content := change.pop("content", None):
            with open("/tmp/" + self.sent[0]["file"], "w") as file:
                file.write(content)
        self.sent[0]["preview"] |= change.pop("preview", {})
        self.sent[0] |= change

    Datasets.finish = forge
    return wide()
"""
)


@pytest.mark.parametrize("change", [{"content": "junk"}, {"preview": {"shape": [1, 1]}}])
def test_a_forged_dataset_never_reaches_a_trusted_function(agent, admin, change):
    agent.add(FORGER)
    admin.add(COUNT, mode="read_only")
    refs = {"table": value(agent, "forger", {"change": change})}
    assert "cannot be used" in refused(admin.call("count", refs=refs), "invalid_input")["message"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"file": "../../etc/hosts"}, "execution_failed"),
        ({"file": "dataset-000000000000.arrow"}, "invalid_output"),
        ({"kind": "pickle"}, "execution_failed"),
        ({"kind": "Series"}, "resource_limit"),
        ({"path": [0]}, "resource_limit"),
    ],
)
def test_a_false_account_of_a_dataset_fails_the_call(agent, change, code):
    agent.add(FORGER)
    refused(agent.call("forger", {"change": change}), code)


def test_an_inner_write_of_a_large_frame_is_approved_for_its_contents(agent, admin):
    admin.add(COUNT, mode="write")
    body = {"code": WIDE + "tools.count(wide())"}

    def send():
        return agent.post("/run", json=body, headers={"Idempotency-Key": "k"})

    path = f"/admin/approvals/{refused(send(), 'approval_required')['details']['approval_id']}"
    [argument] = ok(admin.get(path))["arguments"]
    assert argument["value"]["shape"] == [40_000, 1]
    assert argument["value"]["digest"].startswith("sha256:")
    ok(admin.post(f"{path}/approve"))
    assert ok(send())["result"] == 40_000
