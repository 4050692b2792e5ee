"""A connection from an OpenAPI document. The proposal lives in the form until it is confirmed."""

from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import JSONResponse, Response

from toolcell import admission
from toolcell.connections.definition import NewConnection, Write
from toolcell.connections.openapi.proposal import Proposal, propose
from toolcell.console.pages.connections import callback_of, connections_page, typed_auth
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter, read_body
from toolcell.errors import ToolcellError
from toolcell.models import Name
from toolcell.policy import MB

pages = PageRouter()


@dataclass(frozen=True, slots=True)
class _Row:
    number: int
    route: str
    write: Write | None


@pages.upload("/settings/openapi")
async def read_document(request: PageRequest) -> Response:
    try:
        content = await read_body(request.http, request.service.policy.limits.request_mb * MB)
        await admission.hold(admission.COPIES * len(content))
        proposal = await propose(request.caller, content.decode())
    except UnicodeDecodeError:
        return JSONResponse({"problem": "The document is not UTF-8 text. Save it as that."}, 422)
    except ToolcellError as error:
        return JSONResponse({"problem": error.message}, error.status)
    return JSONResponse({"text": proposal.model_dump_json()})


@pages.post("/settings/proposed-connection", back=connections_page)
def proposal_page(request: PageRequest) -> Response:
    proposal = Proposal.model_validate_json(request.field("proposal"))
    if "base_url" not in request.form:
        request.form |= _as_form(proposal)
    return request.render(
        "settings/proposal.html",
        proposal=proposal,
        rows=_rows(proposal),
        connection=None,
        callback=callback_of(request),
    )


@pages.post("/settings/proposed-connection/confirm", back=proposal_page)
def confirm(request: PageRequest) -> Response:
    proposal = Proposal.model_validate_json(request.field("proposal"))
    name = TypeAdapter[str](Name).validate_python(request.field("name"))
    kept = [row for row in _rows(proposal) if request.field(f"keep-{row.number}")]
    if not kept:
        raise ToolcellError("invalid_request", "Choose at least one route.")
    is_read = {row.number: request.field(f"mode-{row.number}") == "read_only" for row in kept}
    summaries = proposal.definition.summaries
    fields = {
        "base_url": request.field("base_url"),
        "description": request.field("description"),
        "allow_private": bool(request.field("allow_private")),
        "headers": request.field("headers").split(),
        "reads": [row.route for row in kept if is_read[row.number]],
        "writes": [_write(request, row) for row in kept if not is_read[row.number]],
        "summaries": {row.route: summaries[row.route] for row in kept if row.route in summaries},
    }
    new = NewConnection.model_validate(fields | typed_auth(request))
    request.service.connections.define(request.caller, name, new, replace=False)
    return request.redirect(f"/settings/connections/{name}", f"{name} is saved. Grant it next.")


def _rows(proposal: Proposal) -> list[_Row]:
    definition = proposal.definition
    routes = [*((r, None) for r in definition.reads), *((w.route, w) for w in definition.writes)]
    routes.sort(key=lambda pair: (pair[0].partition(" ")[2], pair[1] is not None))
    return [_Row(number, route, write) for number, (route, write) in enumerate(routes)]


def _write(request: PageRequest, row: _Row) -> dict[str, Any]:
    targets = request.field(f"targets-{row.number}").replace(",", " ").split()
    write = row.write or Write(route=row.route, targets=[], sample=None)
    allow = {target: values for target, values in write.allow.items() if target in targets}
    destructive = request.field(f"mode-{row.number}") == "destructive"
    return dict(write) | {"targets": targets, "allow": allow, "destructive": destructive}


def _as_form(proposal: Proposal) -> dict[str, str]:
    definition = proposal.definition
    form = {
        "base_url": definition.base_url,
        "description": definition.description,
        "headers": " ".join(definition.headers),
        "auth": str(proposal.auth.get("type", "bearer")),
    }
    for field, value in proposal.auth.items():
        form[f"auth-{field}"] = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    for row in _rows(proposal):
        form[f"keep-{row.number}"] = "on"
        form[f"mode-{row.number}"] = row.write.mode if row.write else "read_only"
        form[f"targets-{row.number}"] = " ".join(row.write.targets) if row.write else ""
    return form
