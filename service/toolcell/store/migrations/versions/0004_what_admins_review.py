"""The source of a run that is still going on, and the call that planned an approval."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("background_calls", sa.Column("source_id", sa.Text()))
    op.add_column("approvals", sa.Column("planned_by", sa.Text()))
