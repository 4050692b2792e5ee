"""What surrounds the other pages: signing in and out, the assets, and unknown addresses."""

import asyncio
import mimetypes

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from toolcell.auth.sign_ins import LIFETIME_SECONDS, SIGN_IN_COOKIE
from toolcell.console.rendering import ASSETS, ROOT
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.errors import ToolcellError

pages = Pages()


async def to_inbox(request: Request) -> Response:
    return RedirectResponse(f"{ROOT}/")


@pages.get("/sign-in", right=None)
def sign_in_page(request: PageRequest) -> Response:
    return request.render("sign_in.html")


@pages.post("/sign-in", back=sign_in_page, right=None)
async def sign_in(request: PageRequest) -> Response:
    caller = await request.service.tokens.authenticate(request.field("token"))
    secret = await asyncio.to_thread(request.service.sign_ins.open, caller)
    wanted = request.query("next")
    # It is put after ROOT, so it cannot name another site.
    response = request.redirect(wanted if wanted.startswith("/") and ".." not in wanted else "/")
    request.set_cookie(response, SIGN_IN_COOKIE, secret, LIFETIME_SECONDS)
    return response


@pages.post("/sign-out", right="answer approvals")
def sign_out(request: PageRequest) -> Response:
    request.service.sign_ins.close(request.secret)
    response = request.redirect("/sign-in", "You are signed out.")
    request.set_cookie(response, SIGN_IN_COOKIE, "", 0)
    return response


@pages.get("/static/{subject}", right=None)
async def asset(request: PageRequest) -> Response:
    if request.subject not in ASSETS:
        raise ToolcellError("not_found", "There is no such file.")
    kept = {"Cache-Control": "max-age=31536000, immutable"}  # its address holds a digest
    return Response(ASSETS[request.subject], 200, kept, mimetypes.guess_type(request.subject)[0])


@pages.get("/{anything:path}", right="answer approvals")
def unknown(request: PageRequest) -> Response:
    raise ToolcellError("not_found", "There is no such page.")
