"""How an MCP client finds out where to get an access token (RFC 9728)."""

from typing import Final

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from toolcell.api.responses import failure_reply, respond
from toolcell.errors import ToolcellError
from toolcell.policy import SignOnSection

_METADATA: Final = "/.well-known/oauth-protected-resource/mcp"


def metadata_route(settings: SignOnSection) -> Route:
    described: dict[str, object] = {
        "resource": settings.mcp_url,
        "resource_name": "toolcell",
        "authorization_servers": [settings.issuer],
        "bearer_methods_supported": ["header"],
    }
    if settings.mcp_scopes:
        described["scopes_supported"] = settings.mcp_scopes

    async def describe(request: Request) -> Response:
        return JSONResponse(described)

    return Route(_METADATA, describe, include_in_schema=False)


def challenge(settings: SignOnSection, request: Request, error: ToolcellError) -> Response:
    """The 401 that starts a client's sign-in."""
    fields = {"resource_metadata": settings.origin + _METADATA}
    if settings.mcp_scopes:
        fields["scope"] = " ".join(settings.mcp_scopes)
    if "authorization" in request.headers:
        fields["error"] = "invalid_token"
    response = respond(failure_reply(error, None))
    listed = ", ".join(f'{name}="{value}"' for name, value in fields.items())
    response.headers["WWW-Authenticate"] = f"Bearer {listed}"
    return response
