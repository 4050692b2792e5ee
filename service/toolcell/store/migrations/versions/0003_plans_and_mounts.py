"""Plans, rules, allow-lists of sessions, and mounted MCP servers."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
