"""Files, values and skills as MCP content: `toolcell:///ID` for any id that `read` takes."""

import asyncio
import base64
import mimetypes
from typing import Final
from urllib.parse import unquote

import mcp_types as types

from toolcell import admission
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.management_tool.read import file_part, resolve, skills_by_id, text_of
from toolcell.management_tool.replies import ModelReply
from toolcell.mcp.convert import PROVENANCE_KEY
from toolcell.policy import MB
from toolcell.provenance.values import provenance_json
from toolcell.service import Service

_SCHEME: Final = "toolcell:///"
TEMPLATE: Final = types.ResourceTemplate(
    name="by_id", uri_template=_SCHEME + "{id}", description="A value or a file, by its id."
)
# In base64, this fits in the 1 MB that the Python client allows for one event.
_IMAGE_BYTES: Final = 650_000
_IMAGES: Final = 8
# A provider refuses a whole conversation over an image that is not what it claims to be.
_IMAGE_STARTS: Final = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


async def images(service: Service, caller: Caller, answer: ModelReply) -> list[types.ContentBlock]:
    """An answer's images, while they fit.

    Other files get no `resource_link`: LangChain hands its address to the model's provider to
    fetch, which fails the whole conversation.
    """
    blocks: list[types.ContentBlock] = []
    room, left_out = _IMAGE_BYTES, []
    for listed in () if answer.unseen else answer.body.get("files", ()):
        kind, size = _media_type(listed["path"]), listed["size"]
        if kind not in _IMAGE_STARTS:
            continue
        if size > room or len(blocks) == _IMAGES:
            left_out.append(listed["path"][:80])
            continue
        content = await _content_if_kept(service, caller, listed["id"])
        if content.startswith(_IMAGE_STARTS[kind]):
            blocks.append(types.ImageContent(data=_base64(content), mime_type=kind))
            room -= size
    if left_out:
        answer.body.setdefault("warnings", []).append(
            f"Stored, but not shown: {', '.join(left_out[:5])}. A reply shows {_IMAGES} images and "
            f"{_IMAGE_BYTES // 1000} KB at most. Read a small one alone, and shrink any other."
        )
    return blocks


def listing(service: Service, caller: Caller) -> types.ListResourcesResult:
    skills = [
        types.Resource(uri=_SCHEME + key, name=key, description=about, mime_type="text/markdown")
        for key, about in skills_by_id(service, caller).items()
    ]
    return types.ListResourcesResult(resources=skills)


async def read(service: Service, caller: Caller, uri: str) -> types.ReadResourceResult:
    if not uri.startswith(_SCHEME):
        raise ToolcellError("not_found", f"A resource's address starts with {_SCHEME}.")
    wanted = await resolve(service, caller, unquote(uri.removeprefix(_SCHEME)))
    if not wanted.startswith("file_"):
        text, provenance = await asyncio.to_thread(text_of, service, caller, wanted)
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=uri, text=text)],
            _meta={PROVENANCE_KEY: provenance} if provenance else None,
        )
    file = await asyncio.to_thread(service.files.find, caller, wanted)
    if file.size > (limit_mb := service.policy.limits.result_mb) * MB:
        message = f"The file is over {limit_mb} MB. Download it from /files/{file.id}/content."
        raise ToolcellError("invalid_request", message)
    await admission.hold(admission.COPIES * file.size)
    blob, kind = _base64(await file_part(service, file, 0, file.size)), _media_type(file.path)
    return types.ReadResourceResult(
        contents=[types.BlobResourceContents(uri=uri, blob=blob, mime_type=kind)],
        _meta={PROVENANCE_KEY: provenance_json(None, file.labels)},
    )


async def _content_if_kept(service: Service, caller: Caller, file_id: str) -> bytes:
    try:
        file = await asyncio.to_thread(service.files.find, caller, file_id)
        return await file_part(service, file, 0, file.size)
    except ToolcellError:  # a replayed reply can outlive its files, and must still arrive
        return b""


def _media_type(path: str) -> str:
    return mimetypes.guess_type("/" + path)[0] or "application/octet-stream"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
