"""A caller's latest approvals, to find the writes that it is about to repeat."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_index("approvals_by_actor", "approvals", ["workspace", "actor", "id"])
