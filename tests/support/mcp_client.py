"""The official MCP client, connected as one of the test users."""

import textwrap
from contextlib import asynccontextmanager

import httpx2
from mcp.client.streamable_http import streamable_http_client

from mcp import Client


@asynccontextmanager
async def connect(user, mode="auto", transport=None, headers=None, **options):
    """`mode` is "auto" for the current revision, or "legacy" for the handshake of older ones."""
    headers = {"Authorization": f"Bearer {user.token}", **(headers or {})}
    async with httpx2.AsyncClient(
        headers=headers, timeout=60, trust_env=False, verify=False, transport=transport
    ) as http:
        streams = streamable_http_client(str(user.base_url.join("/mcp")), http_client=http)
        async with Client(streams, mode=mode, **options) as client:
            yield client


async def manage(client, action, **fields):
    if "source" in fields:
        fields["source"] = textwrap.dedent(fields["source"])
    return await client.call_tool("toolcell", {"action": action, **fields})


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def good(result):
    assert not result.is_error, result.content
    return result.structured_content


def waiting(result):
    """Expect a call to wait for a person, which is no error, and return the approval's id."""
    assert good(result)["state"] == "pending", result.content
    return result.structured_content["approval_id"]


def bad(result, code):
    assert result.is_error and result.structured_content["error"]["code"] == code, result.content
    return result.structured_content["error"]
