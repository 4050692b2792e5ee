"""Replies cut to fit a model's context, in words that make sense to a model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final

import msgspec

from toolcell import jsontext
from toolcell.calls.background import Cancellation
from toolcell.connections.definition import Offer
from toolcell.discovery.definitions import MANAGEMENT_TOOL
from toolcell.errors import RUN, ToolcellError
from toolcell.gate.asking import remarks_on
from toolcell.gate.steps import HOW_TO_GO_ON
from toolcell.gate.views import CancelledApproval
from toolcell.management_tool.outline import outline
from toolcell.models import EncodedReply
from toolcell.provenance import labels
from toolcell.provenance.files import File
from toolcell.provenance.values import provenance_json

LARGEST_RESULT: Final = 24_000  # bytes of JSON
_PREVIEW: Final = 2000
_LONGEST_STDOUT: Final = 16_000  # characters
_MOST_LISTED: Final = 100
_MOST_ROUTES: Final = 30
_SENT_AT_EACH_END: Final = 10
_MOST_FILES: Final = 500  # thousands would fill a model's context
_MOST_FILES_OF_A_RUN: Final = 30  # which need no id, since they are in its folder

# The pipeline's own messages speak of keys, which a model never sees.
_HOW_TO_RESUME: Final = (
    "A person must approve this call's next writes. Do not repeat it. Tell the user, and once it "
    f"is answered use the {MANAGEMENT_TOOL} tool: action resume, with this approval_id as id."
)
_IF_STOPPED: Final = (
    " The code then failed with `stopped_by`. That is harmless if it tripped over a write's "
    "response, which is made up until the write is approved. If it is a bug, resume with "
    "cancel: true, and send mended code."
)
_HOW_TO_GO_ON: Final = (
    f"Do not repeat the call. To go on, use the {MANAGEMENT_TOOL} tool: "
    "action resume, with id {}."
)
_HOW_TO_WAIT: Final = (
    f"It is still running. Do not repeat it. For its result, use the {MANAGEMENT_TOOL} tool: "
    "action resume, with this {} as id."
)


@dataclass(frozen=True, slots=True)
class ModelReply:
    status: int
    body: dict[str, Any]
    unseen: bool = False  # the model asked for references only, so its files are not shown either

    @classmethod
    def of(cls, **fields: Any) -> "ModelReply":
        return cls(200, {"ok": True, **fields})

    @property
    def is_error(self) -> bool:
        """Waiting for a person is none. Frameworks retry an error, and soon give up."""
        return self.status != 202 and not self.body["ok"]


def failed(error: ToolcellError, tool_name: str) -> ModelReply:
    return _advised(error.status, error.envelope(tool_name[:100]))


def brief(file: File) -> dict[str, Any]:
    return {"id": file.id, "path": file.path, "size": file.size}


def listing(files: list[File], offers: list[Offer], granted: Collection[str]) -> ModelReply:
    """A folder's newest files, and the connections. `granted` are those that a run may use."""
    newest = sorted(files, key=lambda file: file.id)[-_MOST_LISTED:]
    connections = [_brief_offer(offer) | {"granted": offer.name in granted} for offer in offers]
    reply = ModelReply.of(folder=list(map(brief, newest)), connections=connections)
    if len(files) > len(newest):
        reply.body["note"] = f"These are the newest of {len(files)} files. A run can list them all."
    if tainted := [file.labels for file in newest if file.labels]:  # a name can say anything
        reply.body["provenance"] = provenance_json(None, labels.join(*tainted))
    return reply


def _brief_offer(offer: Offer) -> dict[str, Any]:
    shown = {name: value for name, value in offer if value}
    for kind in ("reads", "writes"):
        if (count := len(shown.get(kind, ()))) > _MOST_ROUTES:
            shown[kind] = f"{count} routes. Find one with the action search."
    return shown


def from_reply(reply: EncodedReply, *, unseen: bool = False) -> ModelReply:
    if reply.status == 202:
        return _running(reply, f"{_HOW_TO_WAIT.format('call_id')} To stop it, add cancel: true.")
    fields = msgspec.json.decode(reply.body, type=dict[str, msgspec.Raw])
    large = fields.pop("result") if len(fields.get("result", b"")) > LARGEST_RESULT else None
    body = {name: jsontext.loads_stored(bytes(text)) for name, text in fields.items()}
    _shorten_stdout(body)
    if not body["ok"]:
        return _advised(reply.status, body)
    if "files" in body:
        _shorten_files(body)
    if "by_reference" in body:  # a preview does not fit the tool's output schema
        body["note"] = body.pop("by_reference")
        if shown := large or (body.pop("result") and fields["result"]):
            body["preview"] = bytes(memoryview(shown)[:LARGEST_RESULT]).decode(errors="ignore")
    elif large:
        body["preview"] = outline(large, _PREVIEW)
        body["note"] = (
            f"The result is {len(large)} bytes, so this is only part of it. With the "
            f"{MANAGEMENT_TOOL} tool, pass its value_id to another tool in `refs`, or read it."
        )
    return ModelReply(reply.status, body, unseen)


