"""Files: listing a caller's, downloading one, and uploading one for a tool's form."""

import asyncio

from starlette.responses import JSONResponse, Response

from toolcell.console.previews import download
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.errors import ToolcellError
from toolcell.models import Page
from toolcell.provenance.folders import Folder

pages = PageRouter()


@pages.get("/files")
def files_page(request: PageRequest) -> Response:
    files, caller, actor = request.service.files, request.caller, request.query("actor")
    if (which := request.choice("which", ("stored", "folder"))) == "folder":
        found = files.in_folder(caller, Folder.of_actor(caller, actor))
        page = Page(items=[file.view() for file in found])
    else:
        page = files.page(caller, request.query("after"), 100, actor)
    return request.render("files.html", page=page, actor=actor, which=which)


@pages.get("/files/{subject}/download")
async def download_file(request: PageRequest) -> Response:
    file = await asyncio.to_thread(request.service.files.find, request.caller, request.subject)
    return await download(request, file)


@pages.upload("/files")
async def upload(request: PageRequest) -> Response:
    files = request.service.files
    try:
        uploaded = await files.upload(request.caller, request.query("name"), request.http.stream())
    except ToolcellError as error:
        return JSONResponse({"problem": error.message}, error.status)
    return JSONResponse({"id": uploaded.file.id})
