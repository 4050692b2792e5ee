"""Paths that every server reads alike, and the patterns that admins match them with."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import Final
from urllib.parse import unquote

METHODS: Final = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
MUTATION: Final = "mutation="  # the condition on a GraphQL mutation's name

Segments = tuple[str, ...]

# What a server or a proxy might take for structure once it has decoded a segment.
_STRUCTURE: Final = re.compile(r"[/\\;?#\x00-\x1f\x7f]|%[0-9a-fA-FuU]{2}|^[. ]*$")
# S3 decodes a key once, and a proxy that read it otherwise would break the signature.
_STRUCTURE_IN_S3: Final = re.compile(r"[/\\\x00-\x1f\x7f]|^[. ]*$")
_WILDCARD: Final = re.compile(r"(\*|\{[\w-]+/?\})")
_REST: Final = re.compile(r"\*\*|\{([\w-]+)\+\}")
_CONDITION: Final = re.compile(r" +([A-Za-z][\w-]*[=:]) ?([\w.:/@*|-]*)$")


def segments_of(path: str, *, s3: bool = False) -> Segments:
    """The decoded segments of a path. Raises ValueError if it could be read in two ways.

    A segment may hold a slash, from `%2F`. Only a route that says so will match it.
    """
    if path in ("", "/"):
        return ()
    if not path.startswith("/"):
        raise ValueError("a path starts with /")
    parts = path[1:].removesuffix("/").split("/")
    segments = tuple(unquote(part, errors="strict") for part in parts)
    pieces = (piece for each in segments for piece in each.split("/"))
    structure = _STRUCTURE_IN_S3 if s3 else _STRUCTURE
    if any(structure.search(unicodedata.normalize("NFKC", piece)) for piece in pieces):
        raise ValueError(
            "a path may have no empty or dot segment, no double encoding, and no control "
            "character, backslash, semicolon or encoded ? or #"
        )
    return segments


@dataclass(frozen=True, slots=True)
class Route:
    """`METHOD /path`, and perhaps conditions such as `Action=Get*` or `X-Amz-Target:*.Query`."""

    method: str
    parts: Segments
    open_ended: bool
    rest: str | None = None  # the field that `{key+}` names
    conditions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by `field=` or `header:`

    def match(self, method: str, segments: Segments) -> list[tuple[str, str]] | None:
        """The path's named fields, or None if this is another route. Conditions are not tested."""
        return self._match(self.parts, segments, False) if method == self.method else None

    def resembles(self, method: str, segments: Segments) -> bool:
        """Whether it is this route to a lax server. See `lax_readings`; HEAD may pass for GET."""
        if self.method != method and (self.method, method) != ("GET", "HEAD"):
            return False
        parts = tuple(map(str.casefold, self.parts))
        return any(self._match(parts, each, True) is not None for each in lax_readings(segments))

    def names(self, other: "Route") -> bool:
        """Of two routes that share a path, whether this one spells out all that the other does."""
        pairs = zip(self.parts, other.parts, strict=False)
        vaguer = any(is_wild(ours) and not is_wild(theirs) for ours, theirs in pairs)
        return not self.open_ended and not vaguer

    def accepts(self, selector: str, value: str, *, any_case: bool = False) -> bool:
        patterns = self.conditions.get(selector, ())
        if any_case:
            return any(fnmatchcase(value.casefold(), each.casefold()) for each in patterns)
        return any(fnmatchcase(value, each) for each in patterns)

    def _match(self, parts: Segments, given: Segments, lax: bool) -> list[tuple[str, str]] | None:
        rest = given[len(parts) :]
        if len(given) < len(parts) or (rest and not self.open_ended) or (self.rest and not rest):
            return None
        fields = [(self.rest, "/".join(rest))] if self.rest else []
        for part, segment in zip(parts, given, strict=False):
            if not is_wild(part):
                if part != segment:
                    return None
                continue
            pattern, names = _pattern(part)
            found = pattern.fullmatch(segment)
            if not found or ("/" in segment and "/" not in part and not lax):
                return None
            fields += [pair for pair in zip(names, found.groups(), strict=True) if pair[0]]
        return fields if lax or not any("/" in each for each in rest) else None


def lax_readings(segments: Segments) -> set[Segments]:
    """The path to a server that ignores case or an ending such as `.json`, or decodes `%2F`."""
    folded = tuple(map(str.casefold, segments))
    readings = {folded, tuple(piece for each in folded for piece in each.split("/"))}
    for each in filter(None, list(readings)):
        dots = islice(re.finditer(r"\.", each[-1]), 20)
        readings |= {(*each[:-1], each[-1][: dot.start()]) for dot in dots}
    return readings


def is_wild(part: str) -> bool:
    return "{" in part or "*" in part


@lru_cache(maxsize=4096)
def _pattern(part: str) -> tuple[re.Pattern[str], list[str]]:
    """Each wildcard but the last takes as little as it can, for good, so that time is linear."""
    first, *pieces = _WILDCARD.split(part)
    *between, last = map(re.escape, pieces[1::2])
    pattern = re.escape(first) + "".join(f"(?>(.+?){each})" for each in between) + f"(.*){last}"
    return re.compile(pattern), [each.strip("{/}*") for each in pieces[::2]]


@lru_cache(maxsize=16_384)
def parse_route(text: str) -> Route:
    conditions = {}
    while found := _CONDITION.search(text):
        selector = found[1].lower() if found[1].endswith(":") else found[1]
        if selector in conditions:
            raise ValueError(f"give {found[1]} once, with | between its values")
        conditions[selector], text = tuple(found[2].split("|")), text[: found.start()]
    method, _, path = text.partition(" ")
    if method not in METHODS or not path.startswith("/"):
        raise ValueError(f"a route is METHOD /path, with one of {', '.join(METHODS)}")
    parts = segments_of(path)
    rest = _REST.fullmatch(parts[-1]) if parts else None
    parts = parts[:-1] if rest else parts
    for part in parts:
        between = _WILDCARD.split(part)[::2]
        if not all(between[1:-1]) or set("".join(between)) & set("{}"):
            raise ValueError("* and {field} need text between them; ** and {field+} come only last")
    return Route(method, parts, bool(rest), rest[1] if rest else None, conditions)


class RouteIndex:
    """A tree of path segments, so that a request is compared with few of a thousand routes."""

    def __init__(self) -> None:
        self._next: defaultdict[str, RouteIndex] = defaultdict(RouteIndex)
        self._ending: list[int] = []
        self._open: list[int] = []

    def near(self, segments: Segments) -> list[int]:
        """The positions of all routes, under any method, that the path may match or resemble."""
        found: set[int] = set()
        for reading in lax_readings(segments):
            level = [self]
            for segment in reading:
                found.update(position for node in level for position in node._open)
                level = [n._next[key] for n in level for key in {segment, "*"} if key in n._next]
            found.update(position for node in level for position in node._open + node._ending)
        return sorted(found)


@lru_cache(maxsize=64)
def index_of(routes: tuple[str, ...]) -> RouteIndex:
    root = RouteIndex()
    for position, route in enumerate(map(parse_route, routes)):
        node = root
        for part in route.parts:
            node = node._next["*" if is_wild(part) else part.casefold()]
        (node._open if route.open_ended else node._ending).append(position)
    return root
