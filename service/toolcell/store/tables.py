"""Every table. Times are milliseconds since the epoch. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)

from toolcell import jsontext


class Json(TypeDecorator[Any]):
    """JSON kept as text: PostgreSQL's own types reject NUL and reorder keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else jsontext.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else jsontext.loads_stored(value)


def key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def optional(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=True)


metadata = MetaData()

# One row. `epoch` moves whenever something that a process may have cached changes.
install = Table(
    "install",
    metadata,
    key("id", Integer),
    required("epoch", BigInteger),
    optional("sealed_key", LargeBinary),
)

# The steps of `install.epoch` that made only one cached key stale.
invalidations = Table("invalidations", metadata, key("epoch", BigInteger), required("key"))

tokens = Table(
    "tokens",
    metadata,
    key("id"),
    required("secret_digest"),
    required("workspace"),
    required("role"),
    required("name"),
    required("created_at", BigInteger),
    optional("expires_at", BigInteger),
    optional("revoked_at", BigInteger),
    optional("last_used_at", BigInteger),
    Column("answers_approvals", Boolean, nullable=False, server_default=false()),  # a host's
    optional("opened_by"),  # for a session, the host's token
    optional("bind", Json),
    optional("targets", Json),  # a session's `allow`, `trusted_text` and `ask`
    optional("tools", Json),  # an approver with either is limited to these
    optional("connections", Json),
    optional("person"),  # for someone who came by single sign-on, a digest of issuer and subject
    Index("tokens_by_person", "person"),
    Index("tokens_by_secret", "secret_digest", unique=True),
    Index("tokens_by_opener", "opened_by"),
)

# Browsers that are signed in to the console.
sign_ins = Table(
    "sign_ins",
    metadata,
    key("secret_digest"),
    required("token_id"),
    optional("groups", Json),  # a person's, as far as the policy named them
    required("expires_at", BigInteger),
)

tools = Table(
    "tools",
    metadata,
    key("id"),
    required("workspace"),
    required("session"),  # empty unless the tool is private to one
    required("name"),
    required("owner"),
    required("version_id"),
    required("retired", Boolean),
    required("flagged", Boolean),  # carries a version's flag on to whichever becomes current
    required("pinned", Boolean),
    optional("package"),
    required("updated_at", BigInteger),
    UniqueConstraint("workspace", "session", "name", name="tools_by_name"),
    Index("tools_by_owner", "workspace", "owner", "retired"),
)

versions = Table(
    "versions",
    metadata,
    key("id"),
    required("tool_id"),
    required("number", Integer),
    required("workspace"),
    required("digest"),
    required("author"),
    required("authored_by"),
    required("created_at", BigInteger),
    required("people_only", Boolean),  # as in the contract; a column, so that listings can filter
    required("contract", Json),
    required("build", Json),
    UniqueConstraint("tool_id", "number", name="versions_by_number"),
    Index("versions_by_digest", "workspace", "digest"),
    Index("versions_by_age", "workspace", "id"),
)

# What admins and the jail decided about code. By digest, so a resubmit changes nothing.
reviews = Table(
    "reviews",
    metadata,
    key("workspace"),
    key("digest"),
    optional("endorsed_by"),
    optional("quarantine_reason", Json),
    required("violations", Integer),  # since the last release
    Column("flagged", Boolean, nullable=False, server_default=false()),
    required("updated_at", BigInteger),
    # For the webhook, while it is quarantined.
    optional("quarantine_id"),
    optional("quarantined_version"),
    optional("notified_at", BigInteger),
    Index("reviews_by_quarantine", "quarantine_id"),
)

# Who first submitted each piece of Python, whether or not it compiled.
first_authors = Table(
    "first_authors", metadata, key("workspace"), key("digest"), required("authored_by")
)

slots = Table(
    "slots",
    metadata,
    key("workspace"),
    key("tool"),
    key("parameter"),
    required("rule", Json),
)

# Packages from outside the policy's list that tools asked for.
dependencies = Table(
    "dependencies",
    metadata,
    key("workspace"),
    key("name"),
    required("state"),  # pending, allowed or denied
    required("wanted_by"),
    required("tool"),
    required("updated_at", BigInteger),
)

files = Table(
    "files",
    metadata,
    key("id"),
    required("workspace"),
    required("kind"),  # tool, helper, data, upload, output or run (a run's source)
    required("path"),
    required("digest"),
    required("size", BigInteger),
    optional("blob_id"),  # null once the contents are deleted
    required("author"),
    required("created_at", BigInteger),
    required("labels"),
    optional("version_id"),
    required("read_by_compile", Boolean),
    required("number", BigInteger),  # above those of all earlier files; 0 if made by 0.1.0
    Index("files_by_number", "number"),
    Index("files_by_author", "workspace", "author", "id"),
    Index("files_by_version", "version_id"),
    Index("files_by_digest", "workspace", "digest"),
    Index("files_by_blob", "blob_id"),
)

