"""The table of sandboxes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sandboxes",
        sa.Column("id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("workspace", "owner", "node")),
        sa.Column("generation", sa.Integer, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("name", "status")),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
    )
