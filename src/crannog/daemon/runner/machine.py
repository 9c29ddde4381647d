"""Carries out a server's calls on this machine. The server is trusted with sandboxes only."""

import asyncio
import contextlib
import logging
import re
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from typing import IO

import msgspec

from crannog.control.images.images import Images
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import in_order_of_preference
from crannog.control.nodes.local import LocalNode
from crannog.control.nodes.runner import protocol as calls
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.daemon.runner.credentials import Credentials
from crannog.daemon.runner.shelf import Shelf
from crannog.gateway.messages import Grant
from crannog.gateway.rules import parse_rule
from crannog.gateway.sources import PackageSources
from crannog.images.library import ImageLibrary
from crannog.model.diagnosis import require_hard_limits
from crannog.model.errors import ConflictError, NotFoundError, SandboxNotFoundError
from crannog.model.providers import NATIVE
from crannog.model.settings import Settings
from crannog.model.sizes import Size, limits_of
from crannog.providers.base import Launch
from crannog.providers.multiplexer.multiplexer import socket_pair
from crannog.providers.native.provider import NativeProvider
from crannog.store.database import Store
from crannog.store.vault import Vault

_SERVER = Principal("runner", "server", key="link")  # With a key, no image can be a directory.

logger = logging.getLogger(__name__)


