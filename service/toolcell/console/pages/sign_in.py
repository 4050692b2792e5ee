"""Signing in, with a token or by single sign-on, and signing out."""

import asyncio
from typing import TYPE_CHECKING, Final

from starlette.responses import RedirectResponse, Response

from toolcell.auth.attempts import ATTEMPT_SECONDS, SignOnAttempt
from toolcell.auth.sign_ins import LIFETIME_SECONDS, SIGN_IN_COOKIE
from toolcell.caller import Caller
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.errors import ToolcellError

if TYPE_CHECKING:
    from toolcell.auth.people import Person
    from toolcell.auth.sign_on import SignOn

pages = PageRouter()

_ATTEMPT_COOKIE: Final = "toolcell_sign_on"
_LONGEST_NEXT: Final = 1000  # bytes; a cookie holds 4,096


@pages.get("/sign-in", right=None)
def sign_in_page(request: PageRequest) -> Response:
    return request.render("sign_in.html", sign_on=request.service.policy.sign_on)


@pages.post("/sign-in", back=sign_in_page, right=None)
async def sign_in(request: PageRequest) -> Response:
    caller = await request.service.tokens.authenticate(request.field("token"))
    return await _enter(request, caller, request.query("next"))


@pages.get("/sign-on", back=sign_in_page, right=None)
async def to_provider(request: PageRequest) -> Response:
    wanted = request.query("next") if len(request.query("next").encode()) < _LONGEST_NEXT else ""
    url, attempt = await _sign_on(request).begin(request.query("workspace")[:100], wanted)
    response, sealed = RedirectResponse(url, 303), attempt.seal(request.service.keys)
    request.set_cookie(response, _ATTEMPT_COOKIE, sealed, ATTEMPT_SECONDS, _is_https(request))
    return response


@pages.get("/sign-on/callback", back=sign_in_page, right=None)
async def from_provider(request: PageRequest) -> Response:
    sign_on, sealed = _sign_on(request), request.http.cookies.get(_ATTEMPT_COOKIE, "")
    attempt = SignOnAttempt.unseal(request.service.keys, sealed)
    caller, person = await sign_on.finish(attempt, request.http.query_params)
    response = await _enter(request, caller, attempt.next_page, person)
    request.set_cookie(response, _ATTEMPT_COOKIE, "", 0)
    return response


@pages.post("/sign-out", right="answer approvals")
def sign_out(request: PageRequest) -> Response:
    request.service.sign_ins.close(request.secret)
    response = request.redirect("/sign-in", "You are signed out.")
    request.set_cookie(response, SIGN_IN_COOKIE, "", 0)
    return response


async def _enter(
    request: PageRequest, caller: Caller, wanted: str, person: "Person | None" = None
) -> Response:
    sign_ins = request.service.sign_ins
    secret = await asyncio.to_thread(sign_ins.open, caller, person)
    if person and request.secret:  # they have changed workspace
        await asyncio.to_thread(sign_ins.close, request.secret)
    # It is put after ROOT, so it cannot name another site.
    response = request.redirect(wanted if wanted.startswith("/") and ".." not in wanted else "/")
    secure = person is not None and _is_https(request)
    request.set_cookie(response, SIGN_IN_COOKIE, secret, LIFETIME_SECONDS, secure)
    return response


def _sign_on(request: PageRequest) -> "SignOn":
    sign_on: SignOn | None = request.http.app.state.sign_on
    if sign_on is None:
        raise ToolcellError("not_found", "Single sign-on is not set up here. Use a token.")
    return sign_on


def _is_https(request: PageRequest) -> bool:
    """A GET has no Origin header, so behind a proxy only the policy can tell."""
    return request.service.policy.sign_on.url.startswith("https:")
