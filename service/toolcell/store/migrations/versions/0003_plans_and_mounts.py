"""Plans, rules, allow-lists of sessions, and mounted MCP servers."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_mounted_servers()
    _move_contents_of_approvals()
    _add_plans()
    _let_hosts_answer_approvals()
    _add_targets_and_rules()
    _add_webhook_events()
    _add_people_and_limited_approvers()


def _add_people_and_limited_approvers() -> None:
    for name in ("tools", "connections", "person"):
        op.add_column("tokens", sa.Column(name, sa.Text()))
    op.create_index("tokens_by_person", "tokens", ["person"])
    op.add_column("sign_ins", sa.Column("groups", sa.Text()))


def _add_mounted_servers() -> None:
    op.create_table(
        "mcp_servers",
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("sealed_access", sa.LargeBinary(), nullable=False),
        sa.Column("tools", sa.Text(), nullable=False),
        sa.Column("timeout_ms", sa.Integer()),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
    )


def _let_hosts_answer_approvals() -> None:
    op.add_column(
        "tokens",
        sa.Column("answers_approvals", sa.Boolean(), nullable=False, server_default=sa.false()),
    )


def _add_targets_and_rules() -> None:
    op.add_column("tokens", sa.Column("targets", sa.Text()))
    op.add_column("steps", sa.Column("rule", sa.Text()))
    op.create_index("steps_by_rule", "steps", ["rule", "approval_id"])
    op.create_table(
        "rules",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("workspace", "name")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("effect", "pin", "definition")),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("set_by", sa.Text(), nullable=False),
        sa.Column("set_at", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "rule_uses",
        sa.Column("id", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("workspace", "rule")),
        sa.Column("at", sa.BigInteger(), nullable=False),
    )
    op.create_index("rule_uses_by_rule", "rule_uses", ["workspace", "rule", "at"])


def _add_webhook_events() -> None:
    op.add_column("approvals", sa.Column("unknown_notified_at", sa.BigInteger()))
    for name in ("quarantine_id", "quarantined_version"):
        op.add_column("reviews", sa.Column(name, sa.Text()))
    op.add_column("reviews", sa.Column("notified_at", sa.BigInteger()))
    op.create_index("reviews_by_quarantine", "reviews", ["quarantine_id"])


def _move_contents_of_approvals() -> None:
    contents = ("outgoing", "arguments", "request")
    op.create_table(
        "approval_contents",
        sa.Column("approval_id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text()) for name in contents),
    )
    op.execute(
        "INSERT INTO approval_contents "
        "SELECT id, 0, outgoing, arguments, request FROM approvals WHERE request IS NOT NULL"
    )
    # First, or SQLite would copy the columns that are left each time that one is dropped.
    op.execute("UPDATE approvals SET outgoing = NULL, arguments = NULL, request = NULL")
    for name in contents:
        op.drop_column("approvals", name)


def _add_plans() -> None:
    """Each older approval becomes a plan of one step, whose contents stay with the call's."""
    for name in ("plan_id", "call_digest"):
        op.add_column("approvals", sa.Column(name, sa.Text()))
    op.add_column("approvals", sa.Column("step_count", sa.Integer()))
    op.add_column("approvals", sa.Column("stopped_by", sa.Text()))
    op.execute("UPDATE approvals SET plan_id = id, step_count = 1")
    op.create_index("approvals_by_plan", "approvals", ["plan_id"])
    optional = ("digest", "key", "tool", "connection", "route", "call_id")
    contents = ("summary", "targets", "fluid_targets")
    op.create_table(
        "steps",
        sa.Column("approval_id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("plan_id", "state", "mode")),
        *(sa.Column(name, sa.Text()) for name in optional),
        sa.Column("sent_at", sa.BigInteger()),
        sa.Column("outcome", sa.Text()),
        sa.Column("response_status", sa.Integer()),
        *(sa.Column(name, sa.Text()) for name in contents),
    )
    op.create_index("steps_by_plan", "steps", ["plan_id"])
    op.execute(
        """
        INSERT INTO steps
            (approval_id, number, plan_id, mode, tool, call_id, response_status, state, outcome)
        SELECT id, 1, id, mode, tool, call_id, response_status,
            CASE WHEN state IN ('running', 'unknown') THEN 'sending'
                 WHEN state <> 'done' OR (settlement IS NOT NULL AND status >= 400) THEN 'unsent'
                 ELSE 'sent' END,
            CASE WHEN state <> 'done' OR (settlement IS NOT NULL AND status >= 400) THEN NULL
                 WHEN COALESCE(response_status, status) >= 400 THEN 'failed'
                 ELSE 'succeeded' END
        FROM approvals
        """
    )
    op.create_table(
        "replays",
        sa.Column("plan_id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("node_id", sa.Text()),
        sa.Column("effect", sa.Text()),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
