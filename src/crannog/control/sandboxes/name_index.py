"""Finds sandboxes by name, key or request id."""

import sys
from typing import Generic, TypeVar

from crannog.store.records import SandboxRecord

T = TypeVar("T")

_Key = tuple[str, str, str]


class NameIndex(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[_Key, list[T]] = {}

    def add(self, record: SandboxRecord, item: T) -> None:
        for key in _keys(record):
            self._items[key] = [*self._items.get(key, ()), item]

    def remove(self, record: SandboxRecord, item: T) -> None:
        for key in _keys(record):
            self._items[key].remove(item)
            if not self._items[key]:
                del self._items[key]

    def find(self, workspace: str, member: str, field: str, value: str) -> list[T]:
        """Oldest first."""
        return self._items.get(_key(workspace, member, field, value), [])


def _keys(record: SandboxRecord) -> list[_Key]:
    if record.role != "user":
        return []
    values = {"name": record.name, "key": record.spec.key, "request_id": record.request_id}
    return [_key(record.workspace, record.owner, field, value) for field, value in values.items() if value]


def _key(workspace: str, owner: str, field: str, value: str) -> _Key:
    """A name is the workspace's. A key or request id is its member's, so it finds no other's sandbox."""
    return workspace, field if field == "name" else sys.intern(f"{field} of {owner}"), value
