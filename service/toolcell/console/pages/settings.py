"""Tokens, static slots, dependencies and usage."""

import re
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.responses import Response

from toolcell import jsontext
from toolcell.auth.tokens import SHELL_WARNING, IssuedToken, NewToken
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import as_editable
from toolcell.errors import ToolcellError
from toolcell.gate.gate import pending_askers
from toolcell.models import SlotName
from toolcell.store.ids import new_id
from toolcell.tools.catalog import tool_owners
from toolcell.tools.slots import SlotSetting

pages = PageRouter()


@pages.get("/settings/tokens")
def tokens_page(request: PageRequest, issued: IssuedToken | None = None) -> Response:
    page = request.service.tokens.page(request.caller, request.query("after"))
    return request.render(
        "settings/tokens.html",
        page=page,
        issued=issued,
        token_id=new_id("tok"),
        warning=SHELL_WARNING,
    )


@pages.post("/settings/tokens", back=tokens_page)
def create_token(request: PageRequest) -> Response:
    fields: dict[str, object] = {
        name: typed.replace(",", " ").split() if name in ("tools", "connections") else typed
        for name in NewToken.model_fields
        if (typed := request.field(name))
    }
    if not re.fullmatch(r"tok_[0-9a-f]{34}", token_id := request.field("token_id")):
        raise ToolcellError("invalid_request", "That form is out of date. Send it again.")
    issued = request.service.tokens.create(
        request.caller, NewToken.model_validate(fields, strict=False), token_id
    )
    request.form.clear()
    return tokens_page(request, issued)


@pages.post("/settings/tokens/{subject}/revoke", back=tokens_page)
def revoke_token(request: PageRequest) -> Response:
    request.service.tokens.revoke(request.caller, request.subject)
    return request.redirect(
        "/settings/tokens", "The token is revoked, with the sessions it opened."
    )


@pages.get("/settings/slots")
def slots_page(request: PageRequest) -> Response:
    slots = {
        f"{each.tool}.{each.parameter}": each.rule
        for each in request.service.slots.all(request.caller)
    }
    slot = request.query("slot")
    if slot and not request.form:
        setting = slots.get(slot, {"allow": []})
        members = setting["allow"] if "allow" in setting else [setting["value"]]
        typed = "\n".join(_as_line(each) for each in members)
        kind = "ask" if setting.get("ask") else next(iter(setting))
        request.form = {"slot": slot, "rule": kind, "values": typed}
    return request.render("settings/slots.html", slots=slots)


@pages.post("/settings/slots", back=slots_page)
def set_slot(request: PageRequest) -> Response:
    slot = _slot(request)
    values = [_from_line(line) for line in request.lines("values")]
    if request.service.slots.takes_only_text(request.caller, slot):
        typed = zip(request.lines("values"), values, strict=True)
        values = [value if isinstance(value, str | None) else line for line, value in typed]
    if request.field("rule") in ("allow", "ask"):
        setting = SlotSetting(allow=values, ask=request.field("rule") == "ask")
    elif len(values) == 1:
        setting = SlotSetting(value=values[0])
    else:
        raise ToolcellError("invalid_request", f"A slot is bound to one value, not {len(values)}.")
    request.service.slots.set(request.caller, slot, setting)
    return request.redirect("/settings/slots", f"The slot {slot} is set.")


@pages.post("/settings/slots/remove", back=slots_page)
def remove_slot(request: PageRequest) -> Response:
    request.service.slots.set(request.caller, slot := _slot(request), None)
    return request.redirect("/settings/slots", f"What was set for {slot} is removed.")


@pages.get("/settings/dependencies")
def dependencies_page(request: PageRequest) -> Response:
    return request.render(
        "settings/dependencies.html",
        asked_for=request.service.dependencies.asked_for(request.caller),
        allowed=request.service.policy.dependencies.allowed,
    )


@pages.get("/settings/usage")
def usage_page(request: PageRequest) -> Response:
    workspace = request.caller.workspace
    uses = request.service.record.quotas.uses(
        request.caller,
        {"tools": tool_owners(workspace), "pending_approvals": pending_askers(workspace)},
    )
    return request.render("settings/usage.html", uses=uses)


def _slot(request: PageRequest) -> str:
    try:
        return TypeAdapter[str](SlotName).validate_python(request.field("slot"))
    except ValidationError as error:
        message = "Name the slot as TOOL.PARAMETER, such as send_email.to."
        raise ToolcellError("invalid_request", message) from error


def _from_line(line: str) -> Any:
    """JSON where the line is JSON, and otherwise the text itself."""
    try:
        return jsontext.loads(line.encode())
    except ValueError:
        return line


def _as_line(value: Any) -> str:
    quoted = as_editable(value)
    is_plain = isinstance(value, str) and quoted == f'"{value.strip()}"' and value != ""
    return value if is_plain and _from_line(value) == value else quoted
