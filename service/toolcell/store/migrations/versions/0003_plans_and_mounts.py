"""Plans, rules, allow-lists of sessions, and mounted MCP servers."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_targets_and_rules()
    _let_hosts_answer_approvals()


def _let_hosts_answer_approvals() -> None:
    op.add_column(
        "tokens",
        sa.Column("answers_approvals", sa.Boolean(), nullable=False, server_default=sa.false()),
    )


def _add_targets_and_rules() -> None:
    op.add_column("tokens", sa.Column("targets", sa.Text()))
