"""Paths that every server reads alike, and the patterns that admins match them with."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Final
from urllib.parse import unquote

METHODS: Final = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")

# What a server or a proxy might take for structure once it has decoded a segment.
_STRUCTURE = re.compile(r"[/\\;?#\x00-\x1f\x7f]|%[0-9a-fA-FuU]{2}|^[. ]*$")
_FIELD = re.compile(r"\{(\w+)\}")


def segments_of(path: str) -> tuple[str, ...]:
    """The decoded segments of a path. Raises ValueError if it could be read in two ways."""
    if path in ("", "/"):
        return ()
    if not path.startswith("/"):
        raise ValueError("a path starts with /")
    parts = path[1:].removesuffix("/").split("/")
    segments = tuple(unquote(part, errors="strict") for part in parts)
    if any(_STRUCTURE.search(unicodedata.normalize("NFKC", each)) for each in segments):
        raise ValueError(
            "a path may have no empty or dot segment, no double encoding, and no control "
            "character, backslash, semicolon or encoded /, ? or #"
        )
    return segments


@dataclass(frozen=True, slots=True)
class Route:
    """`METHOD /path`, where `*` or `{field}` is any one segment and a final `**` is the rest."""

    method: str
    parts: tuple[str, ...]
    open_ended: bool

    def match(self, method: str, segments: tuple[str, ...]) -> list[tuple[str, str]] | None:
        """The path's named fields, or None if this is another route."""
        extra = len(segments) - len(self.parts)
        if method != self.method or extra < 0 or (extra and not self.open_ended):
            return None
        fields = []
        for part, segment in zip(self.parts, segments, strict=False):
            if named := _FIELD.fullmatch(part):
                fields.append((named[1], segment))
            elif part not in ("*", segment):
                return None
        return fields

    def resembles(self, method: str, segments: tuple[str, ...]) -> bool:
        """Whether it is this route to a server that ignores case, `.json` or HEAD versus GET."""
        lax = Route(self.method, tuple(map(str.casefold, self.parts)), self.open_ended)
        folded = tuple(map(str.casefold, segments))
        last = "".join(folded[-1:])
        bare = {(*folded[:-1], last[: dot.start()]) for dot in islice(re.finditer(r"\.", last), 20)}
        method = "GET" if method == "HEAD" != self.method else method
        return any(lax.match(method, each) is not None for each in (folded, *bare))

    def names(self, other: "Route") -> bool:
        """Of two routes that share a path, whether this one spells out all that the other does."""
        pairs = zip(self.parts, other.parts, strict=False)
        vaguer = any(_is_wild(ours) and not _is_wild(theirs) for ours, theirs in pairs)
        return not self.open_ended and not vaguer


def _is_wild(part: str) -> bool:
    return part == "*" or bool(_FIELD.fullmatch(part))


@lru_cache(maxsize=4096)
def parse_route(text: str) -> Route:
    method, _, path = text.partition(" ")
    if method not in METHODS or not path.startswith("/"):
        raise ValueError(f"a route is METHOD /path, with one of {', '.join(METHODS)}")
    parts = segments_of(path)
    open_ended = parts[-1:] == ("**",)
    parts = parts[:-1] if open_ended else parts
    if any(part != "*" and set(part) & set("*{}") and not _FIELD.fullmatch(part) for part in parts):
        raise ValueError("* and {field} stand for a whole segment, and ** comes only last")
    return Route(method, parts, open_ended)
