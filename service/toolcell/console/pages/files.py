"""Files: downloading one, and uploading one for a tool's form."""

import asyncio

from starlette.responses import JSONResponse, Response

from toolcell.console.previews import download
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.errors import ToolcellError

pages = PageRouter()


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
