"""Lists in pages. A token is the last item's place in the order, so deletions between pages skip nothing."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from crannog.api.calls.route import Raw
from crannog.model import codec

T = TypeVar("T")


class Page(msgspec.Struct, rename="camel"):
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 100
    next_token: str = ""


def page_of(
    items: dict[str, T], page: Page, view: Callable[[T], object], *, newest_first: bool = True
) -> Raw:
    """`items` are by their places."""
    places = sorted(items, reverse=newest_first)
    if after := page.next_token:
        places = [each for each in places if (each < after if newest_first else each > after)]
    headers = {"x-next-token": places[page.limit - 1]} if len(places) > page.limit else {}
    shown = [view(items[each]) for each in places[: page.limit]]
    return Raw(codec.encode_compactly(shown), "application/json", headers=headers)
