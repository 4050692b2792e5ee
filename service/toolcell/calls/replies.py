"""The envelope of a call, and how much of a failure its caller may see."""

from typing import Any, Final

import msgspec

from toolcell import jsontext
from toolcell.calls.call import Call
from toolcell.errors import ToolcellError
from toolcell.models import EncodedReply
from toolcell.provenance.files import File
from toolcell.provenance.graph import value_of
from toolcell.provenance.values import provenance_json

_ONLY_PRINTED: Final = (
    "The tool printed, but returned nothing. To give an answer, `return` it. What it printed is in "
    "the logs of {}: `read` that id, or GET it under /calls/."
)
_BY_REFERENCE: Final = (
    "The result holds a preview. To use all of the data, pass its value_id in `refs`, to a tool's "
    "parameter of that type or to `run`. To download it, get its file."
)
_NOT_KEPT: Final = "The run failed, so its folder is as it was, and any file that it wrote is gone."
_TO_CODE: Final = EncodedReply(200, b"")  # code gets an inner call's result with no envelope


def success(call: Call, result: bytes, outputs: list[File]) -> EncodedReply:
    if call.outer:
        return _TO_CODE
    body = _envelope(call, None if call.sent.only_reference else msgspec.Raw(result))
    body["provenance"] = provenance_json(value_of(call.id), call.labels)
    if call.datasets and any(each.large and each.file_id for each in call.datasets):
        body["by_reference"] = _BY_REFERENCE
    if outputs or call.run:
        body["files"] = [file.view().model_dump(mode="json") for file in outputs]
    if call.run:
        body["stdout"] = _printed(call)
    elif call.outcome.logs and result == b"null" and _may_read_logs(call):
        call.warnings[_ONLY_PRINTED.format(call.id)] = None
    if call.outcome.warnings or call.warnings:
        body["warnings"] = [*call.outcome.warnings, *call.warnings]
    return EncodedReply(200, jsontext.dumps(body))


def dry_run(call: Call, would: dict[str, Any]) -> EncodedReply:
    extra = {"provenance": provenance_json(None, call.labels), "dry_run": would}
    return EncodedReply(200, jsontext.dumps(_envelope(call, None) | extra))


def failure(call: Call, error: ToolcellError) -> EncodedReply:
    extra: dict[str, Any] = {"call_id": call.id, "provenance": provenance_json(None, call.labels)}
    if call.run:
        extra["stdout"] = _printed(call)
        if call.outcome.folder.wrote and error.code != "approval_required":
            call.warnings[_NOT_KEPT] = None
    if call.warnings:
        extra["warnings"] = list(call.warnings)
    return EncodedReply(error.status, jsontext.dumps(error.envelope(call.version.name) | extra))


def _printed(call: Call) -> str:
    if call.outcome.logs_cut:
        call.warnings["The code printed more than is kept. Print less, or write a file."] = None
    return call.outcome.logs


def _may_read_logs(call: Call) -> bool:
    return call.caller.role == "admin" or call.caller.actor == call.version.author


def _envelope(call: Call, result: Any) -> dict[str, Any]:
    return {"ok": True, "tool_name": call.version.name, "result": result, "call_id": call.id}


def as_shown(call: Call, error: ToolcellError) -> ToolcellError:
    if error is not call.outcome.error:  # the service's own words, not the tool's
        return error
    hidden = call.runner.traits.hides_errors and "submit trusted tools" not in call.caller.rights
    raised = error.details.get("code") if error.code == "execution_failed" else None
    public = error.details.get("public_message") if error.code == "execution_failed" else None
    public = public if isinstance(public, str) else None  # what its author wrote for any caller
    if isinstance(raised, str) and (declared := call.version.contract.errors.get(raised)):
        message = (public or declared.description) if hidden else error.message
        return ToolcellError(
            raised, message, {"declared": True}, status=422, retryable=declared.retryable
        )
    if not hidden or error.code in ("timeout", "cancelled"):
        return error
    if public:
        return ToolcellError(error.code, public)
    limit = error.details.get("limit") if error.code == "resource_limit" else None
    what = f"passed the limit `{limit}`" if limit else "failed"
    message = f"The tool {what}. Its author or an admin can see why in the record of {call.id}."
    return ToolcellError(error.code, message, {"limit": limit} if limit else None)
