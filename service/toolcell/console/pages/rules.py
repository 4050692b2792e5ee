"""Rules: what they are and have approved, adding one, and deleting one."""

from typing import Final

from pydantic import TypeAdapter, ValidationError
from starlette.responses import Response

from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.schema_form import fields_of, values_of
from toolcell.errors import ToolcellError
from toolcell.gate.rules import NewRule
from toolcell.models import Name

pages = PageRouter()

_FIELDS: Final = fields_of(NewRule.model_json_schema())


@pages.get("/settings/rules")
def rules_page(request: PageRequest) -> Response:
    return request.render(
        "settings/rules.html", rules=request.service.rules.all(request.caller), fields=_FIELDS
    )


@pages.post("/settings/rules", back=rules_page)
def set_rule(request: PageRequest) -> Response:
    try:
        name = TypeAdapter[str](Name).validate_python(request.field("name"))
    except ValidationError as error:
        message = "Name the rule with letters, digits and dashes, such as ticket-labels."
        raise ToolcellError("invalid_request", message) from error
    if request.field("understood") != "yes":
        raise ToolcellError("invalid_request", "Tick the box to say that nobody need see these.")
    # Setting a rule replaces any of that name, which a form for adding must not do unseen.
    if request.service.rules.all(request.caller, name=name):
        raise ToolcellError("invalid_request", f"There is already a rule {name}.", status=409)
    request.service.rules.set(request.caller, name, NewRule(**values_of(_FIELDS, request)))
    return request.redirect("/settings/rules", f"The rule {name} holds from the next write on.")


@pages.post("/settings/rules/{subject}/delete", back=rules_page)
def delete_rule(request: PageRequest) -> Response:
    request.service.rules.delete(request.caller, request.subject)
    notice = f"The rule {request.subject} is deleted. Its writes wait for a person again."
    return request.redirect("/settings/rules", notice)
