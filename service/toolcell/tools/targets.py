"""The one check of a target, be it a tool's static slot or a field of a write request."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, NamedTuple

import msgspec

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.tools.trusted_text import trusted_text

MOST_MEMBERS: Final = 10_000
MOST_FLUID: Final = 100  # in one target; a person must read each
SHOWN_MEMBERS: Final = 50  # a longer allow-list is not spelt out to a model


class FluidTarget(NamedTuple):
    """A value that no trusted party supplied. It passes only if the approver endorses it."""

    slot: str  # TOOL.PARAMETER or CONNECTION:TARGET
    value: Any
    private: bool = False  # another author's code made it, maybe from values the caller never saw

    def stored(self) -> dict[str, Any]:
        return {"slot": self.slot, "value": self.value} | (
            {"private": True} if self.private else {}
        )


class SlotValues(msgspec.Struct):
    """What stands in a call's static slots. Its code may hand that down to any target."""

    static: list[Any] = []
    fluid: list[FluidTarget] = []
    file_ids: set[str] = set()  # of the static files


@dataclass(frozen=True)
class Target:
    name: str  # TOOL.PARAMETER or CONNECTION:TARGET
    caller: Caller
    allow: Sequence[Any] = ()  # an admin's list
    ask: bool = False  # an admin's choice
    handed_down: SlotValues = field(default_factory=SlotValues)

    def fluid_in(self, value: Any, *, as_text: bool = False) -> list[Any]:
        """Those of its members that no trusted party supplied, each once.

        `as_text` is for a path, query or form, where 7 and "7" are spelt alike.
        """
        known = self._spellings if as_text else self._keys
        members = {key_of(each): each for each in members_of(value, MOST_MEMBERS)}
        if isinstance(value, list) and key_of(value) in known:
            return []
        fluid = [each for key, each in members.items() if key not in known]
        if fluid and self.caller.trusted_text:
            typed = trusted_text(self.caller.trusted_text)
            return [each for each in fluid if each not in typed]
        return fluid

    def may_ask(self, fluid: list[Any]) -> bool:
        """Whether these go to an approver, and are not refused. What is handed down stays fluid."""
        if len(fluid) > MOST_FLUID:
            return False
        if self.ask or self.caller.ask:
            return True
        asked = [each.value for each in self.handed_down.fluid]
        return set(map(key_of, fluid)) <= {*map(key_of, asked), *_spelt(asked)}

    def advice(self, *other_ways: str) -> str:
        """What the caller can put there instead, and who can permit more."""
        if self.ask or self.caller.ask:
            return f"An approver is asked about at most {MOST_FLUID} values of it. Send fewer."
        ways = list(other_ways)
        if len(listed := self._listed) > SHOWN_MEMBERS:
            ways.append("an exact member of its allow-list")
        elif listed:
            ways.append(f"one of {jsontext.dumps(listed).decode()[:2000]}")
        if self.caller.trusted_text:
            ways.append("a name or address exactly as the user typed it (never a bare number)")
        who = "the application can open a session" if self.caller.session else "an admin can"
        how = f"with {self.name!r} in `allow`, or with `ask`"
        if not self.caller.session:
            how = f"put it on the allow-list of {self.name!r}, or switch on `ask` there"
        takes = f"Use {', or '.join(ways)}. Any other value" if ways else "Any value of yours"
        return (
            f"{takes} is refused, whatever code or tool it goes through. If you need one, stop "
            f"and tell the user which: {who} {how}."
        )

    @property
    def _listed(self) -> list[Any]:
        return [*self.allow, *self.caller.allow.get(self.name, ())]

    @cached_property
    def _keys(self) -> set[Hashable]:
        return set(map(key_of, (*self._listed, *self.handed_down.static)))

    @cached_property
    def _spellings(self) -> set[Hashable]:
        return set(_spelt([*self._listed, *self.handed_down.static]))


def with_members(given: Any, members: list[Any], *, takes_more: bool) -> dict[str, Any]:
    """A parameter's schema, with its allow-list for a model to choose from."""
    schema: dict[str, Any] = given if isinstance(given, dict) else {}  # `true` is a schema too
    members = list({key_of(each): each for each in members}.values())
    if takes_more:  # under strict function calling, an `enum` would rule out the rest
        known = f"Its allow-list: {jsontext.dumps(members).decode()}."
        return schema | {"description": f"{schema.get('description', '')} {known}".lstrip()}
    if isinstance(options := schema.get("anyOf"), list):
        shown = [with_members(each, members, takes_more=False) for each in options]
        return schema | {"anyOf": shown}
    stated = schema.get("type", [])
    types = {stated} if isinstance(stated, str) else set(stated)
    if types == {"null"}:
        return schema
    if types - {"null"} == {"array"} and not any(isinstance(each, list) for each in members):
        items = schema.get("items")
        return schema | {"items": (items if isinstance(items, dict) else {}) | {"enum": members}}
    return schema | {"enum": members + [None] * ("null" in types and None not in members)}


def members_of(value: Any, most: float = math.inf) -> Iterator[Any]:
    """The targets that a value names. Null and an empty list name none."""
    pending, seen = [value], 0
    while pending:
        if isinstance(each := pending.pop(), list):
            if (seen := seen + len(each)) > most:
                message = f"A target holds at most {most:,} values. Send fewer at a time."
                raise ToolcellError("fluid_to_static_sink", message)
            pending += reversed(each)
        elif each is not None:
            yield each


def key_of(value: Any) -> Hashable:
    # Equal is not enough: Python holds that 1, 1.0 and true are.
    return value if type(value) is str else jsontext.canonical(value)


def _spelt(values: list[Any]) -> Iterator[str]:
    return (str(each) for each in values if type(each) in (str, int))
