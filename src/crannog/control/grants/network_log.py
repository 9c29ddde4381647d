"""What each sandbox reached and was refused. It is kept for a while after the sandbox has gone."""

import asyncio
import itertools
from collections.abc import Callable

import msgspec

from crannog.control.names import stamp
from crannog.control.nodes.base import RUNNER, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.gateway.events import EventLog
from crannog.model.errors import CrannogError, SandboxNotFoundError
from crannog.model.network import NetworkEvent
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import NetworkLogRecord

MAX_PAST_SANDBOXES = 200
MAX_LISTED = 1000


class NetworkLog:
    def __init__(self, store: Store, registry: Registry, fleet: Fleet, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, NetworkLogRecord)
        self._registry = registry
        self._fleet = fleet
        self._clock = clock
        self._departed: dict[str, Entry] = {}

    def note_departure(self, entry: Entry) -> None:
        """Its last events may be collected after the registry has forgotten it."""
        self._departed[entry.id] = entry

    async def collect(self) -> None:
        """Takes from the gateway what is new."""
        workspaces, departed, self._departed = set(), self._departed, {}
        taken = await asyncio.gather(*(_take(node) for node in self._fleet if node.online.is_set()))
        for node, sandbox_id, events in itertools.chain(*taken):
            if not (
                entry := self._registry.get(sandbox_id)
                or departed.get(sandbox_id)
                or self._departed.get(sandbox_id)
            ):
                continue
            record = entry.record
            if node.kind == RUNNER and record.node != node.id:
                continue
            earlier = self._catalog.get(record.workspace, sandbox_id)
            self._catalog.put(
                NetworkLogRecord(
                    **stamp(Principal(record.workspace, record.owner), sandbox_id, self._clock()),
                    sandbox=record.name,
                    events=EventLog([*(earlier.events if earlier else ()), *events]).entries(),
                )
            )
            workspaces.add(record.workspace)
        for workspace in workspaces:
            past = [each for each in self._catalog.of(workspace) if not self._registry.get(each.name)]
            for stale in sorted(past, key=lambda each: each.created_at)[:-MAX_PAST_SANDBOXES]:
                self._catalog.remove(stale)

    async def events(self, principal: Principal, reference: str | None) -> list[NetworkEvent]:
        """Of one sandbox, or of all. The most recent comes last."""
        await self.collect()
        records = (
            self._catalog.of(principal.workspace) if reference is None else self._of(principal, reference)
        )
        records = [
            each for each in records if principal.has("policy.manage") or self._is_open_to(principal, each)
        ]
        events = [(event, each.sandbox) for each in records for event in each.events]
        events.sort(key=lambda pair: pair[0].last_seen)
        return [msgspec.structs.replace(event, sandbox=name) for event, name in events[-MAX_LISTED:]]

    async def events_of(self, entry: Entry) -> list[NetworkEvent]:
        await self.collect()
        record = self._catalog.get(entry.record.workspace, entry.id)
        return record.events if record else []

    async def forget_all(self) -> None:
        await self.collect()
        for record in self._catalog:
            self._catalog.remove(record)

    def _is_open_to(self, principal: Principal, record: NetworkLogRecord) -> bool:
        entry = self._registry.get(record.name)
        return principal.may("open", entry.record if entry else record)

    def _of(self, principal: Principal, reference: str) -> list[NetworkLogRecord]:
        try:
            entry = self._registry.find(
                principal, reference, "read" if principal.has("policy.manage") else "open"
            )
            found = self._catalog.get(principal.workspace, entry.id)
        except SandboxNotFoundError:
            past = [
                each
                for each in self._catalog.of(principal.workspace)
                if reference in (each.name, each.sandbox)
            ]
            if not past:
                raise
            found = past[-1]
        return [found] if found else []


async def _take(node: Node) -> list[tuple[Node, str, list[NetworkEvent]]]:
    try:
        return [(node, *each) for each in (await node.take_events()).items()]
    except CrannogError:
        return []
