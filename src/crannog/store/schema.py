"""The tables as they are after the last migration. `details` holds the rest of a record, as JSON."""

from typing import Any

import sqlalchemy as sa

REVISION = "0005"

metadata = sa.MetaData()

_Count = sa.BigInteger().with_variant(sa.Integer, "sqlite")


class _Text(sa.TypeDecorator[str]):
    """PostgreSQL takes no NUL, and neither database a lone surrogate. JSON has escaped both already."""

    impl = sa.String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _table(name: str, **columns: Any) -> sa.Table:
    common = dict.fromkeys(("workspace", "owner", "node", "name"), _Text)
    kinds = common | {"generation": sa.Integer, "created_at": sa.Double, "details": sa.Text} | columns
    others = (sa.Column(column, kind, nullable=False) for column, kind in kinds.items())
    return sa.Table(name, metadata, sa.Column("id", _Text, primary_key=True), *others)


_table("sandboxes", status=_Text)
usage = _table("usage", size=_Text, cpus=sa.Double, memory=sa.BigInteger, running_seconds=sa.Double)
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
    "servers",
    "uploads",
    "template_builds",
):
    _table(_name)

_AUDIT_TEXTS = ("workspace", "member", "key", "address", "action", "target", "sandbox", "detail", "outcome")
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", _Count, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    *(sa.Column(name, _Text, nullable=False) for name in _AUDIT_TEXTS),
)

# The files of skills, by checksum.
bundles = sa.Table(
    "bundles",
    metadata,
    sa.Column("workspace", _Text, primary_key=True),
    sa.Column("id", _Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

session_events = sa.Table(
    "session_events",
    metadata,
    sa.Column("session", _Text, primary_key=True),
    sa.Column("id", _Count, primary_key=True, autoincrement=False),
    sa.Column("workspace", _Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("type", _Text, nullable=False),
    sa.Column("turn", _Count, nullable=False),
    sa.Column("mark", _Text, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sa.Index("session_events_by_type", "session", "type", "turn"),
)
