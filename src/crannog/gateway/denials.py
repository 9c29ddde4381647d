"""Why something was refused, and each sandbox's record of that."""

from datetime import UTC, datetime

from crannog.gateway.names import Host
from crannog.model.network import Denial, DenialReason

MAX_DENIALS = 100
_MAX_DETAIL_LENGTH = 300


class Refusal(Exception):
    """The policy returns one; a connection that is turned down raises it."""

    def __init__(self, reason: DenialReason, detail: str = "", rule: str | None = None) -> None:
        super().__init__(reason, detail, rule)
        self.reason: DenialReason = reason
        self.detail = detail
        self.rule = rule


class DenialLog:
    """Counts repeats, and forgets the entry seen longest ago when it is full."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: dict[tuple[Host, int | None, DenialReason], Denial] = {}

    def record(self, host: Host, port: int | None, refusal: Refusal) -> None:
        key = (host, port, refusal.reason)
        earlier = self._entries.pop(key, None)
        self._entries[key] = Denial(
            host=str(host),
            port=port,
            reason=refusal.reason,
            rule=refusal.rule,
            count=earlier.count + 1 if earlier else 1,
            last_seen=datetime.now(UTC),
            detail=refusal.detail[:_MAX_DETAIL_LENGTH],
        )
        if len(self._entries) > MAX_DENIALS:
            del self._entries[next(iter(self._entries))]

    def entries(self) -> list[Denial]:
        """The most recent comes last."""
        return list(self._entries.values())
