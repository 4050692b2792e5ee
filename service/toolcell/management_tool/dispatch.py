"""Carrying out a function call that a model made, whether it came by MCP or by HTTP."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import singledispatchmethod
from typing import Any, Final

from pydantic import ValidationError

from toolcell.caller import Caller
from toolcell.calls.progress import OnProgress
from toolcell.calls.request import CallRequest
from toolcell.connections.definition import OfferedRoute
from toolcell.discovery.definitions import MANAGEMENT_TOOL, define
from toolcell.discovery.search import best, rank
from toolcell.errors import ToolcellError, invalid_request
from toolcell.gate.views import ApprovalStatus
from toolcell.management_tool import actions
from toolcell.management_tool.read import read, skills_by_id
from toolcell.management_tool.replies import (
    ModelReply,
    brief,
    cancelled,
    failed,
    from_reply,
    listing,
    running_under,
    still_writing,
    taken_back,
    without_refs,
)
from toolcell.provenance.folders import Folder
from toolcell.service import Service
from toolcell.tools.version import RUN

WAIT_SECONDS: Final = 25  # for a call, before it goes to the background; some clients give up at 30
SHORT_WAIT_SECONDS: Final = 4  # the OpenAI Agents SDK gives up at 5
_POLL_SECONDS: Final = 0.2
_LEAST_SHARE: Final = 1 / 8  # of the wait, for a call whose approval came at the last moment


class Dispatcher:
    """Always acts as an agent, and has no action that answers an approval."""

    def __init__(
        self,
        service: Service,
        caller: Caller,
        on_progress: OnProgress | None = None,
        wait: float | None = None,
        *,
        impatient: bool = False,
    ) -> None:
        """`wait` is the client's own limit. With none, an `impatient` one's resume is short."""
        self._service = service
        self._caller = caller.as_agent()
        self._on_progress = on_progress
        self._wait = WAIT_SECONDS if wait is None else wait
        self._longest_resume = SHORT_WAIT_SECONDS if impatient and wait is None else self._wait

    async def run(self, name: str, arguments: dict[str, Any]) -> ModelReply:
        """A failure is an answer too, for the model to act on."""
        asked_for = RUN if (name, arguments.get("action")) == (MANAGEMENT_TOOL, "run") else name
        try:
            self._caller.require("call tools")
            if name == MANAGEMENT_TOOL:
                return await self._perform(actions.parse_action(arguments))
            return without_refs(await self._call(name, CallRequest(arguments=arguments)))
        except ValidationError as error:
            return failed(invalid_request(error.errors()), asked_for)
        except ToolcellError as error:
            return failed(error, asked_for)

    @singledispatchmethod
    async def _perform(self, action: actions.ManagementAction) -> ModelReply:
        raise NotImplementedError(type(action))

    @_perform.register
    async def _run_code(self, action: actions.RunAction) -> ModelReply:
        return await self._call(RUN, action.as_call())

    @_perform.register
    async def _list(self, action: actions.ListAction) -> ModelReply:
        service, caller = self._service, self._caller
        files = await asyncio.to_thread(service.files.in_folder, caller, Folder.of(caller))
        offers = await service.connections.offered(caller)
        return listing(files, offers, await service.connections.granted_to_runs(caller))

    @_perform.register
    async def _search(self, action: actions.SearchAction) -> ModelReply:
        routes = await self._service.connections.routes(self._caller)

        def search() -> ModelReply:
            matches = self._service.search.find(self._caller, action.query)
            skills = skills_by_id(self._service, self._caller)
            skill_ids = rank(skills, action.query)[:5]
            found = best(routes, OfferedRoute.words, action.query, 8) if action.query else []
            return ModelReply.of(
                tools=[match.model_dump() for match in matches],
                skills=[{"id": key, "description": skills[key]} for key in skill_ids],
                **{"routes": [route.model_dump() for route in found]} if found else {},
            )

        return await asyncio.to_thread(search)

    @_perform.register
    async def _describe(self, action: actions.DescribeAction) -> ModelReply:
        definitions = self._service.definitions
        return ModelReply.of(tool=await definitions.described(self._caller, action.name))

    @_perform.register
    async def _submit(self, action: actions.SubmitAction) -> ModelReply:
        version, _ = await self._service.submitter.submit(self._caller, action)
        return ModelReply.of(
            tool=define(version, self._caller).model_dump(),
            signature=version.signature_for(self._caller),
            version=version.number,
            warnings=list(version.build.warnings),
        )

    @_perform.register
    async def _call_by_name(self, action: actions.CallAction) -> ModelReply:
        return await self._call(action.name, CallRequest.model_construct(**dict(action)))

    @_perform.register
    async def _resume(self, action: actions.ResumeAction) -> ModelReply:
        began = time.monotonic()
        if not action.id.startswith("call_"):
            return await self._resume_approval(action, began)
        reply = await self._resume_running(action)
        # Its stored reply asks for an approval for good, whatever has become of that.
        if (asked := reply.body.get("approval_id")) and reply.body["state"] == "pending":
            left = self._bearable(action.wait or 0) - (time.monotonic() - began)
            approval = await self._latest(asked, 0 if action.cancel else max(left, 0))
            if action.cancel or (approval.id, approval.state) != (asked, "pending"):
                onward = actions.ResumeAction(id=approval.id, cancel=action.cancel)
                return await self._resume_approval(onward, began)
        return reply

    async def _resume_approval(self, action: actions.ResumeAction, began: float) -> ModelReply:
        if action.cancel:
            return await self._cancel_approval(action.id)
        service, caller = self._service, self._caller
        longest, wait = self._longest_resume, self._bearable(action.wait or 0)

        def left_of(seconds: float) -> float:
            return max(seconds - (time.monotonic() - began), 0)

        approval = await self._latest(action.id, wait)
        while approval.state == "running" and approval.call_id:
            with suppress(ToolcellError):  # unless it is not in the background
                running = actions.ResumeAction(id=approval.call_id, wait=left_of(longest))
                return await self._resume_running(running)
            if not left_of(longest):
                return running_under(approval.id)
            await asyncio.sleep(_POLL_SECONDS)
            approval = await self._latest(approval.id, 0)
        # First, since an error from this afterwards would hide what became of the write.
        keyed = await service.approvals.request_behind(caller, approval.id)
        left = max(left_of(longest), longest * _LEAST_SHARE)
        reply = await service.calls.resume(caller, approval.id, self._on_progress, wait=left)
        return from_reply(reply, unseen=keyed.request["only_reference"])

    async def _latest(self, approval_id: str, wait: float) -> ApprovalStatus:
        """A model may well hold on to the first id that it saw."""
        approvals, caller, until = self._service.approvals, self._caller, time.monotonic() + wait
        approval = await approvals.wait(caller, approval_id, wait)
        while approval.replaced_by:
            left = max(until - time.monotonic(), 0)
            approval = await approvals.wait(caller, approval.replaced_by, left)
        await self._service.tokens.recheck(caller.token_id)  # much may have changed by now
        return approval

    async def _cancel_approval(self, approval_id: str) -> ModelReply:
        approval = await self._latest(approval_id, 0)
        if approval.state == "running" and approval.call_id:
            with suppress(ToolcellError):  # unless it is not in the background
                stop = actions.ResumeAction(id=approval.call_id, cancel=True)
                reply = await self._resume_running(stop)
                if (await self._latest(approval.id, 0)).state not in ("pending", "approved"):
                    return reply
        cancel = self._service.approvals.cancel
        return taken_back(await asyncio.to_thread(cancel, self._caller, approval.id))

    def _bearable(self, seconds: float) -> float:
        """A model does not know when its client gives up, and asks for long waits."""
        return min(seconds, max(self._longest_resume, SHORT_WAIT_SECONDS))

    async def _resume_running(self, action: actions.ResumeAction) -> ModelReply:
        background, caller = self._service.background, self._caller
        unseen = (await background.find(caller, action.id)).only_reference
        wait = self._longest_resume if action.wait is None else self._bearable(action.wait)
        if not action.cancel:
            reply = await background.reply(caller, action.id, wait, self._on_progress)
            return from_reply(reply, unseen=unseen)
        cancellation = await background.cancel(caller, action.id)
        reply = await background.reply(caller, action.id, 0, self._on_progress)
        if cancellation.state == "cancelled":
            return cancelled(cancellation, reply)
        return still_writing(reply) if reply.status == 202 else from_reply(reply, unseen=unseen)

    @_perform.register
    async def _read(self, action: actions.ReadAction) -> ModelReply:
        try:
            return await read(self._service, self._caller, action.id, action.offset)
        except ToolcellError as error:
            if error.code == "not_found" and action.id.startswith("call_"):  # no entry yet?
                with suppress(ToolcellError):
                    return await self._resume_running(actions.ResumeAction(id=action.id, wait=0))
            raise

    @_perform.register
    async def _upload(self, action: actions.UploadAction) -> ModelReply:
        caller, contents = self._caller, _encoded(action.content)
        file, warnings = await self._service.files.upload(
            caller, action.name, contents, folder=Folder.of(caller)
        )
        return ModelReply.of(files=[brief(file)], **{"warnings": warnings} if warnings else {})

    @_perform.register
    async def _retire(self, action: actions.RetireAction) -> ModelReply:
        await asyncio.to_thread(self._service.catalog.retire, self._caller, action.name)
        return ModelReply.of(tool_name=action.name)

    async def _call(self, name: str, request: CallRequest) -> ModelReply:
        calls, on_progress = self._service.calls, self._on_progress
        reply = await calls.call(
            self._caller, name, request, None, on_progress, make_key=True, wait=self._wait
        )
        return from_reply(reply, unseen=request.only_reference)


async def _encoded(text: str) -> AsyncIterator[bytes]:
    yield text.encode()
