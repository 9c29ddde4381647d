"""The tables as they are after the last migration. `details` holds the rest of a record, as JSON."""

from typing import Any

import sqlalchemy as sa

REVISION = "0003"

metadata = sa.MetaData()


def _table(name: str, **columns: Any) -> sa.Table:
    common = dict.fromkeys(("workspace", "owner", "node", "name"), sa.String)
    kinds = common | {"generation": sa.Integer, "created_at": sa.Double, "details": sa.Text} | columns
    others = (sa.Column(column, kind, nullable=False) for column, kind in kinds.items())
    return sa.Table(name, metadata, sa.Column("id", sa.String, primary_key=True), *others)


_table("sandboxes", status=sa.String)
usage = _table("usage", size=sa.String, cpus=sa.Double, memory=sa.BigInteger, running_seconds=sa.Double)
for _name in (
    "snapshots",
    "policies",
    "network_logs",
    "secrets",
    "environments",
    "images",
    "logins",
    "profiles",
    "leases",
    "workspaces",
    "members",
    "teams",
    "keys",
    "agents",
    "revisions",
    "sessions",
    "skills",
    "mcp_servers",
    "restore_points",
    "runners",
):
    _table(_name)

_AUDIT_TEXTS = ("workspace", "member", "key", "address", "action", "target", "sandbox", "detail", "outcome")
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    *(sa.Column(name, sa.String, nullable=False) for name in _AUDIT_TEXTS),
)

# The files of skills, by checksum.
bundles = sa.Table(
    "bundles",
    metadata,
    sa.Column("workspace", sa.String, primary_key=True),
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

session_events = sa.Table(
    "session_events",
    metadata,
    sa.Column("session", sa.String, primary_key=True),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("workspace", sa.String, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("type", sa.String, nullable=False),
    sa.Column("turn", sa.Integer, nullable=False),
    sa.Column("mark", sa.String, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sa.Index("session_events_by_type", "session", "type", "turn"),
)