def without_refs(reply: ModelReply) -> ModelReply:
    """For a tool that the model called directly, where it can send nothing but arguments."""
    error = reply.body.get("error")
    if error and error["code"] == "invalid_input" and "`refs`" in error["message"]:
        error["message"] += f" For that, use the {MANAGEMENT_TOOL} tool: action call."
    return reply


def cancelled(cancellation: Cancellation, reply: EncodedReply) -> ModelReply:
    """With what a run had printed, which would otherwise take another turn."""
    failure, body = from_reply(reply).body, cancellation.model_dump()
    if sent := failure.get("error", {}).get("details", {}).get("sent"):
        body["sent"] = sent
    if failure.get("stdout") or failure.get("warnings"):
        body |= {k: failure[k] for k in ("stdout", "warnings", "provenance") if k in failure}
    return ModelReply(200, body)


def taken_back(approval: CancelledApproval) -> ModelReply:
    """With no `approval_id`, which a host would take for a request to answer."""
    reply = ModelReply.of(state="cancelled")
    if approval.sent:
        reply.body["note"] = "Some writes have left: see `sent`. Repeat none without checking it."
        sent = [each.model_dump(exclude_none=True) for each in approval.sent]
        reply.body["sent"] = _shortened(sent, reply.body)
    return reply


def still_writing(reply: EncodedReply) -> ModelReply:
    note = f"A write that is on its way cannot be cancelled. {_HOW_TO_WAIT.format('call_id')}"
    return _running(reply, note)


def running_under(approval_id: str) -> ModelReply:
    """For a call that an earlier request still waits for, so that it is not in the background."""
    note = _HOW_TO_WAIT.format("approval_id")
    return ModelReply(
        202, {"ok": True, "state": "running", "approval_id": approval_id, "note": note}
    )


def _running(reply: EncodedReply, note: str) -> ModelReply:
    body = reply.json()
    # Not its message: those are the tool's own words, and this reply has no provenance.
    progress = body.pop("progress")
    if progress and progress["percent"] is not None:
        body["percent"] = progress["percent"]
    return ModelReply(reply.status, body | {"note": note})


def _shorten_stdout(body: dict[str, Any]) -> None:
    """Keep the start and the end of what was printed."""
    if len(printed := body.get("stdout", "")) > _LONGEST_STDOUT:
        half, cut = _LONGEST_STDOUT // 2, len(printed) - _LONGEST_STDOUT
        note = f"[{cut} characters are left out here. To see them, read {body['call_id']}.]"
        body["stdout"] = f"{printed[:half]}\n{note}\n{printed[-half:]}"


def _shorten_files(body: dict[str, Any]) -> None:
    files, is_run = body["files"], body["tool_name"] == RUN
    most = _MOST_FILES_OF_A_RUN if is_run else _MOST_FILES
    # Any that a run left outside its folder come last, and have only their ids.
    shown = files[: most - 10] + files[most - 10 :][-10:] if is_run else files[:most]
    body["files"] = [{key: file[key] for key in ("id", "path", "size")} for file in shown]
    if len(files) > most:
        advice = (
            "A run finds those in its folder by name."
            if is_run
            else "To get them all as one file, have the tool write an archive."
        )
        body.setdefault("warnings", []).append(
            f"It wrote {len(files)} files. All are stored, but only {most} are listed. {advice}"
        )


def _shortened(sent: list[dict[str, Any]], body: dict[str, Any]) -> list[dict[str, Any]]:
    """The first and the last few, and all that did not succeed. `body` gets a warning."""
    shown = [
        each
        for at, each in enumerate(sent)
        if min(at, len(sent) - 1 - at) < _SENT_AT_EACH_END or each["outcome"] != "succeeded"
    ]
    if left_out := len(sent) - len(shown):
        body.setdefault("warnings", []).append(
            f"`sent` leaves out {left_out} writes from its middle. All of those succeeded."
        )
    return shown


def _advised(status: int, failure: dict[str, Any]) -> ModelReply:
    error = failure["error"]
    if approval_id := error["details"].get("approval_id"):  # a repeat would have a new key
        error["message"] = error["message"].replace(HOW_TO_GO_ON, _HOW_TO_GO_ON.format(approval_id))
    if sent := error["details"].get("sent"):
        error["details"]["sent"] = _shortened(sent, failure)
    if error["code"] != "approval_required":
        return ModelReply(status, failure)
    # `ok` stays false, so that no program takes the write for done.
    failure["state"] = "pending"
    if "approval_id" in error["details"]:  # a submit that waits for a dependency has none
        failure["approval_id"] = error["details"]["approval_id"]
        earlier = " The writes in `sent` have already been made." if sent else ""
        error["message"] = _HOW_TO_RESUME + remarks_on(error["details"]) + earlier
        error["message"] += _IF_STOPPED if "stopped_by" in error["details"] else ""
    return ModelReply(202, failure)
