"""Caps on how many of a thing each sandbox, or each visitor, may hold at once."""

import collections
import contextlib
from collections.abc import Hashable, Iterator

from crannog.model.errors import CapacityError


class Slots:
    def __init__(self) -> None:
        self._counts: collections.Counter[Hashable] = collections.Counter()

    def held(self, holder: Hashable) -> int:
        return self._counts[holder]

    @contextlib.contextmanager
    def taken(self, holder: Hashable, most: int, refusal: str) -> Iterator[None]:
        if self._counts[holder] >= most:
            raise CapacityError(refusal)
        self._counts[holder] += 1
        try:
            yield
        finally:
            self._counts[holder] -= 1
            if not self._counts[holder]:
                del self._counts[holder]
