"""Values, files and sessions."""

import asyncio
from typing import Literal

from fastapi import Request
from fastapi.responses import StreamingResponse

from toolcell import models
from toolcell.api.routing import CallerDep, Done, Limit, ServiceDep, guarded_router
from toolcell.api.uploads import read_upload
from toolcell.auth.sessions import NewSession
from toolcell.auth.tokens import IssuedToken
from toolcell.caller import Caller
from toolcell.provenance.files import FileView, as_download
from toolcell.provenance.folders import Folder
from toolcell.provenance.values import ValueView
from toolcell.service import Service

router = guarded_router("values, files and sessions")

_BINARY = {"type": "string", "format": "binary"}
BYTES = {"content": {"application/octet-stream": {"schema": _BINARY}}}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
_UPLOAD = {"content": BYTES["content"] | {"multipart/form-data": {"schema": _FORM}}}


class Endorsement(models.Request):
    slot: models.SlotName


class FileReply(models.View):
    ok: bool = True
    file: FileView


class UploadReply(FileReply):
    warnings: list[str]


@router.get("/values/{value_id}")
def show_value(service: ServiceDep, caller: CallerDep, value_id: str) -> ValueView:
    return service.values.show(caller, value_id)


@router.post("/values/{value_id}/endorse", status_code=201)
def endorse_value(
    service: ServiceDep, caller: CallerDep, value_id: str, endorsement: Endorsement
) -> ValueView:
    """Make a new value that is static in one slot, `TOOL.PARAMETER`."""
    return service.values.endorse(caller, value_id, endorsement.slot)


@router.post("/files", status_code=201, openapi_extra={"requestBody": _UPLOAD})
async def upload_file(
    service: ServiceDep,
    caller: CallerDep,
    request: Request,
    name: str = "",
    flow: Literal["static", "fluid"] = "static",
    session: str = "",
) -> UploadReply:
    """The body is the file itself, or a form with one file, whose name is then the default.

    It also goes into the caller's folder, or that of a host's `session`. An agent's is fluid.
    """
    folder = await asyncio.to_thread(_folder, service, caller, session)
    upload = await read_upload(request)
    file, warnings = await service.files.upload(
        caller,
        name or upload.name,
        upload.contents,
        marked_fluid=flow == "fluid",
        stated_size=upload.least_size,
        folder=folder,
    )
    return UploadReply(file=file.view(), warnings=warnings)


@router.get("/folder")
def list_folder(
    service: ServiceDep, caller: CallerDep, session: str = "", actor: str = ""
) -> models.Page[FileView]:
    """The files that a run finds in its working directory: the caller's, or a `session`'s.

    An admin may name any `actor`, such as `agent:NAME`, instead.
    """
    folder = Folder.of_actor(caller, actor) if actor else _folder(service, caller, session)
    files = service.files.in_folder(caller, folder)
    return models.Page(items=[file.view() for file in files])


@router.get("/files")
def list_files(
    service: ServiceDep, caller: CallerDep, actor: str = "", after: str = "", limit: Limit = 100
) -> models.Page[FileView]:
    """The uploads and output files that this token may delete, oldest first.

    With `actor`, only those of which it is the author.
    """
    return service.files.page(caller, after, limit, actor)


@router.delete("/files/{file_id}")
def delete_file(service: ServiceDep, caller: CallerDep, file_id: str) -> FileReply:
    """Drop a file's contents. Its row and its lineage stay."""
    return FileReply(file=service.files.delete(caller, file_id).view())


@router.get("/files/{file_id}")
def show_file(service: ServiceDep, caller: CallerDep, file_id: str) -> FileReply:
    return FileReply(file=service.files.find(caller, file_id).view())


@router.get("/files/{file_id}/content", response_class=StreamingResponse, responses={200: BYTES})
async def download_file(service: ServiceDep, caller: CallerDep, file_id: str) -> StreamingResponse:
    file = await asyncio.to_thread(service.files.find, caller, file_id)
    await service.files.check(file)  # while a refusal can still be sent
    headers = as_download(file.path) | {
        "Content-Length": str(file.size),
        "Toolcell-Labels": ",".join(sorted(file.labels)),
    }
    return StreamingResponse(service.files.contents(file), 200, headers, "application/octet-stream")


@router.post("/sessions", status_code=201)
def open_session(service: ServiceDep, caller: CallerDep, session: NewSession) -> IssuedToken:
    """A short-lived agent token for one task, with what its static slots may hold."""
    return service.tokens.open_session(caller, session)


@router.delete("/sessions/{session_id}")
def end_session(service: ServiceDep, caller: CallerDep, session_id: str) -> Done:
    service.tokens.end_session(caller, session_id)
    return Done()


def _folder(service: Service, caller: Caller, session: str) -> Folder:
    return Folder.of(service.tokens.session_of(caller, session) if session else caller)
