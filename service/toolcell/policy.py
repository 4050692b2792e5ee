"""The typed policy: `policies/default.toml`, overlaid with the operator's own file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from toolcell.errors import SetupError

Positive = Annotated[int, msgspec.Meta(gt=0)]
ZeroOrMore = Annotated[int, msgspec.Meta(ge=0)]
_LOOPBACK = r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
SecureUrl = Annotated[str, msgspec.Meta(pattern=rf"^(https://\S+|{_LOOPBACK}(/\S*)?)\Z")]
_Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")]
_ToolOrPrefix = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_]{0,63}\*?\Z")]
_Scope = Annotated[str, msgspec.Meta(pattern=r"^[!#-\[\]-~]+\Z")]
KB, MB = 1 << 10, 1 << 20
LONGEST_CALL_MS = 3_600_000


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Limits(Section, frozen=True):
    timeout_ms: Positive
    max_timeout_ms: Annotated[int, msgspec.Meta(gt=0, le=LONGEST_CALL_MS)]
    memory_mb: Positive
    processes: Positive
    scratch_mb: Positive
    log_kb: Positive
    result_mb: Positive
    request_mb: Positive
    source_kb: Positive
    tool_files: Positive
    file_mb: Positive
    output_files: Positive
    inner_calls: Positive
    inner_depth: Positive


class PoolSection(Section, frozen=True):
    cells: ZeroOrMore
    workers: ZeroOrMore
    memory_mb: ZeroOrMore
    idle_seconds: Positive
    snapshots_mb: ZeroOrMore
    rewind: bool
    queue: ZeroOrMore
    queue_seconds: Positive
    drain_seconds: ZeroOrMore
    calls_per_minute: ZeroOrMore


class Quotas(Section, frozen=True):
    files_mb: Positive
    record_mb_per_day: Positive
    tools: Positive
    pending_approvals: Positive
    folder_files: Positive


class Docker(Section, frozen=True):
    base_image: str


class Quarantine(Section, frozen=True):
    folder_escape: Positive
    exec: Positive


class Trusted(Section, frozen=True):
    in_process: bool


class ApprovalsSection(Section, frozen=True):
    expire_seconds: Positive
    steps: Positive
    plan_mb: Positive
    webhook_url: Annotated[str, msgspec.Meta(pattern=r"^(https?://\S+)?$")]


class Sessions(Section, frozen=True):
    expire_seconds: Positive
    max_expire_seconds: Positive
    folder_days: Positive


class RecordSection(Section, frozen=True):
    retention_days: ZeroOrMore
    checkpoint_seconds: Positive


class ConnectionsSection(Section, frozen=True):
    timeout_seconds: Positive
    body_mb: Positive
    requests_per_call: Positive


class Dependencies(Section, frozen=True):
    allowed: tuple[str, ...]
    disk_mb: Positive
    unused_days: Positive

    @property
    def unused_seconds(self) -> int:
        return self.unused_days * 86_400


class Group(Section, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    role: Literal["agent", "approver", "admin"]
    workspace: _Name = "default"
    # Never empty, which could be read as either none or all.
    tools: Annotated[tuple[_ToolOrPrefix, ...], msgspec.Meta(min_length=1)] | None = None
    connections: Annotated[tuple[_Name, ...], msgspec.Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if (self.tools or self.connections) and self.role != "approver":
            raise ValueError("Only an approver can be limited to tools or connections")


class SignOnSection(Section, frozen=True):
    issuer: str
    client_id: str
    url: str
    groups_claim: str
    groups: tuple[Group, ...]
    mcp_audience: str
    mcp_scopes: tuple[_Scope, ...]

    def __post_init__(self) -> None:
        needed = (self.issuer, self.client_id, self.url, self.groups)
        if not any(needed):
            return
        if not all(needed):
            raise ValueError("Sign-on needs all of `issuer`, `client_id`, `url` and `groups`")
        for name, path in (("issuer", r"(/[^\s?#]*)?"), ("url", "/?")):
            if not re.fullmatch(
                rf"(https://[\w.:\[\]-]+|{_LOOPBACK}){path}", getattr(self, name), re.A
            ):
                ending = "with no path" if name == "url" else "with no query"
                raise ValueError(f"`{name}` must be an https:// address, or on loopback, {ending}")
        if self.mcp_audience == self.client_id:
            raise ValueError("`mcp_audience` must not be `client_id`, the audience of ID tokens")

    @property
    def origin(self) -> str:
        return self.url.removesuffix("/").lower()

    @property
    def mcp_url(self) -> str:
        return f"{self.origin}/mcp"


class Policy(Section, frozen=True):
    limits: Limits
    pool: PoolSection
    quotas: Quotas
    docker: Docker
    quarantine: Quarantine
    trusted: Trusted
    approvals: ApprovalsSection
    sessions: Sessions
    sign_on: SignOnSection
    record: RecordSection
    connections: ConnectionsSection
    dependencies: Dependencies


def shipped(relative_path: str) -> Path:
    """A file under `policies/` or `images/`: in the installed package, else in the checkout."""
    package = Path(__file__).parent
    installed = package / "_shipped"
    return (installed if installed.is_dir() else package.parent.parent) / relative_path


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def make_policy(**changes: Any) -> Policy:
    """The default policy with some settings changed, as in `make_policy(pool={"cells": 2})`."""
    settings = read_toml(shipped("policies/default.toml"))
    for name, section in changes.items():
        settings[name] = settings.get(name, {}) | section if isinstance(section, dict) else section
    return msgspec.convert(settings, Policy)


def load_policy(path: Path) -> Policy:
    try:
        return make_policy(**read_toml(path))
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise SetupError(f"The policy file {path} cannot be used: {error}") from error
