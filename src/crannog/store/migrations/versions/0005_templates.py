"""Archives that setups copy, and builds of templates."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("uploads", "template_builds"):
        op.create_table(
            table,
            sa.Column("id", sa.String, primary_key=True),
            *(sa.Column(name, sa.String, nullable=False) for name in ("workspace", "owner", "node", "name")),
            sa.Column("generation", sa.Integer, nullable=False),
            sa.Column("created_at", sa.Double, nullable=False),
            sa.Column("details", sa.Text, nullable=False),
        )
