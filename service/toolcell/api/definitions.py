"""Search, definitions for model providers, and the function calls that models make with them."""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from toolcell import jsontext, models
from toolcell.api.hang_up import until_hang_up
from toolcell.api.prefer import preferred_wait
from toolcell.api.responses import respond
from toolcell.api.routing import (
    CallerDep,
    ServiceDep,
    guarded_router,
    own_body,
    read_json,
    service_of,
)
from toolcell.calls.request import parsing_text
from toolcell.discovery.definitions import MANAGEMENT_TOOL
from toolcell.discovery.providers import Export, export
from toolcell.discovery.search import Match
from toolcell.enums import ExportFormat
from toolcell.errors import ToolcellError
from toolcell.management_tool.definition import management_definition
from toolcell.management_tool.dispatch import Dispatcher
from toolcell.models import EncodedReply

router = guarded_router("definitions")

Few = Annotated[int, Query(ge=1, le=50)]


class Matches(models.Success):
    items: list[Match]


class FunctionCall(models.Request):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    """An object, or a string that holds one."""

    _parse_text = parsing_text("arguments")


@router.get("/search")
def search_tools(service: ServiceDep, caller: CallerDep, q: str = "", limit: Few = 10) -> Matches:
    """The tools that this token can call, best first."""
    return Matches(items=service.search.find(caller, q, limit))


@router.get("/definitions")
async def export_definitions(
    service: ServiceDep,
    caller: CallerDep,
    format: ExportFormat = "neutral",
    name: Annotated[list[str] | None, Query(max_length=128)] = None,
    q: str | None = None,
    limit: Few = 10,
) -> Export:
    """Tools as a model sees them: those named, those that match `q`, or else the short listing."""
    management = management_definition(objects_as_text=format.startswith("openai"))
    if q is not None:
        if name:
            raise ToolcellError("invalid_request", "Give either `name` or `q`.")
        matches = await asyncio.to_thread(service.search.find, caller.as_agent(), q, limit)
        name = [match.name for match in matches]
    if name is None:
        chosen = [management, *await service.definitions.listing(caller)]
    else:
        chosen = [
            management if each == MANAGEMENT_TOOL else await service.definitions.named(caller, each)
            for each in dict.fromkeys(name)
        ]
    return await asyncio.to_thread(export, chosen, format)


@router.post(
    "/dispatch", responses={200: {"model": dict[str, Any]}}, openapi_extra=own_body(FunctionCall)
)
async def dispatch_function_call(request: Request) -> Response:
    """Carry out a model's function call, as an agent. Hand the reply to the model, good or bad."""
    call = FunctionCall.parse(await read_json(request))
    service, caller = service_of(request), request.scope["caller"]
    dispatcher = Dispatcher(service, caller, wait=preferred_wait(request.headers))
    answer = await until_hang_up(request, dispatcher.run(call.name, call.arguments))
    return respond(EncodedReply(answer.status, jsontext.dumps(answer.body)))
