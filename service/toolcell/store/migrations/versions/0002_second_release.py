"""What has changed since 0.1.0."""

import json
from collections import Counter
from urllib.parse import urlsplit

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
    op.add_column("files", sa.Column("number", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_index("files_by_number", "files", ["number"])
    op.create_index("files_by_author", "files", ["workspace", "author", "id"])
    op.create_index("tools_by_owner", "tools", ["workspace", "owner", "retired"])
    op.add_column("tokens", sa.Column("last_used_at", sa.BigInteger()))
    op.add_column("approvals", sa.Column("response_status", sa.Integer()))
    op.add_column("approvals", sa.Column("settlement", sa.Text()))
    op.add_column("approvals", sa.Column("replaced_by", sa.Text()))
    _fill_in_response_statuses()
    _add_loose_blobs()
    _add_usage()
    _add_background_calls()
    _add_folders()
    _add_approval_inputs()
    _flag_versions()
    _name_the_owners_of_grants()
    op.create_table(
        "skill_files",
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("package", sa.Text(), primary_key=True),
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )


def _fill_in_response_statuses() -> None:
    """From the requests in each write's entry, so that one that got a 500 shows as failed."""
    connection = op.get_bind()
    writes = sa.text(
        "SELECT approvals.id, outgoing, detail FROM approvals JOIN entries ON entries.id = call_id "
        "WHERE state = 'done' AND outgoing IS NOT NULL"
    )
    fill_in = sa.text("UPDATE approvals SET response_status = :status WHERE id = :id")
    for approval_id, outgoing, detail in connection.execute(writes).all():
        write = json.loads(outgoing)
        route = write["method"], urlsplit(write["url"]).path[:500]
        for request in json.loads(detail).get("requests", ()):
            if (request["method"], request["path"]) == route:
                connection.execute(fill_in, {"id": approval_id, "status": request["status"]})


def _add_background_calls() -> None:
    op.create_table(
        "background_calls",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("version_id", sa.Text(), nullable=True),
        sa.Column("process", sa.Text(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("only_reference", sa.Boolean(), nullable=False),
        sa.Column("cancel", sa.Boolean(), nullable=False),
        sa.Column("reported", sa.BigInteger(), nullable=False),
        sa.Column("progress", sa.Text(), nullable=False),
        sa.Column("status", sa.Integer(), nullable=True),
        sa.Column("reply", sa.LargeBinary(), nullable=True),
    )
    op.create_index("background_calls_by_status", "background_calls", ["status", "workspace"])
    op.create_index("background_calls_by_expiry", "background_calls", ["expires_at"])


def _add_loose_blobs() -> None:
    op.create_table(
        "loose_blobs",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("process", sa.Text(), nullable=True),
    )
    # What failed uploads left behind, for the sweep to drop.
    op.execute(
        "INSERT INTO loose_blobs (id, workspace, actor, size)"
        " SELECT blob_id, '', '', 0 FROM chunks WHERE number = 0"
        " AND NOT EXISTS (SELECT 1 FROM files WHERE files.blob_id = chunks.blob_id)"
    )


def _add_folders() -> None:
    op.create_table(
        "folders",
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("expires_at", sa.BigInteger(), nullable=True),
    )
    op.create_table(
        "folder_files",
        sa.Column("file_id", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
    )
    columns = ["workspace", "owner", "path"]
    op.create_index("folder_files_by_path", "folder_files", columns, unique=True)


def _add_usage() -> None:
    usage = op.create_table(
        "usage",
        sa.Column("quota", sa.Text(), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("account", sa.Text(), primary_key=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
    )
    op.create_index("usage_by_amount", "usage", ["quota", "day", "amount"])
    query = sa.text(
        "SELECT workspace, author, SUM(size) FROM files"
        " WHERE version_id IS NULL AND blob_id IS NOT NULL GROUP BY workspace, author"
    )
    held = Counter[tuple[str, str]]()
    for workspace, author, size in op.get_bind().execute(query):
        held[workspace, author] += int(size)
        if host := author.partition("@")[2]:
            held[workspace, f"sessions@{host}"] += int(size)
    rows = [
        {"quota": "files_mb", "day": 0, "workspace": workspace, "account": name, "amount": size}
        for (workspace, name), size in held.items()
    ]
    op.bulk_insert(usage, rows)


def _add_approval_inputs() -> None:
    inputs = op.create_table(
        "approval_inputs",
        sa.Column("node_id", sa.Text(), primary_key=True),
        sa.Column("approval_id", sa.Text(), primary_key=True),
    )
    query = "SELECT id, request FROM approvals WHERE state IN ('pending', 'approved', 'running')"
    rows = [
        {"node_id": node_id, "approval_id": approval_id}
        for approval_id, request in op.get_bind().execute(sa.text(query))
        for node_id in set(json.loads(request, parse_int=str).get("refs", {}).values())
    ]
    op.bulk_insert(inputs, rows)


def _flag_versions() -> None:
    """Only tools had flags. An endorsement is taken to have cleared one if its tool has none."""
    op.add_column(
        "reviews", sa.Column("flagged", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("""
        UPDATE reviews SET flagged = TRUE
        WHERE quarantine_reason IS NOT NULL OR violations > 0 AND (endorsed_by IS NULL OR EXISTS (
            SELECT 1 FROM versions JOIN tools ON tools.id = versions.tool_id
            WHERE versions.workspace = reviews.workspace AND versions.digest = reviews.digest
            AND tools.flagged
        ))
    """)


def _name_the_owners_of_grants() -> None:
    """A grant that waits for its tool would go to anyone. Now only its admin can take it up."""
    op.add_column("grants", sa.Column("owner", sa.Text(), nullable=True))
    op.execute("""
        UPDATE grants SET owner = granted_by
        WHERE substr(grantee, 1, 5) = 'tool:' AND NOT EXISTS (
            SELECT 1 FROM tools
            WHERE tools.workspace = grants.workspace AND tools.session = ''
            AND tools.name = substr(grants.grantee, 6)
        )
    """)
