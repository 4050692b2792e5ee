"""Plans, rules, allow-lists of sessions, and mounted MCP servers."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_mounted_servers()
    _add_targets_and_rules()
    _let_hosts_answer_approvals()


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
