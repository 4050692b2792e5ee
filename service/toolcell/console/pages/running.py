"""Running a tool from a form, as the admin who is signed in."""

import asyncio
import secrets
from typing import Any

from starlette.responses import Response

from toolcell.calls.request import CallRequest
from toolcell.console.pages.tools import render_tab, shown_version
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.schema_form import Field, fields_of, values_of
from toolcell.tools.review import as_seen
from toolcell.tools.version import Version

pages = Pages()


@pages.get("/versions/{subject}/run")
def run_page(visit: PageRequest, reply: dict[str, Any] | None = None) -> Response:
    version = shown_version(visit)
    key = f"console-{secrets.token_hex(12)}"  # sending one form twice still acts only once
    fields = _fields(visit, version)
    has_refs = bool(_refs(visit, fields))
    return render_tab(visit, "run", version, fields=fields, has_refs=has_refs, key=key, reply=reply)


@pages.post("/versions/{subject}/run", back=run_page)
async def run(visit: PageRequest) -> Response:
    core, who = visit.core, visit.who
    name = (await asyncio.to_thread(shown_version, visit)).name
    version = as_seen(await core.catalog.current(who, name), visit.field("digest"))
    fields = _fields(visit, version)
    refs = _refs(visit, fields)
    request = CallRequest(
        arguments=values_of([each for each in fields if each.name not in refs], visit),
        refs=refs,
        dry_run=visit.field("how") != "run",
    )
    reply = await core.calls.call(who, name, request, visit.field("key"))
    return await asyncio.to_thread(lambda: run_page(visit, reply.json()))


def _fields(visit: PageRequest, version: Version) -> list[Field]:
    return fields_of(version.input_schema_for(visit.who))


def _refs(visit: PageRequest, fields: list[Field]) -> dict[str, str]:
    return {each.name: ref for each in fields if (ref := visit.field(f"ref-{each.key}"))}
