"""What servers that share a database must agree on, and room in PostgreSQL for a long audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "servers",
        sa.Column("id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("workspace", "owner", "node", "name")),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":  # SQLite's integers have 64 bits already.
        for table, column in (("audit", "id"), ("session_events", "id"), ("session_events", "turn")):
            op.alter_column(table, column, type_=sa.BigInteger)
        op.execute("ALTER SEQUENCE audit_id_seq AS bigint")
