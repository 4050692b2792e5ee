"""A tool's result in MCP, as a value and files."""

import base64
import mimetypes
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from toolcell import admission, jsontext
from toolcell.errors import ToolcellError
from toolcell.mounts.publishing import MountedVersion
from toolcell.policy import KB
from toolcell.redaction import Redactor
from toolcell.runners.job import Hooks, Outcome

_LONGEST_ERROR: Final = 4000
_MOST_FILES: Final = 100
_SMALL: Final = 64 * KB  # working on more would hold up the event loop


@dataclass(slots=True)
class _Content:
    texts: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)


def failed(said: str) -> Outcome:
    message = said[:_LONGEST_ERROR] or "The tool failed, and its server did not say why."
    return Outcome(error=ToolcellError("execution_failed", message))


async def outcome_of(
    result: dict[str, Any], plan: MountedVersion, hooks: Hooks, redactor: Redactor
) -> Outcome:
    """The value is the structured result, or else the text. Images and the like become files."""
    if (size := len(encoded := jsontext.dumps(result))) <= _SMALL:
        outcome, files = _convert(result, encoded, plan, redactor)
    else:
        if not plan.writes:
            await admission.hold(admission.COPIES * size, patient=True)
        outcome, files = await admission.in_thread(_convert, result, encoded, plan, redactor)
    for name, data in files.items():
        try:
            await hooks.keep(name, _once(data))
        except ToolcellError as error:  # the server has answered, so a write is not in doubt
            return Outcome(error=error)
    return outcome


def _convert(
    result: dict[str, Any], encoded: bytes, plan: MountedVersion, redactor: Redactor
) -> tuple[Outcome, dict[str, bytes]]:
    if redactor.data(encoded) != encoded:
        result = redactor.value(result)
    if result.get("resultType", "complete") != "complete":
        return failed("The server asks for input from a person, which a call cannot give."), {}
    blocks, content = result.get("content"), _Content()
    for block in blocks if isinstance(blocks, list) else [blocks] if blocks else []:
        try:
            _read(block, content)
        except (AttributeError, KeyError, TypeError, ValueError):
            content.warnings["A part of the server's result could not be read."] = None
    text, value = "\n".join(content.texts), result.get("structuredContent")
    if result.get("isError"):
        said = text or (jsontext.dumps(value).decode() if value else "")
        return failed(redactor.for_errors().text(said)), {}
    outcome = Outcome(warnings=list(content.warnings))
    if value is not None:  # its text is meant to say the same, so it is kept only as a log
        prose = "\n".join(each for each in content.texts if not _is_json(each))
        outcome.logs, outcome.logs_cut = prose[:_SMALL], len(prose) > _SMALL
    elif content.texts:
        value = text
        if plan.structured:
            with suppress(ValueError):
                value = jsontext.loads(text.encode())
    outcome.result = jsontext.dumps(value)
    return outcome, {name: redactor.data(data) for name, data in content.files.items()}


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)  # which builds no objects
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _read(block: Any, content: _Content) -> None:
    match block:
        case str(text) | {"text": str(text)} | {"resource": {"text": str(text)}}:
            content.texts.append(text)
        case {"type": "resource_link", "uri": str(uri)}:
            content.texts.append(f"{block.get('name') or 'Resource'}: {uri}")
        case {"type": "image" | "audio" as kind, "data": data}:
            _add_file(content, kind, block.get("mimeType"), data)
        case {"resource": {"blob": data} as resource}:
            name = resource.get("uri", "").rpartition("/")[2]
            _add_file(content, name, resource.get("mimeType"), data)
        case _:
            raise ValueError


def _add_file(content: _Content, name: str, media_type: str | None, data: str) -> None:
    if len(content.files) == _MOST_FILES:
        content.warnings[f"Only the first {_MOST_FILES} of the result's files are kept."] = None
        return
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-100:].strip("._") or "resource"
    if "." not in name or name.startswith("dataset-"):  # which are the service's own names
        name += mimetypes.guess_extension(media_type or "") or ".bin"
    stem, _, suffix = name.rpartition(".")
    if name in content.files:
        name = f"{stem}~{len(content.files) + 1}.{suffix}"
    bare = data.rpartition("base64,")[2]  # some send a data URL, or leave out the padding
    content.files[name] = base64.urlsafe_b64decode(bare + "==")


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
