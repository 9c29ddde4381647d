"""Lists in pages. A cursor is the last item's place in the order, so deletions between pages skip nothing."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from crannog.control.sandboxes.sorted_entries import place

Order = Callable[[Any], str]


class Page(msgspec.Struct, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000
    cursor: str = ""

    @property
    def enough(self) -> int:
        """A route need give only so many items after the cursor. The last shows that there are more."""
        return self.limit + 1


def by_name(item: Any) -> str:
    return str(item.name)


def by_age(item: Any) -> str:
    return place(item.created_at.timestamp(), item.id)


def cut(
    items: list[Any], order: Order, page: Page, path: str, others: list[tuple[str, str]]
) -> tuple[list[Any], str | None]:
    """The page's items, and the value of a Link header if there are more."""
    places = {where: item for item in items if (where := order(item)) > page.cursor}
    chosen = sorted(places)[: page.limit]
    query = [*others, ("limit", page.limit), ("cursor", chosen[-1])] if len(places) > page.limit else []
    link = f'<{path}?{urlencode(query, errors="surrogateescape")}>; rel="next"' if query else None
    return [places[where] for where in chosen], link
