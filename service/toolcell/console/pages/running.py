"""Running a tool from a form, as the admin who is signed in."""

import asyncio
import secrets
from typing import Any

from starlette.responses import Response

from toolcell.calls.request import CallRequest
from toolcell.console.pages.tools import render_tab, shown_version
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.schema_form import FormField, fields_of, values_of
from toolcell.errors import ToolcellError
from toolcell.tools.review import as_seen
from toolcell.tools.version import Version

pages = PageRouter()


@pages.get("/versions/{subject}/run")
def run_page(request: PageRequest) -> Response:
    return _form(request, shown_version(request), None)


@pages.post("/versions/{subject}/run", back=run_page)
async def run(request: PageRequest) -> Response:
    service, caller = request.service, request.caller
    name = (await asyncio.to_thread(shown_version, request)).name
    version = await service.catalog.current(caller, name)
    try:
        as_seen(version, request.field("digest"))
    except ToolcellError as error:
        request.problem = error  # and what was typed moves to the new version's form
        return await asyncio.to_thread(_form, request, version, None)
    fields = _fields(request, version)
    refs = _refs(request, fields)
    call = CallRequest(
        arguments=values_of([each for each in fields if each.name not in refs], request),
        refs=refs,
        dry_run=request.field("how") != "run",
    )
    reply = await service.calls.call(caller, name, call, request.field("key"))
    return await asyncio.to_thread(_form, request, version, reply.json())


def _form(request: PageRequest, version: Version, reply: dict[str, Any] | None) -> Response:
    key = f"console-{secrets.token_hex(12)}"  # sending one form twice still acts only once
    fields = _fields(request, version)
    has_refs = bool(_refs(request, fields))
    return render_tab(
        request, "run", version, fields=fields, has_refs=has_refs, key=key, reply=reply
    )


def _fields(request: PageRequest, version: Version) -> list[FormField]:
    return fields_of(version.input_schema_for(request.caller))


def _refs(request: PageRequest, fields: list[FormField]) -> dict[str, str | list[str]]:
    """Several ids in one field, with spaces or commas between them, are a list."""
    typed = {
        each.name: request.field(f"ref-{each.key}").replace(",", " ").split() for each in fields
    }
    return {name: ids if len(ids) > 1 else ids[0] for name, ids in typed.items() if ids}
