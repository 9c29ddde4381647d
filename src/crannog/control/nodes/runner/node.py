"""A runner as a node: each verb is a call over its link, and nothing that comes back is trusted."""

import asyncio
import contextlib
import logging
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import IO, Protocol

from crannog.control.nodes.base import RUNNER, News, Node
from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.layers import LONG_SECONDS, RunnerLayers
from crannog.control.nodes.runner.link import ANSWER_SECONDS, Link
from crannog.control.nodes.runner.protocol import Act, Ask, Network, Saved
from crannog.control.principal import Principal
from crannog.gateway.events import MAX_EVENTS
from crannog.gateway.messages import Grant
from crannog.gateway.rules import parse_rule
from crannog.model import codec
from crannog.model.errors import CrannogError
from crannog.model.network import NetworkEvent
from crannog.model.providers import DECLARATIONS, Isolation, ProviderStatus
from crannog.model.rootfs import RootFileSystem
from crannog.model.runners import WHOLE_WORKSPACE
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch
from crannog.providers.multiplexer.pacing import Throttle
from crannog.store.records import SandboxRecord
from crannog.store.runners import RunnerRecord

_COLLECT_SECONDS = 600
_ARRIVALS_PER_SECOND = 2
_EVENTS_SECONDS = 2
_MAX_FETCHED = 16
_MAX_EVENT_BYTES = 4096
_NO_LOGIN = "A runner is not sent the workspace's login for that registry."
_MAX_FIGURE = 1 << 60

logger = logging.getLogger(__name__)


class Keeping(Protocol):
    """What a runner's node needs of the rest of the server."""

    news: News
    layers_in_use: Callable[[], set[str]]

    def teams_of(self, workspace: str, member: str) -> tuple[str, ...]: ...

    def check_image(self, node: Node, workspace: str, image: str) -> None: ...

    def has_login(self, workspace: str, image: str) -> bool: ...

    def finish_rotation(self, node: "RunnerNode") -> Awaitable[None]: ...


