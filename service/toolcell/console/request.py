"""One request from a browser, and the ways of answering it."""

import hmac
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, TypeVar
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from toolcell import jsontext
from toolcell.auth.sign_ins import SIGN_IN_COOKIE
from toolcell.caller import Caller
from toolcell.console.rendering import ROOT, templates
from toolcell.errors import ToolcellError
from toolcell.models import Reason
from toolcell.service import Service

T = TypeVar("T")

_NOTICE_COOKIE: Final = "toolcell_notice"
_REASON: Final = TypeAdapter[str](Reason)


@dataclass
class PageRequest:
    http: Request
    service: Service
    signed_in: Caller | None = None
    other_workspaces: tuple[str, ...] = ()
    form: dict[str, str] = field(default_factory=dict)
    problem: ToolcellError | None = None  # why the form was refused, when its page is shown again

    @property
    def caller(self) -> Caller:
        if self.signed_in is None:
            raise ToolcellError("unauthorized", "Sign in first.")
        return self.signed_in

    @property
    def is_admin(self) -> bool:
        return self.signed_in is not None and "administer" in self.signed_in.rights

    @property
    def secret(self) -> str:
        return self.http.cookies.get(SIGN_IN_COOKIE, "")

    @cached_property
    def csrf(self) -> str:
        key = self.service.keys.derive("console forms")
        return hmac.new(key, self.secret.encode(errors="replace"), "sha256").hexdigest()

    @cached_property
    def disabled_packages(self) -> set[str]:
        return self.service.packages.disabled(self.caller)

    @property
    def subject(self) -> str:
        """The id or name in the path."""
        return str(self.http.path_params["subject"])

    def query(self, name: str) -> str:
        return self.http.query_params.get(name, "").strip()

    def choice(self, name: str, options: tuple[T, ...]) -> T:
        """A query parameter that must be one of `options`. The first is the default."""
        given = self.query(name) or options[0]
        for option in options:
            if option == given:
                return option
        listed = ", ".join(str(each) for each in options if each)
        raise ToolcellError("invalid_request", f"`{name}` must be one of: {listed}.")

    def number(self, name: str, default: int = 1) -> int:
        given = self.query(name) or str(default)
        if not given.isdecimal() or len(given) > 9:
            raise ToolcellError("invalid_request", f"`{name}` must be a whole number.")
        return int(given)

    def field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.field(name).split("\n") if line.strip()]

    def json_field(self, name: str, title: str) -> Any:
        try:
            return jsontext.loads(self.field(name).encode())
        except ValueError as error:
            message = (
                f'{title} is not JSON. Put text in double quotes, a list as ["a", "b"] and an '
                'object as {"name": 1}.'
            )
            raise ToolcellError("invalid_request", message) from error

    def answer(self, yes: str, no: str) -> bool:
        """Which of a form's two buttons was pressed."""
        if self.field("answer") not in (yes, no):
            raise ToolcellError("invalid_request", f"The answer must be `{yes}` or `{no}`.")
        return self.field("answer") == yes

    @property
    def reason(self) -> str:
        return _REASON.validate_python(self.field("reason"))

    def link(self, **changes: object) -> str:
        """This page's query, with some parameters changed or, if empty, dropped."""
        merged = {**self.http.query_params, **changes}
        return "?" + urlencode({name: value for name, value in merged.items() if value})

    def render(self, template: str, /, **context: Any) -> Response:
        notice = self._notice()
        html = templates.get_template(template).render(request=self, notice=notice, **context)
        response = HTMLResponse(html, self.problem.status if self.problem else 200)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, "", 0)
        return response

    def redirect(self, path: str, notice: str = "") -> Response:
        response = RedirectResponse(ROOT + path, 303)
        if notice:  # sealed, so that nobody else can make the console say that something was done
            sealed = self.service.keys.seal(notice.encode()).hex()
            self.set_cookie(response, _NOTICE_COOKIE, sealed, 30)
        return response

    def set_cookie(
        self, response: Response, name: str, value: str, seconds: int, secure: bool = False
    ) -> None:
        # Lax, since a link in an alert and the way back from an OAuth provider must both work.
        secure = secure or self.origin.startswith("https:")
        response.set_cookie(
            name, value, seconds, path=ROOT, secure=secure, httponly=True, samesite="lax"
        )

    @property
    def origin(self) -> str:
        """Where the browser thinks the service is, which a proxy may hide from the URL."""
        url = self.http.url
        return self.http.headers.get("origin") or f"{url.scheme}://{url.netloc}"

    def _notice(self) -> str:
        sealed = self.http.cookies.get(_NOTICE_COOKIE)
        # A page that refreshes itself must not use up what is meant for the next one.
        if sealed and "toolcell-refresh" not in self.http.headers:
            with suppress(InvalidToken, ValueError):
                return self.service.keys.unseal(bytes.fromhex(sealed)).decode()
        return ""
