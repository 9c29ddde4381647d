"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_COMMON = {"generation": sa.Integer, "created_at": sa.Double, "details": sa.Text}
_TABLES: dict[str, dict[str, Any]] = {
    "sandboxes": {"status": sa.String},
    "snapshots": {},
    "policies": {},
    "network_logs": {},
    "secrets": {},
    "environments": {},
    "images": {},
    "logins": {},
    "profiles": {},
    "leases": {},
    "workspaces": {},
    "members": {},
    "teams": {},
    "keys": {},
    "usage": {"size": sa.String, "cpus": sa.Double, "memory": sa.BigInteger, "running_seconds": sa.Double},
}


def upgrade() -> None:
    for table, columns in _TABLES.items():
        op.create_table(
            table,
            sa.Column("id", sa.String, primary_key=True),
            *(sa.Column(name, sa.String, nullable=False) for name in ("workspace", "owner", "node", "name")),
            *(sa.Column(name, kind, nullable=False) for name, kind in (_COMMON | columns).items()),
        )
    texts = ("workspace", "member", "key", "address", "action", "target", "sandbox", "detail", "outcome")
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in texts),
    )