class RunnerNode(Node):
    kind = RUNNER
    layers: RunnerLayers

    def __init__(self, record: RunnerRecord, keeping: Keeping) -> None:
        super().__init__()
        self.id, self.name, self.workspace = record.id, record.name, record.workspace
        self.link = Link(self)
        self.layers = RunnerLayers(self.id, self.link)
        self.arrivals = Throttle(_ARRIVALS_PER_SECOND)
        self._keeping = keeping
        self._arriving: asyncio.Task[None] | None = None
        self._collected_at = 0.0
        self._fetched: deque[dict[str, list[NetworkEvent]]] = deque(maxlen=_MAX_FETCHED)
        self._fetching: set[asyncio.Task[None]] = set()
        self.follow(record)

    def follow(self, record: RunnerRecord) -> None:
        self.record = record
        self.labels, self.cpus, self.many_ids = record.labels, record.cpus, record.many_ids
        self.is_draining, self.private = record.draining, record.private
        lacking = {"mounts", "all_secrets", *["public_ports"] * bool(record.private)}
        self.capabilities = DECLARATIONS[record.provider].capabilities - lacking

    @property
    def isolation(self) -> Isolation:
        return self.record.isolation

    @property
    def status(self) -> ProviderStatus:
        return super().status if self.record.digest and not self.record.token_expires_at else "pending"

    def serves(self, workspace: str, member: str) -> bool:
        audience = set(self.record.serves)
        if workspace != self.workspace or not audience:
            return False
        return not member or bool(audience & {WHOLE_WORKSPACE, *self._keeping.teams_of(workspace, member)})

    def suits(self, record: SandboxRecord) -> bool:
        return not self._keeping.has_login(record.workspace, record.image)

    def check(self, record: SandboxRecord) -> None:
        super().check(record)
        if not (record.rootfs or record.spec.snapshot):
            self._keeping.check_image(self, record.workspace, record.image)

    def on_connected(self) -> None:
        if not self._arriving or self._arriving.done():
            self._arriving = asyncio.create_task(self._arrive())

    def on_exit(self, sandbox_id: str) -> None:
        self._keeping.news.exited(self, sandbox_id)

    async def open(self, news: News) -> None:
        """It is the runner that dials."""

    async def close(self) -> None:
        self.link.wind_up()
        self.link.reset()
        if self._arriving:
            await self._arriving

    def wind_up(self) -> None:
        self.link.wind_up()

    def stop_later(self, sandbox_id: str) -> None:
        self.link.post(Act(sandbox_id, "stop"))

    def deleting(self, sandbox_id: str) -> contextlib.AbstractContextManager[None]:
        return self.link.deleting(sandbox_id)

    async def tend(self) -> None:
        if self.online.is_set() and time.monotonic() - self._collected_at > _COLLECT_SECONDS:
            self._collect()

    async def wait_for_room(self, seconds: float, *, of_disk: bool = True) -> None:
        await self.link.call(protocol.Room(seconds, of_disk), None, seconds + ANSWER_SECONDS)

    async def holds(self, layers: tuple[str, ...]) -> bool:
        return bool(await self.link.call(protocol.Holds(self.layers.there(*layers)), bool))

    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem:
        self._keeping.check_image(self, principal.workspace, image)
        try:
            found = await self.link.call(protocol.Resolve(image, refresh), protocol.Image, LONG_SECONDS)
        except CrannogError as error:
            if self.online.is_set() and self._keeping.has_login(principal.workspace, image):
                raise type(error)(error.message, _NO_LOGIN) from None
            raise
        for source in found.sources:
            parse_rule(source)
        return self.layers.here(found)

    async def start(self, launch: Launch) -> None:
        files = self.layers.files(launch.rootfs)
        await self.link.call(protocol.Start(launch.id, launch.limits, files, launch.is_wake, self.isolation))

    async def save(self, sandbox_id: str, at_most: int) -> int:
        return int(await self.link.call(Saved(sandbox_id, "save", at_most), protocol.Size, LONG_SECONDS))

    async def restore(self, launch: Launch, layer: str | None) -> None:
        files, there = self.layers.files(launch.rootfs), layer and self.layers.there(layer)[0]
        request = protocol.Restore(launch.id, launch.limits, files, launch.is_wake, self.isolation, there)
        await self.link.call(request, None, LONG_SECONDS)

    async def share_saved(self, sandbox_id: str, layer: str) -> None:
        await self.link.call(protocol.Share(sandbox_id, *self.layers.there(layer)), None, LONG_SECONDS)

    async def saved_size(self, sandbox_id: str) -> int | None:
        size: int | None = await self.link.call(Saved(sandbox_id, "size"), protocol.Size | None)
        return size

    async def forget_saved(self, sandbox_id: str) -> None:
        await self.link.call(Saved(sandbox_id, "forget"))

    async def freeze(self, sandbox_id: str) -> None:
        await self.link.call(Act(sandbox_id, "freeze"))

    async def thaw(self, sandbox_id: str) -> None:
        await self.link.call(Act(sandbox_id, "thaw"))

    async def stop(self, sandbox_id: str) -> None:
        """It takes as long as the runner's disk needs to write everything out."""
        await self.link.call(Act(sandbox_id, "stop"), None, 5 * ANSWER_SECONDS)

    async def delete(self, sandbox_id: str) -> None:
        await self.link.tell(Act(sandbox_id, "delete"))

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]:
        found = await self.link.tell(protocol.Measure(sandbox_ids), dict[str, LiveUsage]) or {}
        return {name: found[name] for name in sandbox_ids if name in found and _is_plausible(found[name])}

    def connect(self, sandbox_id: str) -> socket.socket:
        return self.link.open(sandbox_id)

    async def attach(self, sandbox_id: str, grant: Grant) -> None:
        self.link.post(Network({sandbox_id: grant}, attach=True))

    async def detach(self, sandbox_id: str) -> None:
        self.link.post(Network({sandbox_id: None}))

    async def revise(self, grants: dict[str, Grant]) -> None:
        await self.link.tell(Network({**grants}))

    async def take_events(self) -> dict[str, list[NetworkEvent]]:
        """One runner must not hold up the log of all, so a late answer is kept for the next time."""
        await asyncio.wait([self._fetch_events()], timeout=_EVENTS_SECONDS)
        taken: dict[str, list[NetworkEvent]] = {}
        while self._fetched:
            for name, events in self._fetched.popleft().items():
                taken.setdefault(name, []).extend(filter(_is_sound, events[-2 * MAX_EVENTS :]))
        return taken

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        return await self.layers.unpack(archive, layer, saved, many_ids)

    async def sync(self) -> None:
        """Every deletion on the server would wait for this, so the runner sees to it by itself."""

    def discard(self, layer: str) -> None:
        self.link.post(protocol.Discard(*self.layers.there(layer)))

    async def _arrive(self) -> None:
        link = self.link
        while link.is_connected:
            if link.is_stale:
                await self._agree()
            # Its gateway answers in order, so rules that changed meanwhile hold before any new command.
            await self._fetch_events()
            if link.is_connected and not link.is_stale:
                return self.online.set()
        return None

    async def _agree(self) -> None:
        link = self.link
        link.is_stale, epoch = False, self.epoch
        try:
            await self._keeping.finish_rotation(self)
            await self._keeping.news.arrived(self, set(await link.call(Ask("alive"), protocol.SandboxIds)))
            self._collect()
        except CrannogError as error:
            logger.warning("The runner %s could not be taken back: %s", self.name, error)
            if self.epoch == epoch and not link.is_stale:
                link.reset()

    def _fetch_events(self) -> asyncio.Task[None]:
        async def fetch() -> None:
            with contextlib.suppress(CrannogError):
                if found := await self.link.call(Ask("events"), dict[protocol.SandboxId, list[NetworkEvent]]):
                    self._fetched.append(found)

        self._fetching.add(task := asyncio.create_task(fetch()))
        task.add_done_callback(self._fetching.discard)
        return task

    def _collect(self) -> None:
        self._collected_at = time.monotonic()
        self.layers.keep_only(self._keeping.layers_in_use())


def _is_plausible(usage: LiveUsage) -> bool:
    return all(0 <= each < _MAX_FIGURE for each in (usage.cpu_percent, usage.memory_bytes, usage.disk_bytes))


def _is_sound(event: NetworkEvent) -> bool:
    is_dated = bool(event.last_seen.tzinfo) and 2000 < event.last_seen.year < 3000
    return is_dated and 0 < event.count < 1 << 32 and len(codec.encode(event)) <= _MAX_EVENT_BYTES
