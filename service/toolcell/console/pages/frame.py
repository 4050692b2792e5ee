"""What surrounds the other pages: the assets, and unknown addresses."""

import mimetypes

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from toolcell.console.rendering import ASSETS, ROOT
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.errors import ToolcellError

pages = PageRouter()


async def to_inbox(request: Request) -> Response:
    return RedirectResponse(f"{ROOT}/")


@pages.get("/static/{subject}", right=None)
async def asset(request: PageRequest) -> Response:
    if request.subject not in ASSETS:
        raise ToolcellError("not_found", "There is no such file.")
    kept = {"Cache-Control": "max-age=31536000, immutable"}  # its address holds a digest
    return Response(ASSETS[request.subject], 200, kept, mimetypes.guess_type(request.subject)[0])


@pages.get("/{anything:path}", right="answer approvals")
def unknown(request: PageRequest) -> Response:
    raise ToolcellError("not_found", "There is no such page.")
