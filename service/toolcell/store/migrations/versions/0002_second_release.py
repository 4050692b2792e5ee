"""What has changed since 0.1.0."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "invalidations",
        sa.Column("epoch", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("key", sa.Text(), nullable=False),
    )
    op.add_column("marks", sa.Column("number", sa.BigInteger(), nullable=False, server_default="0"))