# Each caller's folder. `expires_at` is that of its session, if it has one.
folders = Table(
    "folders", metadata, key("workspace"), key("owner"), optional("expires_at", BigInteger)
)

folder_files = Table(
    "folder_files",
    metadata,
    key("file_id"),
    required("workspace"),
    required("owner"),
    optional("path"),  # null once it was replaced or removed
    Index("folder_files_by_path", "workspace", "owner", "path", unique=True),
)

chunks = Table(
    "chunks", metadata, key("blob_id"), key("number", Integer), required("data", LargeBinary)
)

# Contents that belong to no file: `process` is writing them or, if it is null, they are to go.
loose_blobs = Table(
    "loose_blobs",
    metadata,
    key("id"),
    required("workspace"),
    required("actor"),
    required("size", BigInteger),
    optional("process"),
)

# How much of its quotas each account uses. `day` is 0 unless the quota starts anew each day.
usage = Table(
    "usage",
    metadata,
    key("quota"),
    key("day", Integer),
    key("workspace"),
    key("account"),
    required("amount", BigInteger),
    Index("usage_by_amount", "quota", "day", "amount"),
)

# Lineage. A call's version and its value are columns of its entry, so a plain call adds no edge.
edges = Table(
    "edges", metadata, key("child"), key("parent"), Index("edges_by_parent", "parent", "child")
)

# Taint that an admin added after the fact.
marks = Table(
    "marks",
    metadata,
    key("workspace"),
    key("node_id"),
    required("number", BigInteger),  # its place among the workspace's marks; 0 if made by 0.1.0
    required("at", BigInteger),
    required("actor"),
    required("reason", Json),
)

# The record. The last three columns are the payload, which retention may drop.
entries = Table(
    "entries",
    metadata,
    key("id"),
    required("chain"),
    required("position", BigInteger),
    required("hash"),
    required("at", BigInteger),
    required("kind"),
    required("workspace"),
    required("actor"),
    optional("tool"),
    optional("version_id"),
    required("outcome"),  # "ok", "dry_run" or an error's code
    required("duration_us", BigInteger),
    required("labels"),
    required("detail"),
    required("payload_digest"),
    optional("report", LargeBinary),
    optional("arguments", LargeBinary),
    optional("result", LargeBinary),
    Index("entries_by_chain", "chain", "position", unique=True),
    Index("entries_by_kind", "workspace", "kind", "id"),
    Index("entries_by_version", "version_id", "id"),
    Index("entries_by_tool", "workspace", "tool", "id"),
    Index(
        "entries_failed",
        "workspace",
        "id",
        sqlite_where=text("outcome <> 'ok'"),
        postgresql_where=text("outcome <> 'ok'"),
    ),
    Index(
        "entries_by_failure",
        "workspace",
        "outcome",
        "id",
        sqlite_where=text("outcome <> 'ok'"),
        postgresql_where=text("outcome <> 'ok'"),
    ),
)

# Calls counted by period, so that the overview never reads the record. Derived from it.
tallies = Table(
    "tallies",
    metadata,
    key("workspace"),
    key("minutes", Integer),
    key("start", BigInteger),
    required("counts", Json),
)

# One row: how far along each chain the tallies have got.
tallied = Table(
    "tallied",
    metadata,
    key("id", Integer),
    required("revision", BigInteger),
    required("positions", Json),
)

checkpoints = Table(
    "checkpoints", metadata, key("id"), required("at", BigInteger), required("envelope", Json)
)

# One row is both the claim on an idempotency key and the approval of the steps behind it.
approvals = Table(
    "approvals",
    metadata,
    key("id"),
    required("workspace"),
    required("actor"),
    optional("key"),  # null once a changed action has taken the key over
    required("tool"),
    required("version_id"),
    required("mode"),
    required("state"),
    required("request_digest"),
    required("action_digest"),
    required("created_at", BigInteger),
    required("expires_at", BigInteger),
    optional("notified_at", BigInteger),
    optional("decided_at", BigInteger),
    optional("decided_by"),
    optional("reason", Json),
    optional("call_id"),
    optional("process"),
    optional("status", Integer),
    optional("response_status", Integer),  # of its first request that failed, or else its last
    optional("settlement", Json),
    optional("replaced_by"),
    optional("reply", LargeBinary),
    optional("plan_id"),  # shared by the approvals that one call asks for in turn
    optional("call_digest"),  # of the code and its arguments; null from before there were plans
    optional("step_count", Integer),
    optional("stopped_by", Json),  # the error that ended the pass that planned it
    optional("unknown_notified_at", BigInteger),
    optional("planned_by"),  # a call; null in the rows of earlier releases
    UniqueConstraint("workspace", "actor", "key", name="approvals_by_key"),
    Index("approvals_by_state", "state", "workspace", "id"),
    Index("approvals_by_plan", "plan_id"),
    Index("approvals_by_actor", "workspace", "actor", "id"),
)

