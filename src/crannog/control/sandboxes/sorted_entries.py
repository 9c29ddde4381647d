"""Each workspace's sandboxes in one order, so that a page of a list costs the same however long that is."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


def place(timestamp: float, item_id: str) -> str:
    """It sorts by time, and serves as a list's cursor."""
    return f"{timestamp:017.6f}-{item_id}"


class SortedEntries(Generic[T]):
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}  # By workspace.
        self._items: dict[str, list[T]] = {}

    def add(self, workspace: str, where: str, item: T) -> None:
        places = self._places.setdefault(workspace, [])
        index = bisect_left(places, where)
        places.insert(index, where)
        self._items.setdefault(workspace, []).insert(index, item)

    def remove(self, workspace: str, where: str) -> None:
        index = bisect_left(self._places[workspace], where)
        del self._places[workspace][index], self._items[workspace][index]

    def after(self, workspace: str, cursor: str = "", *, backwards: bool = False) -> Iterator[T]:
        """Nothing may be added or removed while it is read."""
        places, items = self._places.get(workspace, []), self._items.get(workspace, [])
        if backwards:
            indices = range((bisect_left(places, cursor) if cursor else len(places)) - 1, -1, -1)
        else:
            indices = range(bisect_right(places, cursor), len(places))
        return map(items.__getitem__, indices)
