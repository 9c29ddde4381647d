"""The tables as they are after the last migration."""

import sqlalchemy as sa

REVISION = "0001"

metadata = sa.MetaData()

sandboxes = sa.Table(
    "sandboxes",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("workspace", sa.String, nullable=False),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("node", sa.String, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("details", sa.Text, nullable=False),  # The rest of the record, as JSON.
)
