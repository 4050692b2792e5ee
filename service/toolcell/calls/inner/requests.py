"""Answering the requests of one call's `tools` module. `guest/inner/` describes the frames."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Final

import msgspec

from toolcell import admission, jsontext
from toolcell.calls.call import Call, GivenPath, Message
from toolcell.calls.connection_requests import DryRunEnded
from toolcell.calls.inner import arguments, browsing, datasets
from toolcell.calls.inner.files import Get, PassedFiles, Put, PutByDigest, about_inputs
from toolcell.errors import ToolcellError
from toolcell.gate import stand_ins
from toolcell.gate.replay_log import Logged, request_digest
from toolcell.models import EncodedReply
from toolcell.policy import Limits
from toolcell.provenance import labels
from toolcell.provenance.file_store import Files
from toolcell.provenance.graph import value_of
from toolcell.runners.frames import BadFrame
from toolcell.runners.job import SentDatasets
from toolcell.schema import cpu_limit
from toolcell.store.database import Database
from toolcell.store.quotas import Quotas
from toolcell.tools.access import check_may_call, check_may_use, check_uses
from toolcell.tools.catalog import Catalog
from toolcell.tools.targets import members_of
from toolcell.tools.version import Version

# If the code lets one of these through, the outer call fails with the same code.
_REFUSALS: Final = frozenset(
    {"forbidden", "fluid_to_static_sink", "grant_required", "resource_limit", "overloaded"}
)
_MOST_WARNINGS: Final = 20
_MOST_PRINTED: Final = 2000  # characters of one inner call's
_MOST_LOOKED_UP: Final = 10
_MADE_UP: Final = (
    " This value was made up, since {} was only planned. Its real result would be checked alike."
)


class CallTool(msgspec.Struct, tag_field="inner", tag="call"):
    tool: Annotated[str, msgspec.Meta(max_length=1000)]
    files: dict[str, dict[str, str]] | None = None
    datasets: SentDatasets = ()
    again: bool = False  # its datasets are in the forms that were asked for, as far as can be


class Describe(msgspec.Struct, tag_field="inner", tag="describe"):
    tool: Annotated[str, msgspec.Meta(max_length=1000)] | None = None  # else the names of all


Wanted = CallTool | Describe | PutByDigest | Put | Get


@dataclass(frozen=True, slots=True)
class Pipeline:
    """What inner calls need of the service."""

    limits: Limits
    catalog: Catalog
    files: Files
    quotas: Quotas
    new_call: Callable[[Call, Version], Call]
    attend: Callable[[Call], Awaitable[EncodedReply]]
    database: Database


class InnerRequests:
    """What `answer` raises ends the outer call. What it returns as an error, the code may catch."""

    def __init__(self, pipeline: Pipeline, outer: Call) -> None:
        self._pipeline, self._outer = pipeline, outer
        self._files = PassedFiles(
            pipeline.database, pipeline.files, outer, pipeline.limits.output_files
        )
        # A name means what it meant to the code's author, whatever the caller's session has.
        self._as_author = replace(outer.caller.as_agent(), session=outer.version.session)
        self._refused: set[str] = set()
        self._refused_slot = ""  # the first
        self._stand_ins: dict[str, bytes] = {}  # the latest for each tool

    async def answer(self, head: dict[str, Any], body: bytes) -> Message:
        try:
            # msgspec works a union out anew each time.
            shape: Any = CallTool if head["inner"] == "call" else Wanted
            wanted: Wanted = msgspec.convert(head, shape)
        except msgspec.ValidationError as error:
            raise BadFrame(f"an inner call's head is malformed: {error}") from error
        if self._outer.sent.dry_run:
            raise DryRunEnded("cancelled", "A dry run calls nothing.", {"tool": head.get("tool")})
        self._outer.effects.check_not_ended()
        assert self._outer.loan is not None
        self._outer.loan.count_open(1)
        try:
            if isinstance(wanted, CallTool):
                response = await self._call(wanted, body)
            elif isinstance(wanted, Describe):
                response = {}, jsontext.dumps(await self._describe(wanted.tool))
            else:
                response = await self._files.answer(wanted, body)
        except ToolcellError as error:
            if error.code in ("store_unavailable", "internal_error"):
                self._outer.effects.end(error)
            response = self._failure(error.to_json())
        finally:
            self._outer.loan.count_open(-1)
        self._outer.effects.check_not_ended()
        return response

    async def close(self) -> None:
        """Once the outer code has ended."""
        await self._files.close()
        outcome = self._outer.outcome
        # Without the value, which the code may have read at a target that nobody has endorsed.
        if self._refused_slot and not outcome.error and self._outer.effects.may_write:
            warning = f"A value for {self._refused_slot} was refused, and the code went on."
            self._outer.outermost.warnings[f"{warning} That call is not made."] = None
        if (error := outcome.error) and error.details.get("type") == "ToolError":
            code = error.details.get("code")
            if error.code == "execution_failed" and isinstance(code, str) and code in self._refused:
                outcome.error = ToolcellError(code, error.message, error.details)

    def _count(self) -> None:
        outermost, limit = self._outer.outermost, self._pipeline.limits.inner_calls
        outermost.inner_calls += 1
        if outermost.inner_calls > limit:
            message = f"The code passed its limit of {limit} inner calls. Pass lists, not items."
            error = ToolcellError("resource_limit", message, {"limit": "inner_calls"})
            self._outer.effects.end(error)
        self._outer.effects.check_not_ended()

    async def _call(self, wanted: CallTool, body: bytes) -> Message:
        pipeline, outer = self._pipeline, self._outer
        version = await self._find(wanted.tool)
        # Even a refusal of its arguments quotes the names that its author chose.
        outer.labels = labels.join(outer.labels, version.code_labels)
        inner = pipeline.new_call(outer, version)
        await admission.hold_to_parse(body)
        given = await cpu_limit.inline_or_thread(arguments.by_name, inner, body)
        if wanted.files is None and (wanted.datasets or version.contract.path_params):
            if not wanted.again and (asking := datasets.other_form(inner, wanted.datasets)):
                return asking, b""
            if paths := arguments.paths_in(inner, given) + datasets.paths_of(wanted.datasets):
                return {"needs_files": paths}, b""
        files = self._files.by_path(wanted.files) if wanted.files else {}
        arguments.fill(inner, given, files)
        datasets.give(inner, given, wanted.datasets, files)
        self._count()
        plan, request = outer.effects.plan, ""
        if plan:
            request = await cpu_limit.inline_or_thread(_digest, wanted, given, files)
            inner.effects.scope = outer.effects.scope_of_inner(request)
            if logged := await plan.log.replay(request):
                return await self._replayed(inner, logged)
        is_after_stand_in = outer.effects.planning
        response = await self._attend(inner, request)
        if outer.effects.planning and inner.entry.outcome == "approval_required":  # only planned
            self._stand_ins[version.name] = stand_in = await self._stand_in(inner)
            return {}, stand_in
        # Jailed code that may write runs again in each pass, and its own requests are replayed.
        if plan and not (inner.effects.plan or inner.effects.own):
            plan.note_read(request, response, replayable=not is_after_stand_in)
        return response.head, response.body

    async def _attend(self, inner: Call, request: str) -> Logged:
        outer, reply = self._outer, None
        admission.count_against_rate()
        self._pipeline.quotas.admit(inner.caller)
        await admission.wait_as_a_request()
        try:
            reply = await self._pipeline.attend(inner)
        finally:  # also for a failure, which says as much as a result
            succeeded = inner.recorded and inner.entry.outcome == "ok"
            node_id = value_of(inner.id) if succeeded else inner.id
            outer.draw_on_inner(inner, node_id)
            try:
                message = self._result(inner) if succeeded else self._inner_failure(inner, reply)
            except ToolcellError as error:
                message = self._failure(error.to_json())
            if inner.outcome.logs and _shares_logs(inner, outer):
                message[0]["printed"] = _start_of(inner.outcome.logs)
            response = Logged(*message, inner.labels, node_id)
            if inner.effects.own:
                await inner.effects.end_inner(request, response)
        return response

    async def _replayed(self, inner: Call, logged: Logged) -> Message:
        assert logged.node_id is not None
        self._outer.draw_on(logged.node_id, logged.labels)
        call_id = "call_" + logged.node_id.partition("_")[2]  # of its value, or of itself
        self._outer.entry.detail.setdefault("replayed_calls", []).append(call_id)
        head = logged.head
        if "error" in head:
            return head | self._failure(head["error"])[0], b""
        if not logged.effect:  # a write has happened, whatever has become of its tool since
            check_may_call(inner.caller, inner.version)
        held = [each["file_id"] for each in head.get("datasets", ()) if "file_id" in each]
        await self._files.add_replayed([*head.get("files", {}).values(), *held])
        return head, logged.body

    async def _stand_in(self, inner: Call) -> bytes:
        own = inner.effects.own
        if own and (example := await inner.effects.example(own.step)):
            self._outer.labels = labels.join(self._outer.labels, example.labels)
            return example.body
        if inner.version.answers_in_text:
            return stand_ins.FOR_TEXT
        schema = inner.version.contract.output_schema
        return await cpu_limit.inline_or_thread(stand_ins.for_tool, schema)

    async def _find(self, name: str) -> Version:
        pipeline, outer = self._pipeline, self._outer
        if not outer.run:  # which may call all that its caller may
            check_uses(outer.version, name)
        if outer.depth >= (limit := pipeline.limits.inner_depth):
            message = f"Inner calls are nested deeper than the limit of {limit}."
            raise ToolcellError("resource_limit", message, {"limit": "inner_depth"})
        await pipeline.database.refresh()  # a long script must see a quarantine or a new rule
        try:
            version = await pipeline.catalog.current(self._as_author, name)
        except ToolcellError as error:
            if error.code == "not_found" and outer.run:
                error.message = await browsing.advice_on(name, await self._names())
            raise
        if not outer.run:
            check_may_use(outer.version, version)
        return version

    async def _describe(self, name: str | None) -> str | list[str]:
        """For `help` and `dir`."""
        if not self._outer.run:
            raise BadFrame("only a run may look through the tools")
        if name is None:
            return await self._names()
        return await browsing.help_on(await self._find(name), self._outer, self._as_author)

    async def _names(self) -> list[str]:
        self._count()  # since it is as much work as a call
        return await browsing.names(self._pipeline.database, self._outer, self._as_author)

    def _result(self, inner: Call) -> Message:
        for warning in inner.outcome.warnings:
            if len(self._outer.warnings) < _MOST_WARNINGS:
                self._outer.warnings[f"{inner.version.name}: {warning}"] = None
        assert inner.entry.result is not None
        files = self._files.add_outputs(inner.files) if inner.files else {}
        head: dict[str, Any] = {}
        if inner.datasets:
            held = {each.file_id for each in inner.datasets}
            files = {name: each for name, each in files.items() if each not in held}
            head["datasets"] = datasets.returned(inner)
        if files:
            folders = inner.outcome.output_folders.items()
            head.update(files=files, folders={name: at for name, at in folders if name in files})
        if files or inner.inputs:
            head |= about_inputs(inner, self._outer)
        return head, inner.entry.result

    def _inner_failure(self, inner: Call, reply: EncodedReply | None) -> Message:
        if reply is None:  # the outer code has been stopped
            return self._failure(ToolcellError("execution_failed", "The tool failed.").to_json())
        error = jsontext.loads_stored(reply.body)["error"]
        if error["code"] == "fluid_to_static_sink":
            slot, parameter = inner.version.name, str(error["details"].get("parameter"))
            if maker := self._stood_in_for(inner, parameter):
                if parameter in inner.version.contract.path_params:  # the real one may well pass
                    message = (
                        f"{parameter}: {maker} was only planned, so its file is not there yet."
                    )
                    return self._failure(ToolcellError("invalid_input", message).to_json())
                error["message"] += _MADE_UP.format(maker)
            slot += f".{parameter}" if parameter in inner.version.contract.parameters else ""
            self._refused_slot = self._refused_slot or slot
        if inner.entry.outcome == "jail_violation" and "inner_call" not in error["details"]:
            # It counts against the inner tool, but no call above it may pass for a clean one.
            message = f"In the inner call of {inner.version.name}: {error['message']}"
            details = error["details"] | {"inner_call": inner.id, "tool": inner.version.name}
            self._outer.effects.end(ToolcellError("jail_violation", message, details))
        return self._failure(error)

    def _stood_in_for(self, inner: Call, parameter: str) -> str | None:
        """The planned write whose stand-in seems to have given this argument its text."""
        given = inner.arguments.get(parameter)
        texts = [each for each in members_of(given.value if given else None) if type(each) is str]
        quoted = [jsontext.dumps(text) for text in texts[:_MOST_LOOKED_UP]]
        found = (name for name, body in self._stand_ins.items() if any(q in body for q in quoted))
        return next(found, None)

    def _failure(self, error: dict[str, Any]) -> Message:
        self._refused.update(_REFUSALS & {error["code"]})
        return {"error": jsontext.rounded(error)}, b""


def _shares_logs(inner: Call, outer: Call) -> bool:
    """A tool's logs are for its author, and an outer call's are for that of its own code."""
    is_secret = inner.runner.traits.hides_errors or inner.settings.secret
    return inner.version.author == outer.version.author and not is_secret


def _start_of(logs: str) -> str:
    return logs if len(logs) <= _MOST_PRINTED else f"{logs[:_MOST_PRINTED]}[...]\n"


def _digest(wanted: CallTool, given: dict[str, Any], files: dict[str, GivenPath]) -> str:
    """What the code asked for. Files count by their contents, since ids differ between passes."""
    named = {path: _contents(each) for path, each in files.items()}
    spilled = [named.pop(path, None) for path in datasets.paths_of(wanted.datasets)]
    sent = [[each.path, each.kind, each.data] for each in wanted.datasets]
    return request_digest([wanted.tool, given, named, sent, spilled])


def _contents(path: GivenPath) -> str | dict[str, str]:
    digests = {name: file.digest for name, file in path.files.items()}
    return digests[path.name] if path.is_one_file else digests
