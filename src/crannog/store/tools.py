"""What is stored of skills and MCP servers."""

import sqlalchemy as sa

from crannog.model.tools import McpServer, SkillBundle
from crannog.store.database import Store
from crannog.store.records import Record
from crannog.store.schema import bundles


class McpServerRecord(Record, kw_only=True):
    table = "mcp_servers"

    server: McpServer


class SkillRecord(Record, kw_only=True):
    table = "skills"

    bundle: SkillBundle


class Bundles:
    """Tar files, by workspace and checksum."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def put(self, workspace: str, checksum: str, content: bytes, now: float) -> None:
        if not self._store.write(bundles.update().where(_is(workspace, checksum)), {"at": now}).rowcount:
            row = {"workspace": workspace, "id": checksum, "at": now, "content": content}
            self._store.write(bundles.insert(), row)

    def get(self, workspace: str, checksum: str) -> bytes | None:
        rows = self._store.read(sa.select(bundles.c.content).where(_is(workspace, checksum)))
        return rows[0]["content"] if rows else None

    def stored_before(self, moment: float) -> set[tuple[str, str]]:
        rows = self._store.read(sa.select(bundles.c.workspace, bundles.c.id).where(bundles.c.at < moment))
        return {(row["workspace"], row["id"]) for row in rows}

    def drop(self, workspace: str, checksum: str) -> None:
        self._store.write(bundles.delete().where(_is(workspace, checksum)), {})


def _is(workspace: str, checksum: str) -> sa.ColumnElement[bool]:
    return (bundles.c.workspace == workspace) & (bundles.c.id == checksum)
