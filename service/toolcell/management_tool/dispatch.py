"""Carrying out a function call that a model made, whether it came by MCP or by HTTP."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Final

from pydantic import Field, ValidationError

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.calls.call import OnProgress
from toolcell.calls.request import CallRequest
from toolcell.discovery.definitions import MANAGEMENT_TOOL, define
from toolcell.discovery.search import rank
from toolcell.errors import ToolcellError, invalid_request
from toolcell.management_tool.definition import FIELDS, LONGEST_WAIT, OBJECT_FIELDS
from toolcell.management_tool.read import read, skills_by_id
from toolcell.management_tool.replies import Answer, failed, from_reply
from toolcell.models import Request
from toolcell.service import Service
from toolcell.store.ids import new_id
from toolcell.submit.request import Submission

_resuming: Final[set[asyncio.Task[Any]]] = set()


class Fields(Request):
    """Those of the actions that have no request type of their own."""

    query: str = ""
    name: str = ""
    content: str = ""
    id: str = Field(default="", max_length=500)
    offset: int = Field(default=0, ge=0)
    wait: float = Field(default=0, ge=0, le=LONGEST_WAIT)


class Dispatcher:
    """Always acts as an agent, and has no action that answers an approval."""

    def __init__(
        self, service: Service, caller: Caller, on_progress: OnProgress | None = None
    ) -> None:
        self._service = service
        self._caller = caller.as_agent()
        self._on_progress = on_progress

    async def run(self, name: str, arguments: dict[str, Any]) -> Answer:
        """A failure is an answer too, for the model to act on."""
        try:
            self._caller.require("call tools")
            if name == MANAGEMENT_TOOL:
                return await self._manage(arguments)
            return await self._call(name, CallRequest(arguments=arguments))
        except ValidationError as error:
            return failed(invalid_request(error.errors()), name)
        except ToolcellError as error:
            return failed(error, name)

    async def _manage(self, arguments: dict[str, Any]) -> Answer:
        service, caller = self._service, self._caller
        action, sent = _action_and_fields(arguments)
        if action == "submit":
            return await self._submit(Submission.model_validate(sent))
        if action == "call":
            name = Fields(name=sent.pop("name")).name
            return await self._call(name, CallRequest.model_validate(sent))
        fields = Fields.model_validate(sent)
        match action:
            case "search":
                return Answer.of(**await asyncio.to_thread(self._search, fields.query))
            case "describe":
                definition = await service.definitions.named(caller, fields.name)
                return Answer.of(tool=definition.model_dump())
            case "resume":
                return await self._resume(fields.id, fields.wait)
            case "read":
                return await read(service, caller, fields.id, fields.offset)
            case "upload":
                file = await service.files.upload(caller, fields.name, _encoded(fields.content))
                return Answer.of(files=[{"id": file.id, "path": file.path, "size": file.size}])
        await asyncio.to_thread(service.catalog.retire, caller, fields.name)
        return Answer.of(tool_name=fields.name)

    def _search(self, query: str) -> dict[str, Any]:
        matches = self._service.search.find(self._caller, query)
        skills = skills_by_id(self._service, self._caller)
        return {
            "tools": [match.model_dump() for match in matches],
            "skills": [{"id": key, "description": skills[key]} for key in rank(skills, query)[:5]],
        }

    async def _submit(self, submission: Submission) -> Answer:
        version, _ = await self._service.submitter.submit(self._caller, submission)
        return Answer.of(
            tool=define(version, self._caller).model_dump(),
            version=version.number,
            warnings=list(version.build.warnings),
        )

    async def _call(self, name: str, request: CallRequest) -> Answer:
        contract = (await self._service.catalog.current(self._caller, name)).contract
        # A key costs a look-up, so a tool that can never reach the gate gets none.
        gated = contract.rules_for().mode != "read_only" or contract.connections
        key = new_id("key") if gated else None
        reply = await self._service.calls.call(self._caller, name, request, key, self._on_progress)
        return from_reply(reply, unseen=request.only_reference)

    async def _resume(self, approval_id: str, wait: float) -> Answer:
        await self._service.approvals.wait(self._caller, approval_id, wait)
        await self._service.tokens.recheck(self._caller.token_id)  # much may have changed by now
        # An approved write runs to its end even if the caller leaves; a repeat finds the reply.
        resume = self._service.calls.resume(self._caller, approval_id, self._on_progress)
        task = asyncio.create_task(resume)
        _resuming.add(task)
        task.add_done_callback(_resuming.discard)
        reply = await asyncio.shield(task)
        behind = self._service.approvals.attempt_behind
        attempt = await asyncio.to_thread(behind, self._caller, approval_id)
        return from_reply(reply, unseen=attempt.request["only_reference"])


def _action_and_fields(arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    # Strict function calling sends null for each field that it leaves alone.
    sent = {name: value for name, value in arguments.items() if value is not None}
    action = sent.pop("action", None)
    if not isinstance(action, str) or action not in FIELDS:
        raise ToolcellError("invalid_request", f"`action` must be one of: {', '.join(FIELDS)}.")
    taken = FIELDS[action]
    if stray := [name for name in sent if name not in taken]:
        message = f"{action} takes no {stray[0][:100]!r}. It takes: {', '.join(taken)}."
        raise ToolcellError("invalid_request", message)
    if taken[0] not in sent and action != "search":
        raise ToolcellError("invalid_request", f"{action} needs `{taken[0]}`.")
    for name in OBJECT_FIELDS:
        if isinstance(sent.get(name), str):
            try:
                sent[name] = jsontext.loads(sent[name].strip().encode() or b"{}")
            except ValueError as error:
                message = f"`{name}` is not usable JSON: {error}."
                raise ToolcellError("invalid_request", message) from error
    return action, sent


async def _encoded(text: str) -> AsyncIterator[bytes]:
    yield text.encode()