# The writes that an approval permits. See `gate/steps.py`.
steps = Table(
    "steps",
    metadata,
    key("approval_id"),
    key("number", Integer),
    required("plan_id"),
    required("state"),
    required("mode"),
    optional("digest"),  # null from before there were plans
    optional("key"),
    optional("tool"),
    optional("connection"),
    optional("route"),
    optional("call_id"),
    optional("sent_at", BigInteger),
    optional("outcome"),
    optional("response_status", Integer),
    optional("summary", Json),
    optional("targets", Json),
    optional("fluid_targets", Json),
    optional("rule"),  # that approved it, if no person did
    Index("steps_by_plan", "plan_id"),
    Index("steps_by_rule", "rule", "approval_id"),
)

# What may be large in an approval and its steps, until retention drops it. It is kept apart, since
# SQLite writes the whole of a row again whenever its state changes.
approval_contents = Table(
    "approval_contents",
    metadata,
    key("approval_id"),
    key("number", Integer),  # of a step, or 0 for the call
    optional("outgoing", Json),  # a call has one only from before there were plans: its step's
    optional("arguments", Json),
    optional("request", Json),  # only of the call
)

# Kinds of write that an admin has approved in advance. See `gate/rules.py`.
rules = Table(
    "rules",
    metadata,
    key("workspace"),
    key("name"),
    required("effect"),
    required("pin"),
    required("definition", Json),
    optional("expires_at", BigInteger),
    required("set_by"),
    required("set_at", BigInteger),
)

# A row for each write that a rule has approved, kept for an hour or until the rule's next use.
rule_uses = Table(
    "rule_uses",
    metadata,
    key("id"),
    required("workspace"),
    required("rule"),
    required("at", BigInteger),
    Index("rule_uses_by_rule", "workspace", "rule", "at"),
)

# What the earlier passes of an unfinished call were told. See `gate/replay_log.py`.
replays = Table(
    "replays",
    metadata,
    key("plan_id"),
    key("number", Integer),
    required("request"),
    required("size", BigInteger),
    required("labels"),
    optional("node_id"),
    optional("effect"),
    required("head", Json),
    required("body", LargeBinary),
)

# The values and files that a request refers to, which stay while its approval is open.
approval_inputs = Table("approval_inputs", metadata, key("node_id"), key("approval_id"))

# Calls that have outlasted their caller's wait. One is running until it has a `status`.
background_calls = Table(
    "background_calls",
    metadata,
    key("id"),
    required("workspace"),
    required("actor"),
    required("tool"),
    optional("version_id"),
    required("process"),
    required("started_at", BigInteger),
    required("expires_at", BigInteger),  # when it counts as lost or, once it has ended, is dropped
    required("only_reference", Boolean),
    required("cancel", Boolean),  # someone has asked its process to stop it
    required("reported", BigInteger),  # the number of the last report in `progress`
    required("progress", Json),
    optional("status", Integer),
    optional("reply", LargeBinary),
    optional("source_id"),  # the file that has a run's code
    Index("background_calls_by_status", "status", "workspace"),
    Index("background_calls_by_expiry", "expires_at"),
)

packages = Table(
    "packages",
    metadata,
    key("workspace"),
    key("name"),
    required("owner"),
    required("enabled", Boolean),
    required("manifest", Json),
    required("skills", Json),
    optional("sealed_settings", LargeBinary),
    required("updated_at", BigInteger),
)

# The files of skills that are not text. Apart from their package, which every listing reads.
skill_files = Table(
    "skill_files",
    metadata,
    key("workspace"),
    key("package"),
    key("path"),
    required("content", LargeBinary),
)

schedules = Table(
    "schedules",
    metadata,
    key("workspace"),
    key("tool"),
    required("package"),
    required("every_seconds", Integer),
    required("arguments", Json),
    required("due_at", BigInteger),
    optional("last_call_id"),
)

connections = Table(
    "connections",
    metadata,
    key("workspace"),
    key("name"),
    required("definition", Json),
    optional("sealed_credential", LargeBinary),
    required("updated_at", BigInteger),
)

mcp_servers = Table(
    "mcp_servers",
    metadata,
    key("workspace"),
    key("name"),
    required("sealed_access", LargeBinary),  # its URL or command, with all its secrets
    required("tools", Json),  # what it lists, and what an admin has accepted and chosen
    optional("timeout_ms", Integer),
    required("updated_at", BigInteger),
)

grants = Table(
    "grants",
    metadata,
    key("workspace"),
    key("connection"),
    key("grantee"),  # "tool:NAME" or an actor
    required("writes", Boolean),
    optional("owner"),  # whose tool it must be; a tool that existed at the time needs none
    required("granted_by"),
    required("created_at", BigInteger),
)
