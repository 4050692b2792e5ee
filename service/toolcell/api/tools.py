"""Submitting, listing, rolling back and retiring tools."""

from typing import Annotated

from fastapi import Query, Request, Response

from toolcell import models
from toolcell.api.routing import CallerDep, Done, Limit, ServiceDep, guarded_router
from toolcell.models import Page
from toolcell.submit.request import Submission
from toolcell.tools.views import ToolReply, VersionSummary, tool_reply

router = guarded_router("tools", "/tools")


class RollBack(models.Request):
    version: int | str
    """A version's number or digest."""


class Sources(models.Success):
    files: dict[str, str]


@router.post(
    "",
    status_code=201,
    responses={200: {"model": ToolReply, "description": "It equals the current version."}},
)
async def submit_tool(
    service: ServiceDep,
    caller: CallerDep,
    submission: Submission,
    request: Request,
    response: Response,
) -> ToolReply:
    """Compile a tool and make it the current version of its name."""
    request.state.tool_name = submission.name
    version, changed = await service.submitter.submit(caller, submission)
    response.status_code = 201 if changed else 200
    return tool_reply(version, caller)


@router.get("")
def list_tools(
    service: ServiceDep, caller: CallerDep, after: str = "", limit: Limit = 100
) -> Page[VersionSummary]:
    return service.catalog.page(caller, after, limit)


@router.get("/{tool}")
async def show_tool(service: ServiceDep, caller: CallerDep, tool: str) -> ToolReply:
    return tool_reply(await service.catalog.current(caller, tool), caller)


@router.delete("/{tool}")
def retire_tool(service: ServiceDep, caller: CallerDep, tool: str) -> Done:
    service.catalog.retire(caller, tool)
    return Done()


@router.post("/{tool}/rollback")
def roll_back_tool(service: ServiceDep, caller: CallerDep, tool: str, to: RollBack) -> ToolReply:
    return tool_reply(service.catalog.roll_back(caller, tool, str(to.version)), caller)


@router.get("/{tool}/versions")
def list_versions(
    service: ServiceDep,
    caller: CallerDep,
    tool: str,
    after: Annotated[int, Query(ge=0, lt=1 << 31)] = 0,
    limit: Limit = 100,
) -> Page[VersionSummary]:
    return service.catalog.history(caller, tool, after, limit)


@router.get("/{tool}/versions/{version}")
def show_version(service: ServiceDep, caller: CallerDep, tool: str, version: str) -> ToolReply:
    """`version` is a number or a digest."""
    return tool_reply(service.catalog.version(caller, tool, version), caller)


@router.get("/{tool}/versions/{version}/source")
def show_own_source(service: ServiceDep, caller: CallerDep, tool: str, version: str) -> Sources:
    return Sources(
        files=service.review.sources(caller, service.catalog.version(caller, tool, version))
    )
