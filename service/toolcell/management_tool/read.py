"""The `read` action: a value, a file, a call's logs or a skill, one page at a time."""

import asyncio
import codecs
import posixpath
import re
from typing import Any, Final

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.management_tool.replies import ModelReply
from toolcell.packages.skills import SkillView
from toolcell.provenance.files import File
from toolcell.provenance.folders import Folder
from toolcell.provenance.values import provenance_json
from toolcell.service import Service
from toolcell_jail import layout

PAGE: Final = 16_000  # bytes
_ONLY_A_PREVIEW: Final = "\nThis is a preview. To see more, pass this id in `refs` to `run`."
_INSIDE_A_CHARACTER: Final = bytes(range(0x80, 0xC0))  # in UTF-8
_SKILL: Final = "skill/"
_ID: Final = re.compile(r"[a-z]+_[0-9a-f]{34}")


def skills_by_id(service: Service, caller: Caller) -> dict[str, str]:
    """The description of each skill that is served."""
    skills = service.skills.all(caller)
    return {f"{_SKILL}{skill.package}/{skill.name}": skill.description for skill in skills}


async def resolve(service: Service, caller: Caller, wanted: str) -> str:
    """The id of the file that a path in the folder, or a skill's binary file, stands for."""
    if not (_ID.fullmatch(wanted) or wanted.startswith(_SKILL)):
        caller.require("call tools")
        files = await Folder.of(caller).listing(service.database)
        if file := files.get(posixpath.normpath(wanted).removeprefix(f"{layout.FOLDER}/")):
            return file.id
        message = (
            f"Your folder has no {wanted[:100]!r}, and it is no id. "
            "A file that a saved tool wrote is read by its id."
        )
        raise ToolcellError("not_found", message)
    if wanted.startswith(_SKILL):
        skill, path = await asyncio.to_thread(_find_skill, service, caller, wanted)
        if path in skill.binary_files:
            return (await service.skills.copy(caller, skill, path)).id
    return wanted


async def read(service: Service, caller: Caller, wanted: str, offset: int) -> ModelReply:
    wanted = await resolve(service, caller, wanted)
    if wanted.startswith("file_"):
        file = await asyncio.to_thread(service.files.find, caller, wanted)
        return ModelReply.of(
            **_page(await file_part(service, file, offset, PAGE), offset, file.size),
            files=[{"id": file.id, "path": file.path, "size": file.size}],
            provenance=provenance_json(None, file.labels),
        )
    text, provenance = await asyncio.to_thread(text_of, service, caller, wanted)
    encoded = text.encode()
    page = _page(encoded[offset : offset + PAGE], offset, len(encoded))
    return ModelReply.of(**page, **({"provenance": provenance} if provenance else {}))


def text_of(service: Service, caller: Caller, wanted: str) -> tuple[str, dict[str, Any] | None]:
    """All that an id other than a file's stands for, and its provenance."""
    if wanted.startswith("val_"):
        view = service.values.show(caller, wanted)
        text = view.value if isinstance(view.value, str) else jsontext.dumps(view.value).decode()
        if view.is_preview:
            text += _ONLY_A_PREVIEW
        return text, view.provenance.model_dump()
    if wanted.startswith(_SKILL):
        return _skill_text(service, caller, wanted), None
    entry = service.entries.show(caller, wanted)
    text = "\n".join(filter(None, [f"Outcome: {entry.outcome}", entry.trace, entry.logs]))
    return text, {"value_id": None, "tainted": bool(entry.labels), "labels": entry.labels}


def _find_skill(service: Service, caller: Caller, wanted: str) -> tuple[SkillView, str]:
    package, _, within = wanted.removeprefix(_SKILL).partition("/")
    name, _, path = within.partition("/")
    return service.skills.read(caller, package, name), path


def _skill_text(service: Service, caller: Caller, wanted: str) -> str:
    skill, path = _find_skill(service, caller, wanted)
    if path:
        return service.skills.contents(caller, skill.package, skill.name, path).decode()
    others = [*skill.files, *skill.binary_files]
    return skill.text + "".join(f"\nAlso in this skill: {wanted}/{other}" for other in others)


async def file_part(service: Service, file: File, offset: int, size: int) -> bytes:
    part = bytearray()
    async for chunk in service.files.contents(file, offset):
        part += chunk[: size - len(part)]
        if len(part) == size:
            break
    return bytes(part)


def _page(part: bytes, offset: int, size: int) -> dict[str, Any]:
    if offset > size:
        raise ToolcellError("invalid_request", f"The offset is past the end, which is at {size}.")
    last = offset + len(part) == size
    start = len(part[:3]) - len(part[:3].lstrip(_INSIDE_A_CHARACTER)) if offset else 0
    try:  # a character that the page's end splits waits for the next
        text, used = codecs.utf_8_decode(part[start:], "strict", last)
    except UnicodeDecodeError:
        return {"note": "This is not UTF-8 text. Pass its id to a tool in `refs`."}
    return {"text": text, "next_offset": None if last else offset + start + used}
