"""Named records of one kind, in memory, with each change written through to the store."""

from collections.abc import Iterator
from typing import Generic

from crannog.store.database import R, Store


class Catalog(Generic[R]):
    """A name is unique within its workspace."""

    def __init__(self, store: Store, kind: type[R], node: str | None = None) -> None:
        """With `node`, the records of other nodes are left alone."""
        self._store = store
        self._records: dict[str, dict[str, R]] = {}
        store.on_workspace_dropped.append(lambda workspace: self._records.pop(workspace, None))
        for record in store.load(kind):
            if node in (None, record.node):
                self._records.setdefault(record.workspace, {})[record.name] = record

    def __iter__(self) -> Iterator[R]:
        return iter([record for named in self._records.values() for record in named.values()])

    def of(self, workspace: str) -> list[R]:
        """Oldest first."""
        return list(self._records.get(workspace, {}).values())

    def get(self, workspace: str, name: str) -> R | None:
        return self._records.get(workspace, {}).get(name)

    def put(self, record: R) -> None:
        """Takes the place, and the id, of a record with the same name."""
        if earlier := self.get(record.workspace, record.name):
            record.id = earlier.id
            self._store.save(record)
        else:
            self._store.add(record)
        self._records.setdefault(record.workspace, {})[record.name] = record

    def remove(self, record: R) -> None:
        self._store.remove(record)
        self._records[record.workspace].pop(record.name, None)
