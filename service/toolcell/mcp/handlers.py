"""The MCP methods, each handed on to the core."""

import asyncio
from collections.abc import Hashable, Mapping
from importlib.metadata import version
from typing import Any, Final

import mcp_types as types
from mcp.server import InitializationOptions, NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import SUBSCRIPTION_ID_META_KEY
from starlette.requests import Request

from mcp import MCPError
from toolcell.api.prefer import preferred_wait
from toolcell.caller import Caller
from toolcell.calls.progress import Progress
from toolcell.errors import ToolcellError
from toolcell.management_tool.dispatch import Dispatcher
from toolcell.management_tool.replies import ModelReply, failed
from toolcell.mcp import resources
from toolcell.mcp.changes import Changes
from toolcell.mcp.convert import MANAGEMENT, listed_tool, protocol_errors, tool_result
from toolcell.service import Service

Context = ServerRequestContext[Any, Any]

# Older revisions name the client only at the start, so its session id keeps what that showed.
PATIENT: Final = "patient-"
_INSTRUCTIONS: Final = (
    "Only a few tools are listed. Use the `toolcell` tool to search for others and call them, "
    "to run Python once, or to keep it as a new tool."
)


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class Handlers:
    def __init__(self, service: Service, changes: Changes) -> None:
        self._service = service
        self._changes = changes
        self._calls: dict[asyncio.Task[ModelReply], Hashable] = {}

    def server(self) -> Server[Any]:
        return _Server(
            "toolcell",
            version=version("toolcell"),
            instructions=_INSTRUCTIONS,
            # No parameter travels in a header. Without this, the SDK lists the tools in each call.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._listen,
        )

    def cancel(self, request: Request, request_id: types.RequestId) -> None:
        """Stop a call of the same token and session, if it runs in this process."""
        if "mcp-session-id" in request.headers:
            address = _address(request, request_id)
            for task in [task for task, its in self._calls.items() if its == address]:
                task.cancel()

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        with protocol_errors():
            listing = await self._service.definitions.listing(_caller(context))
        return types.ListToolsResult(tools=[MANAGEMENT, *map(listed_tool, listing)])

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        caller = _caller(context)
        progress = Progress() if "progress_token" in (context.meta or ()) else None
        wait = preferred_wait(_request(context).headers)
        on_progress, impatient = progress.note if progress else None, _may_give_up_soon(context)
        dispatcher = Dispatcher(self._service, caller, on_progress, wait, impatient=impatient)
        arguments = _request(context).scope.get("arguments", {})  # see the transport
        # A task of its own is cancelled just once, and so can still clean up and record the call.
        task = asyncio.create_task(dispatcher.run(params.name, arguments))
        self._calls[task] = _address(_request(context), context.request_id)
        task.add_done_callback(self._calls.pop)
        try:
            await (_relay(progress, task, context) if progress else asyncio.wait([task]))
        finally:
            task.cancel()
        if task.cancelled():
            answer = failed(ToolcellError("cancelled", "The call was cancelled."), params.name)
        else:
            answer = task.result()
        return tool_result(answer, await resources.images(self._service, caller, answer))

    async def _list_resources(self, context: Context, _: object) -> types.ListResourcesResult:
        with protocol_errors():
            return await asyncio.to_thread(resources.listing, self._service, _caller(context))

    async def _list_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[resources.TEMPLATE])

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        with protocol_errors():
            return await resources.read(self._service, _caller(context), params.uri)

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        watch = self._changes.watch(_caller(context))
        with protocol_errors():
            await anext(watch, None)  # so that no change after the acknowledgement is missed
        meta: Any = {SUBSCRIPTION_ID_META_KEY: context.request_id}
        wanted = params.notifications.tools_list_changed or None
        acknowledged = types.SubscriptionsAcknowledgedNotificationParams(
            notifications=types.SubscriptionFilter(tools_list_changed=wanted), _meta=meta
        )
        changed = types.ToolListChangedNotification(params=types.NotificationParams(_meta=meta))
        send, request_id = context.session.send_notification, context.request_id
        await send(types.SubscriptionsAcknowledgedNotification(params=acknowledged), request_id)
        async for has_changed in watch:
            if has_changed and wanted:
                await send(changed, request_id)
        return types.SubscriptionsListenResult(_meta=meta)


async def _relay(progress: Progress, call: asyncio.Task[ModelReply], context: Context) -> None:
    reached = -0.001
    async for report in progress.until_done(call):
        if report is None:  # the transport pings by itself
            continue
        message, percent = report
        reached = max(percent or 0, reached + 0.001)  # MCP demands that it always grows
        await context.session.report_progress(reached, None if percent is None else 100, message)


def is_patient(client: object) -> bool:
    """The OpenAI Agents SDK, which gives up soon, goes by the MCP library's default name."""
    return isinstance(client, dict) and client.get("name") != "mcp"


def _may_give_up_soon(context: Context) -> bool:
    meta: Mapping[str, Any] = context.meta or {}
    return not (
        "progress_token" in meta
        or is_patient(meta.get(types.CLIENT_INFO_META_KEY))
        or _request(context).headers.get("mcp-session-id", "").startswith(PATIENT)
    )


def _request(context: Context) -> Request:
    if not isinstance(context.request, Request):
        raise MCPError(types.INTERNAL_ERROR, "The request has no caller.")
    return context.request


def _caller(context: Context) -> Caller:
    caller: Caller = _request(context).scope["caller"]
    return caller


def _address(request: Request, request_id: types.RequestId | None) -> Hashable:
    return request.scope["caller"].token_id, request.headers.get("mcp-session-id"), request_id
