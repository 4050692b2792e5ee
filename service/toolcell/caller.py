"""Roles, rights, and who may read whose values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, NamedTuple, get_args

from toolcell import jsontext
from toolcell.errors import ToolcellError

Role = Literal["agent", "host", "approver", "human", "admin"]
Right = Literal[
    "call tools",
    "submit tools",
    "submit trusted tools",
    "supply static values",
    "open sessions",
    "answer approvals",
    "answer its sessions' approvals",  # of no role but admin; a host's token may be given it
    "administer",
]

RIGHTS: Final[Mapping[Role, frozenset[Right]]] = {
    "agent": frozenset({"call tools", "submit tools"}),
    "host": frozenset({"call tools", "supply static values", "open sessions"}),
    "approver": frozenset({"answer approvals"}),
    "human": frozenset(
        {"call tools", "submit tools", "submit trusted tools", "supply static values"}
    ),
    "admin": frozenset(get_args(Right)),
}
DEFAULT_WORKSPACE: Final = "default"
TOOL_OR_PREFIX: Final = r"^[a-z][a-z0-9_]{0,63}\*?$"


class Coverage(NamedTuple):
    """The writes that a limited approver may see and answer."""

    tools: tuple[str, ...]  # one that ends in * stands for every name that starts so
    connections: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Caller:
    workspace: str
    role: Role
    # "ROLE:NAME", or "session:ID@ROLE:NAME" after its host. It owns things, and a token does not,
    # so a new token of the same role and name takes over from a revoked one.
    actor: str
    rights: frozenset[Right]
    token_id: str = ""
    session: str = ""
    bind: Mapping[str, Any] = field(default_factory=dict)  # a session's values, by TOOL.PARAMETER
    expires_at: int | None = None
    # What else a session's host lets its targets be. `tools/targets.py` applies them.
    allow: Mapping[str, list[Any]] = field(default_factory=dict)
    trusted_text: str = ""
    ask: bool = False
    coverage: Coverage | None = None  # None unless it is a limited approver

    @property
    def footprint(self) -> int:
        """Roughly the memory that it holds."""
        return 10 * len(jsontext.dumps([self.bind, self.allow, self.trusted_text]))

    @property
    def full_name(self) -> str:
        return f"{self.workspace}/{self.actor}"

    def require(self, right: Right) -> None:
        if right not in self.rights:
            raise ToolcellError("forbidden", f"This token may not {right} (role: {self.role}).")

    def require_approver(self, asker: str | None = None) -> None:
        """Raises unless it may answer the approvals of `asker`, or with None, of someone."""
        own = asker is None or (asker.startswith("session:") and asker.endswith(f"@{self.actor}"))
        if not (own and "answer its sessions' approvals" in self.rights):
            self.require("answer approvals")

    def as_agent(self) -> "Caller":
        """The same credential with a model behind it: an agent, with no right that it lacked."""
        if self.role == "agent":
            return self
        rights = self.rights & RIGHTS["agent"]
        return replace(self, role="agent", actor=f"agent:{self.actor}", rights=rights)

    def as_code(self) -> "Caller":
        """Who makes the inner calls of this caller's call: an agent, as private as a session."""
        if self.role == "agent":
            return self
        return replace(self.as_agent(), actor=f"agent:code@{self.actor}")

    def oversees(self, owner: str) -> bool:
        """Whether this caller may see all that `owner` did, in their shared workspace."""
        if owner == self.actor or self.role == "admin":
            return True
        if "@" in owner:
            return owner.endswith(f"@{self.actor}")
        return owner.startswith("agent:") and "supply static values" in self.rights

    def may_use(self, owner: str) -> bool:
        """Whether a reference to `owner`'s value or file works for this caller.

        A trusted party shares one by handing over its id. What an agent made stays private.
        """
        return "call tools" in self.rights and (self.oversees(owner) or not is_agent(owner))


def is_agent(actor: str) -> bool:
    return actor.startswith(("agent:", "session:"))


def operator(workspace: str = DEFAULT_WORKSPACE, name: str = "operator") -> Caller:
    """Whoever holds the data folder or the database, and so needs no token."""
    return Caller(workspace, "admin", f"local:{name}", RIGHTS["admin"])
