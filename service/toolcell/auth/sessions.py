"""What a host says when it opens a session."""

import re
from typing import Any, Final

from pydantic import Field, field_validator

from toolcell import jsontext
from toolcell.models import Request, SlotName

_MOST_ALLOWED: Final = 10_000
_TARGET: Final = re.compile(r"\w{1,100}\.\w{1,100}|[\w.-]{1,64}:[\w.$@-]{1,200}")


class NewSession(Request):
    bind: dict[SlotName, Any] = Field(default_factory=dict, max_length=1000)
    """Values for static slots, by `TOOL.PARAMETER`."""
    allow: dict[str, list[Any]] = Field(default_factory=dict, max_length=1000)
    """Values among which the agent may choose, by `TOOL.PARAMETER` or `CONNECTION:TARGET`."""
    trusted_text: str = Field(default="", max_length=50_000)
    """What the user typed, and nothing that they pasted. Each whole token of it may be a target."""
    ask: bool = False
    """Whether any other target goes to the approver to be endorsed, and is not refused."""
    expires_in_seconds: int | None = Field(default=None, gt=0)

    @field_validator("allow")
    @classmethod
    def _names_targets(cls, lists: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if not all(map(_TARGET.fullmatch, lists)):
            raise ValueError("each key is TOOL.PARAMETER or CONNECTION:TARGET")
        if sum(map(len, lists.values())) > _MOST_ALLOWED:
            raise ValueError(f"a session's lists hold at most {_MOST_ALLOWED:,} values in all")
        return lists

    @property
    def targets(self) -> dict[str, Any]:
        """Those of its fields that let a slot take more, named as in `Caller`."""
        given = {"allow": self.allow, "trusted_text": self.trusted_text, "ask": self.ask}
        return {name: value for name, value in given.items() if value}


def for_the_record(targets: dict[str, Any]) -> dict[str, Any]:
    """An entry's detail is kept for good, so it holds none of the user's words or addresses."""
    detail: dict[str, Any] = {"ask": True} if "ask" in targets else {}
    if "allow" in targets:
        detail["allows"] = list(targets["allow"])
    if "trusted_text" in targets:
        detail["trusted_text"] = jsontext.digest(targets["trusted_text"].encode())
    return detail
