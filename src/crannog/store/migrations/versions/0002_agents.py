"""Agents, their sessions and their tools."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("agents", "revisions", "sessions", "skills", "mcp_servers", "restore_points"):
        op.create_table(
            table,
            sa.Column("id", sa.String, primary_key=True),
            *(sa.Column(name, sa.String, nullable=False) for name in ("workspace", "owner", "node", "name")),
            sa.Column("generation", sa.Integer, nullable=False),
            sa.Column("created_at", sa.Double, nullable=False),
            sa.Column("details", sa.Text, nullable=False),
        )
    op.create_table(
        "bundles",
        sa.Column("workspace", sa.String, primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "session_events",
        sa.Column("session", sa.String, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("workspace", sa.String, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("mark", sa.String, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_index("session_events_by_type", "session_events", ["session", "type", "turn"])
