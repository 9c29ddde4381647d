"""Watching the client process that holds a sandbox or a pool."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator

from crannog.control.principal import Principal
from crannog.guest.linux import birth_of, process_status
from crannog.model.sandbox import Holder
from crannog.store.records import UNWATCHED

Watched = tuple[int, str]  # A pid and its birth, or 0 and a presence.


class Holders:
    """A remote client is known by a connection. It has `grace` seconds to open that again."""

    def __init__(self, grace: float, clock: Callable[[], float]) -> None:
        self._grace = grace
        self._clock = clock
        self._present: Counter[str] = Counter()
        self._missed_at: dict[str, float] = {}

    def watchable(self, principal: Principal, holder: Holder) -> Watched:
        """A process that cannot be seen from here is not watched: a wrong guess would delete work."""
        if holder.presence:
            return 0, _presence(principal, holder.presence)
        is_here = not principal.key and holder.pid_namespace == os.readlink("/proc/self/ns/pid")
        seen = is_here and holder.pid and os.path.exists(f"/proc/{holder.pid}")
        return (holder.pid, birth_of(holder.pid)) if seen and holder.pid else UNWATCHED

    @contextlib.contextmanager
    def present(self, principal: Principal, token: str) -> Iterator[None]:
        presence = _presence(principal, token)
        self._present[presence] += 1
        self._missed_at.pop(presence, None)
        try:
            yield
        finally:
            self._present -= Counter([presence])

    def has_died(self, holder: Watched, active_at: float = 0) -> bool:
        """What a remote client left at work is let finish, since that client may only be asleep."""
        pid, mark = holder
        if pid:
            try:
                return birth_of(pid) != mark or process_status(pid)[0] == "Z"
            except (FileNotFoundError, ProcessLookupError):
                return True
        if not mark or mark in self._present:
            return False
        now = self._clock()
        return now - max(self._missed_at.setdefault(mark, now), active_at) > self._grace

    def keep_only(self, holders: set[Watched | None]) -> None:
        self._missed_at = {mark: at for mark, at in self._missed_at.items() if (0, mark) in holders}


def _presence(principal: Principal, token: str) -> str:
    return f"{principal.workspace}/{principal.member}/{token}"
