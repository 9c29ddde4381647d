"""One sandbox's record of what it reached and what it was refused."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from crannog.gateway.names import Host
from crannog.gateway.refusal import Refusal
from crannog.model.network import NetworkEvent

MAX_EVENTS = 100  # Of refusals, and as many again of the others, so that neither crowds out the other.
_MAX_DETAIL_LENGTH = 300


def event_of(
    host: Host, port: int | None, refusal: Refusal | None, allowing: str | None = None
) -> NetworkEvent:
    return NetworkEvent(
        host=str(host),
        port=port,
        reason=refusal.reason if refusal else "allowed",
        rule=refusal.rule if refusal else allowing,
        detail=refusal.detail[:_MAX_DETAIL_LENGTH] if refusal else "",
        missing=refusal.missing if refusal else (),
        count=1,
        last_seen=datetime.now(UTC),
    )


class EventLog:
    """Counts repeats, and forgets the entry seen longest ago when it is full."""

    __slots__ = ("_allowed", "_refused")

    def __init__(self, events: Iterable[NetworkEvent] = ()) -> None:
        self._allowed: dict[object, NetworkEvent] = {}
        self._refused: dict[object, NetworkEvent] = {}
        for event in events:
            self.add(event)

    def add(self, event: NetworkEvent) -> None:
        entries = self._allowed if event.allowed else self._refused
        key = (event.host, event.port, event.reason, event.rule, event.missing)
        earlier = entries.pop(key, None)
        entries[key] = msgspec.structs.replace(event, count=earlier.count + event.count) if earlier else event
        if len(entries) > MAX_EVENTS:
            del entries[next(iter(entries))]

    def entries(self) -> list[NetworkEvent]:
        """The most recent comes last."""
        return sorted([*self._allowed.values(), *self._refused.values()], key=lambda event: event.last_seen)