class Machine:
    def __init__(self, settings: Settings, sources: PackageSources, credentials: Credentials) -> None:
        home = settings.home
        self.on_exit: Callable[[str], None] = lambda _: None
        self._credentials = credentials
        self._store = Store(home / "store.db")
        self._provider = provider = NativeProvider(settings)
        self._library = library = ImageLibrary(home, provider)
        self._shelf = Shelf(home, library)
        admission = Admission(settings, provider)
        self._images = Images(
            self._store, Vault(home / "secrets.key"), library, admission, settings, time.time
        )
        self._images.users.append(self._shelf.in_use)
        machine = LocalNode(provider, self._images, library, admission, sources, settings)
        offered: list[Node] = [machine.running(name) for name in settings.machine_providers or [NATIVE]]
        self.node = in_order_of_preference(offered, settings)[0]
        self._alive: set[str] = set()
        self._attached: dict[str, asyncio.Task[None]] = {}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._tars: dict[str, socket.socket] = {}

    async def open(self) -> None:
        await self.node.open(self)
        self.node.require_available()
        require_hard_limits(await self._provider.diagnose(), "be a runner")
        self._shelf.recover()
        self._images.recover()

    async def tick(self) -> None:
        self._images.tick()
        self._store.sync()
        await self.node.tend()

    async def stop_all(self) -> None:
        await asyncio.gather(*(self.perform(calls.Act(each, "stop")) for each in list(self._alive)))

    async def close(self) -> None:
        for attaching in self._attached.values():
            attaching.cancel()
        await self._images.close()
        await self._shelf.sync()
        await self.node.close()
        self._store.close()

    async def arrived(self, node: Node, alive: set[str]) -> None:
        self._alive = alive

    def exited(self, node: Node, sandbox_id: str) -> None:
        self._alive.discard(sandbox_id)
        self.on_exit(sandbox_id)

    def lost(self, node: Node, sandbox_id: str, reason: str) -> None:
        self.exited(node, sandbox_id)

    def connect(self, target: str) -> socket.socket:
        if target.startswith(calls.TAR_PREFIX) and target not in self._tars:
            self._tars[target], theirs = socket_pair()
            return theirs
        if not re.match(calls.SANDBOX_ID, target):
            raise ConnectionRefusedError
        return self.node.connect(target)

    def forget_streams(self) -> None:
        while self._tars:
            self._tars.popitem()[1].close()

    async def perform(self, request: calls.AnyRequest) -> object:
        if not isinstance(request, calls.AboutSandbox):
            return await self._perform(request)
        async with self._locks.setdefault(request.id, asyncio.Lock()):
            return await self._perform(request)

    async def _perform(self, request: calls.AnyRequest) -> object:
        match request:
            case calls.Start():
                await self._start(request)
            case calls.Saved(sandbox_id, "save", at_most):
                await self._grant({sandbox_id: None}, False)
                size = await self.node.save(sandbox_id, at_most)
                self._alive.discard(sandbox_id)
                return size
            case calls.Saved(sandbox_id, "size"):
                return await self.node.saved_size(sandbox_id)
            case calls.Saved(sandbox_id):
                await self.node.forget_saved(sandbox_id)
            case calls.Act(sandbox_id, verb):
                await self._act(sandbox_id, verb)
            case calls.Network(grants, attach):
                await self._grant(grants, attach)
            case calls.Room(seconds, of_disk):
                await self.node.wait_for_room(seconds, of_disk=of_disk)
            case calls.Resolve(image, refresh):
                self._images.check(_SERVER, image)
                rootfs = await self.node.resolve(_SERVER, image, refresh=refresh)
                self._shelf.want(rootfs.layers)
                return msgspec.structs.replace(calls.Image.of(rootfs, rootfs.layers), sources=rootfs.sources)
            case calls.Measure(ids):
                return await self.node.usage(ids) if ids else {}
            case calls.Ask("events"):
                return await self.node.take_events()
            case calls.Ask("rotate"):
                return self._credentials.make()
            case calls.Ask():
                for lock in list(self._locks.values()):  # After whatever was asked before.
                    async with lock:
                        pass
                return sorted(self._alive)
            case _:
                return await self._work_on_layers(request)
        return None

    async def _work_on_layers(self, request: calls.AboutLayers) -> object:
        layers, shelf = self.node.layers, self._shelf
        if isinstance(request, calls.AboutSandbox):
            self._require_files(request.id)
        match request:
            case calls.Capture(sandbox_id, target):
                with shelf.making(target):
                    return await layers.capture(sandbox_id, target)
            case calls.Share(sandbox_id, target):
                with shelf.making(target):
                    await self.node.share_saved(sandbox_id, target)
            case calls.Merge(merged, target):
                with shelf.making(target):
                    return await layers.merge(shelf.present(merged), target)
            case calls.Diff(sandbox_id, below, since):
                return await layers.diff(sandbox_id, shelf.present(below), shelf.present(since))
            case calls.Carry(sandbox_id, old, new):
                self._require_stopped(sandbox_id)
                await shelf.sync()
                await layers.carry(sandbox_id, shelf.rootfs(old), shelf.rootfs(new))
                shelf.note_sandbox(sandbox_id, new.layers)
            case calls.Export(exported, stream):
                with self._tar(stream, "wb") as sink:
                    await layers.export(shelf.present(exported), sink)
            case calls.Unpack(target, saved, many_ids, stream):
                with self._tar(stream, "rb") as source, shelf.making(target):
                    await self.node.unpack(source, target, saved.rootfs(), many_ids)
            case calls.Holds(asked):
                return shelf.holds(asked)
            case calls.Discard(layer):
                await shelf.sync()
                shelf.discard(layer)
            case calls.Keep(wanted):
                shelf.keep_only(wanted)
        return None

    async def _start(self, request: calls.Start) -> None:
        if request.isolation != self.node.isolation:
            raise ConflictError(f"The runner's isolation is {self.node.isolation} by now.", "Try again.")
        if request.is_wake:
            self._require_files(request.id)
        given, rootfs = request.limits, self._shelf.rootfs(request.files)
        limits = limits_of(Size(given.cpus, given.memory, given.disk, given.pids))
        if not request.is_wake:
            self._library.check_distribution(rootfs.distribution)
        if request.id in self._alive:  # The server gave up on an earlier start.
            await self._act(request.id, "stop")
        self._shelf.want(rootfs.layers)
        await self._grant({request.id: None}, False)
        limits = msgspec.structs.replace(limits, name=given.name)
        launch = Launch(request.id, limits, rootfs, (), rootfs.env)
        if isinstance(request, calls.Restore):
            await self.node.restore(launch, request.layer)
        else:
            await self.node.start(launch)
        self._alive.add(request.id)
        self._shelf.note_sandbox(request.id, rootfs.layers)

    async def _act(self, sandbox_id: str, verb: str) -> None:
        if verb in ("stop", "delete"):
            self._alive.discard(sandbox_id)
            await self._grant({sandbox_id: None}, False)
        if verb == "delete":
            await self._shelf.sync()
        await getattr(self.node, verb)(sandbox_id)
        if verb == "delete":
            self._shelf.forget_sandbox(sandbox_id)

    async def _grant(self, grants: dict[str, Grant | None], attach: bool) -> None:
        """One that has its network is only revised, since attaching again would end its connections."""
        given = {name: _checked(grant) for name, grant in grants.items() if grant}
        gone = [name for name in grants if name not in given and name in self._attached]
        for name in gone:
            self._attached.pop(name).cancel()
        for name in list(given) if attach else ():
            if name in self._alive and name not in self._attached:
                # Nothing waits for it, since a frozen guest answers only once it is thawed.
                self._attached[name] = asyncio.create_task(self.node.attach(name, given.pop(name)))
        await asyncio.gather(*map(self.node.detach, gone), self.node.revise(given))

    def _require_files(self, sandbox_id: str) -> None:
        """Or it would pass for one that has changed nothing."""
        if not self._provider.state_directory(sandbox_id).exists():
            raise SandboxNotFoundError("The sandbox's files are gone.")

    def _require_stopped(self, sandbox_id: str) -> None:
        if sandbox_id in self._alive:
            raise ConflictError("The sandbox is running.")

    @contextlib.contextmanager
    def _tar(self, name: str, mode: str) -> Iterator[IO[bytes]]:
        if not (stream := self._tars.pop(name, None)):
            raise NotFoundError("The transfer has no stream.")
        stream.setblocking(True)
        with open(stream.detach(), mode, buffering=0) as file:
            yield file


def _checked(grant: Grant) -> Grant:
    """No rule is this machine's operator's, so a proxy is not left to look up a name for any."""
    hosts = [host for credential in grant.credentials for host in credential.hosts]
    for text in (*grant.policy.allow, *grant.policy.deny, *hosts):
        parse_rule(text)
    return msgspec.structs.replace(
        grant, unvouched=tuple(parse_rule(text).text for text in grant.policy.allow)
    )
