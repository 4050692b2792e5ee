"""The fields of a request, read in each way that some server would read them."""

import json
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final, Literal, NamedTuple
from urllib.parse import parse_qsl

from python_multipart.multipart import FormParser, parse_options_header

Steps = tuple[str, ...]
Fields = tuple[tuple[str, Any], ...]  # pairs, since a name may be repeated

OTHER_CHARSET: Final = re.compile(r'charset\s*=(?!\s*"?(utf-?8|us-ascii)\b)', re.I)
_LENIENT_JSON: Final = json.JSONDecoder(object_pairs_hook=tuple, parse_int=float, strict=False)


class Reading(NamedTuple):
    kind: Literal["query", "form", "multipart", "json", "text"]
    fields: Fields  # only those at the top level
    whole: bool = True  # whether it accounts for all the text


class FormPart(NamedTuple):
    name: bytes | None
    filename: bytes | None
    data: bytes


def readings_of(query: str, content_type: str, body: bytes) -> list[Reading]:
    """The query's comes first. Raises ValueError for multipart that is broken."""
    readings = [Reading("query", _form(query))]
    kind = content_type.lower()
    if body and ("x-www-form-urlencoded" in kind or not kind):
        readings.append(Reading("form", _form(body.decode(errors="replace"))))
    if body and "multipart/" in kind:
        readings.append(Reading("multipart", _multipart(content_type, body)))
    return readings + _json(body)  # many servers take JSON under any content type


@lru_cache(maxsize=1024)
def steps_of(name: str) -> Steps:
    """`Message[Reply_To][0]` and `message.replyTo` are both ("message", "replyto")."""
    folded = unicodedata.normalize("NFKD", name.partition("\0")[0]).upper().casefold()
    steps = (re.sub(r"[\W_]", "", step) for step in re.split(r"[.\[\]]", folded))
    return tuple(step for step in steps if step and not step.isdigit())


def spellings_of(name: str) -> set[Steps]:
    return {steps_of(name), steps_of(name.replace(".", "_"))}  # PHP reads `reply.to` as `reply_to`


def overlap(one: Steps, other: Steps) -> bool:
    """Whether they are the same field, or one lies within the other."""
    return one[: len(other)] == other[: len(one)]


def _form(text: str) -> Fields:
    pairs = parse_qsl(text, keep_blank_values=True)
    if ";" in text:  # some servers split there too
        pairs += parse_qsl(text.replace(";", "&"), keep_blank_values=True)
    return tuple(pairs)


def _json(body: bytes) -> list[Reading]:
    """One reading for an object, and one for each member of a list."""
    text = body.decode(json.detect_encoding(body), "replace").strip()
    with suppress(ValueError):
        if text[:1] in ("{", "["):
            value, end = _LENIENT_JSON.raw_decode(text)
            members = value if isinstance(value, list) else [value]
            return [
                Reading("json", each if isinstance(each, tuple) else (), end == len(text))
                for each in members
            ]
    return []


def _multipart(content_type: str, body: bytes) -> Fields:
    parts = multipart_parts(content_type, body)
    return tuple(((p.name or b"").decode("latin-1"), p.data.decode("latin-1")) for p in parts)


def multipart_parts(content_type: str, body: bytes) -> list[FormPart]:
    """Raises ValueError if it is broken."""
    parts: list[FormPart] = []
    parser = FormParser(
        "multipart/form-data",
        on_field=lambda field: parts.append(FormPart(field.field_name, None, field.value or b"")),
        on_file=lambda file: parts.append(_file_part(file)),
        boundary=parse_options_header(content_type)[1].get(b"boundary"),
        config={"MAX_MEMORY_FILE_SIZE": len(body)},
    )
    parser.write(body)
    parser.finalize()
    return parts


def _file_part(file: Any) -> FormPart:
    return FormPart(file.field_name, file.file_name, bytes(file.file_object.getvalue()))
