"""Labels. This is the only module that may create one, or a value without any; a test sees to it.

Every function here either asks who supplied a value or joins labels that already exist.
"""

from typing import Any, Final, NewType

import msgspec

from toolcell.caller import Caller

Labels = NewType("Labels", frozenset[str])

_NONE: Final = Labels(frozenset())
FLUID: Final = Labels(frozenset({"fluid"}))
UNREVIEWED_CODE: Final = Labels(frozenset({"unreviewed_code"}))


class Labelled(msgspec.Struct, frozen=True):
    value: Any
    labels: Labels
    origin: str  # the actor who typed it, "admin", "session", or the id of a value or file
    members: tuple["Labelled", ...] = ()  # of a list of references, whose origin is "refs"


def join(first: Labels, *others: Labels) -> Labels:
    return first.union(*others)  # type: ignore[return-value]


def to_text(labels: Labels) -> str:
    return ",".join(sorted(labels))


def from_text(text: str) -> Labels:
    """Labels as the store holds them."""
    return Labels(frozenset(text.split(","))) if text else _NONE


def supplied_by(caller: Caller, *, marked_fluid: bool) -> Labels:
    """The labels of an argument or upload."""
    return _NONE if "supply static values" in caller.rights and not marked_fluid else FLUID


def literal(caller: Caller, value: Any, *, marked_fluid: bool) -> Labelled:
    return Labelled(value, supplied_by(caller, marked_fluid=marked_fluid), caller.actor)


def computed(value: Any, so_far: Labels, origin: str) -> Labelled:
    """A value that running code passes on. `so_far` are the labels of its call."""
    return Labelled(value, join(so_far, FLUID), origin)


def bound(value: Any, by: str) -> Labelled:
    """A value that an admin, or a session's host, bound to a static slot."""
    return Labelled(value, _NONE, by)


def referenced(value: Any, labels: Labels, origin: str) -> Labelled:
    return Labelled(value, labels, origin)


def listed(caller: Caller, members: list[Labelled], *, marked_fluid: bool) -> Labelled:
    """A list of references has the labels of them all. An empty one is the caller's own literal."""
    if not members:
        return literal(caller, [], marked_fluid=marked_fluid)
    joined = join(*(member.labels for member in members))
    return Labelled([member.value for member in members], joined, "refs", tuple(members))


def mended(given: Labelled, value: Any) -> Labelled:
    """The same argument, in the form that validation has given it."""
    members = tuple(map(mended, given.members, value)) if given.members else ()
    return Labelled(value, given.labels, given.origin, members)


def submitted(*, marked_fluid: bool) -> Labels:
    """The labels of a tool's file before anything is inherited. Its author shows in `of_code`."""
    return FLUID if marked_fluid else _NONE


def of_code(*, trusted: bool, endorsed: bool, static_result: bool) -> Labels:
    """What a version adds to each of its results by being what it is."""
    if trusted:
        return _NONE if static_result else FLUID
    return _NONE if endorsed else UNREVIEWED_CODE


def of_endorsed(labels: Labels, endorsed_for: str | None, offered_to: str | None) -> Labels:
    """An endorsed value is static in the one slot that it was endorsed for."""
    return _NONE if endorsed_for is not None and endorsed_for == offered_to else labels
