"""A machine, as the daemon sees it: it runs native sandboxes, and the cells of the other providers."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import IO, Any

import msgspec

from crannog.guest import linux
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError, SandboxFailedError, from_os_error
from crannog.model.sandbox import Mount
from crannog.model.settings import Settings
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch, Offer
from crannog.providers.cell.driver import Driver
from crannog.providers.drivers import DRIVERS
from crannog.providers.guest_client import GuestCall
from crannog.providers.native import cgroups, freezer, meter, quota
from crannog.providers.native.checks import check_host
from crannog.providers.native.helpers import Helpers
from crannog.providers.native.ids import recorded_ids
from crannog.providers.native.instance import RUN_DIRECTORY, load_instance, open_guest
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.layers import NativeLayers
from crannog.providers.native.points.shelf import NativePoints
from crannog.providers.native.sharing import Sharing
from crannog.providers.native.startup import Startup
from crannog.providers.native.trash import Trash
from crannog.providers.native.trees import NativeTrees


class _Running:
    def __init__(self, note: dict[str, Any], pidfd: int) -> None:
        self.note = note
        self.pidfd = pidfd
        self.expected_to_end = False
        self.ended = asyncio.Event()


class NativeProvider:
    name = "native"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = home = settings.home
        for name in ("sandboxes", RUN_DIRECTORY):
            (home / name).mkdir(mode=0o700, exist_ok=True)
        self._ids = recorded_ids(home)
        self._jobs = Jobs(self._ids, home, settings.disk_reserve)
        self._trash = Trash(home, self._jobs.run)
        self.layers = NativeLayers(home, self._jobs, self._trash)
        self.trees = NativeTrees(home, self._jobs, self._ids)
        self._startup = Startup(settings, self._ids)
        self._drivers = {name: driver(settings, self._ids) for name, driver in DRIVERS.items()}
        offered = (driver.memories(self, self._jobs, self._trash) for driver in self._drivers.values())
        (self.memories,) = filter(None, offered)  # With a second, each verb would have to choose.
        self._sharing = Sharing(home)
        self.points = NativePoints(home, self._jobs, self._trash, self._sharing)
        # Sockets are reached through this, because their own paths may be too long for an address.
        self._sandboxes = os.open(home / "sandboxes", os.O_PATH)
        self._running: dict[str, _Running] = {}
        self._deleting: set[asyncio.Task[None]] = set()
        self._helpers = Helpers(settings, self._ids)
        self._on_exit: Callable[[str], None] = lambda _: None

    def offer(self, provider: str) -> Offer:
        if provider == self.name:
            return Offer()
        return self._drivers[provider].offer(self._helpers.hierarchies)

    def adopt(self) -> None:
        for sandbox_id in self._noted():
            self._track(sandbox_id, self._note(sandbox_id))

    async def open(self, on_exit: Callable[[str], None]) -> set[str]:
        self._on_exit = on_exit
        found = self._noted()
        for sandbox_id in found:
            self._sharing.adopt(sandbox_id)
        for sandbox_id in found:
            if not self._track(sandbox_id, self._note(sandbox_id)):
                self._clear(sandbox_id)
        if self._settings.machine_providers:
            with contextlib.suppress(CrannogError):  # A host that cannot isolate is told so by each create.
                # A wake that was cut short may have left groups, and no note.
                cgroups.remove_strays((await self._helpers.start()).hierarchies, self._running.keys())
        self._trash.empty_soon()
        return set(self._running)

    async def close(self) -> None:
        await asyncio.gather(*self._deleting)
        await self._trash.empty_now()
        self._helpers.close(any_runs=bool(self._running))

    async def tend(self) -> None:
        if self._running:
            await self._helpers.start()

    async def run_privileged(
        self, argv: list[str], stdin: IO[bytes] | None = None, writes: bool = False
    ) -> bytes:
        return await self._jobs.run(argv, stdin=stdin, writes=writes)

    def available_memory(self) -> int:
        return self._helpers.headroom.measure(4 * self._settings.memory_reserve)

    def layer_owner(self) -> tuple[int, bool, str]:
        return self._ids.outside(0), self._ids.many, repr(self._ids)

    def discard(self, tree: Path) -> None:
        self._trash.put(tree)

    async def empty_trash(self) -> None:
        await self._trash.empty_now()

    def check_mounts(self, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
        return self._sharing.check(mounts)

    async def start(self, launch: Launch, **extras: object) -> None:
        """`extras` are for the plan of an engine."""
        fork_server = await self._helpers.start()
        driver = None if launch.provider == self.name else self._drivers[launch.provider]
        try:
            shared = await self._sharing.begin(launch.id, launch.mounts) if launch.mounts else []
            note = await self._startup.run(launch, shared, fork_server, driver, extras)
            if not self._track(launch.id, note):
                raise CrannogError("The sandbox ended as soon as it had started.")
        except BaseException as error:
            self._track(launch.id, self._note(launch.id))
            await self._end(launch.id)
            if isinstance(error, OSError):
                raise from_os_error(error) from None
            raise

    async def freeze(self, sandbox_id: str) -> None:
        if (driver := self._driver_of(sandbox_id)) and not self._is_frozen(sandbox_id):
            await driver.before_freeze(lambda: self.connect(sandbox_id))
        if group := self._freezer_of(sandbox_id):
            await freezer.freeze(group)
        else:
            await self._tell_guest(sandbox_id, "suspend")

    async def thaw(self, sandbox_id: str) -> None:
        if group := self._freezer_of(sandbox_id):
            driver = self._driver_of(sandbox_id)
            was_frozen = driver and freezer.is_frozen(group)
            freezer.thaw(group)
            if driver and was_frozen:
                await driver.after_thaw(lambda: self.connect(sandbox_id))
        else:
            await self._tell_guest(sandbox_id, "resume")

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]:
        notes = {name: self._running[name].note for name in sandbox_ids if name in self._running}
        live, disk = await asyncio.gather(
            asyncio.to_thread(meter.measure, notes), self.layers.disk_used(sandbox_ids)
        )
        return {
            name: msgspec.structs.replace(live.get(name, LiveUsage()), disk_bytes=disk.get(name, 0))
            for name in sandbox_ids
        }

    async def stop(self, sandbox_id: str) -> None:
        if (driver := self._driver_of(sandbox_id)) and not self._is_frozen(sandbox_id):
            await driver.before_stop(lambda: self.connect(sandbox_id))
        await self._end(sandbox_id)

    def allowance(self, sandbox_id: str) -> int | None:
        """The memory that its engine may take, if it has one running."""
        running = self._running.get(sandbox_id)
        return running.note.get("allowance") if running else None

    @contextlib.asynccontextmanager
    async def ending(self, sandbox_id: str) -> AsyncIterator[None]:
        """For a block in which the sandbox is asked to end. If the block fails, it may still run."""
        if not (running := self._running.get(sandbox_id)):
            raise SandboxFailedError("The sandbox is not running.")
        running.expected_to_end = True
        try:
            yield
        except BaseException:
            running.expected_to_end = False
            if running.ended.is_set():
                self._on_exit(sandbox_id)
            raise
        await self._end(sandbox_id)

    async def _end(self, sandbox_id: str) -> None:
        if running := self._kill(sandbox_id):
            await running.ended.wait()
        else:
            self._clear(sandbox_id)

    async def delete(self, sandbox_id: str) -> None:
        running = self._kill(sandbox_id)
        directory = self.state_directory(sandbox_id)
        if self._startup.hard_disk_limit and directory.exists():
            quota.set_quota(directory, 0)
        self._trash.put(directory, after=running.ended if running else None)
        if running and self._sharing.writes_to_host(sandbox_id):
            await running.ended.wait()  # The caller may rely on its directory being left alone from here on.
        elif running:
            # Unmounting waits for the host's whole file system to be written out, so nobody waits for it.
            task = asyncio.create_task(self._end(sandbox_id))
            self._deleting.add(task)
            task.add_done_callback(self._deleting.discard)
        else:
            self._clear(sandbox_id)

    def state_directory(self, sandbox_id: str) -> Path:
        return self._home / "sandboxes" / sandbox_id

    def connect(self, sandbox_id: str) -> socket.socket:
        stream = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            stream.connect(f"/proc/self/fd/{self._sandboxes}/{sandbox_id}/guest.sock")
        except OSError:
            stream.close()
            raise
        return stream

    async def diagnose(self) -> list[Check]:
        if not self._settings.machine_providers:
            return []
        try:
            fork_server = await self._helpers.start()
        except CrannogError as error:
            return [Check("isolation", "failed", error.message, error.hint)]
        return check_host(self._ids, fork_server.hierarchies, self._startup.hard_disk_limit, self._settings)

    def _driver_of(self, sandbox_id: str) -> Driver | None:
        running = self._running.get(sandbox_id)
        return self._drivers.get(running.note.get("provider", self.name)) if running else None

    def _is_frozen(self, sandbox_id: str) -> bool:
        group = self._freezer_of(sandbox_id)
        return group is not None and freezer.is_frozen(group)

    def _freezer_of(self, sandbox_id: str) -> str | None:
        group: str | None = self._running[sandbox_id].note["unified"] if sandbox_id in self._running else None
        return group

    async def _tell_guest(self, sandbox_id: str, operation: str) -> None:
        if sandbox_id in self._running:
            await GuestCall.ask_briefly(lambda: self.connect(sandbox_id), operation, {}, object)

    def _noted(self) -> set[str]:
        return {name.lstrip(".") for name in os.listdir(self._home / RUN_DIRECTORY)}

    def _note(self, sandbox_id: str) -> dict[str, Any] | None:
        """The draft is all that a start which failed or was cut short leaves."""
        directory = f"{self._home}/{RUN_DIRECTORY}"
        return load_instance(f"{directory}/{sandbox_id}") or load_instance(f"{directory}/.{sandbox_id}")

    def _track(self, sandbox_id: str, note: dict[str, Any] | None) -> bool:
        pidfd = open_guest(note) if note else None
        if note is None or pidfd is None:
            return False
        self._running[sandbox_id] = _Running(note, pidfd)
        asyncio.get_running_loop().add_reader(pidfd, self._guest_ended, sandbox_id)
        return True

    def _kill(self, sandbox_id: str) -> _Running | None:
        """The kernel ends every process of a pid namespace with its first."""
        if running := self._running.get(sandbox_id):
            running.expected_to_end = True
            with contextlib.suppress(ProcessLookupError):
                linux.syscall("pidfd_send_signal", running.pidfd, signal.SIGKILL, None, 0)
        return running

    def _guest_ended(self, sandbox_id: str) -> None:
        running = self._running.pop(sandbox_id)
        asyncio.get_running_loop().remove_reader(running.pidfd)
        os.close(running.pidfd)
        self._clear(sandbox_id)
        running.ended.set()
        if not running.expected_to_end:
            self._on_exit(sandbox_id)

    def _clear(self, sandbox_id: str) -> None:
        """Removes what a sandbox has only while it runs."""
        note = self._note(sandbox_id)
        parents = [hierarchy.path for hierarchy in self._helpers.hierarchies or ()]
        for group in note["cgroups"] if note else [f"{parent}/{sandbox_id}" for parent in parents]:
            cgroups.remove_group(group)
            if os.path.dirname(group) not in parents:  # An earlier daemon's goes with its last sandbox.
                with contextlib.suppress(OSError):
                    os.rmdir(os.path.dirname(group))
        for name in (sandbox_id, f".{sandbox_id}"):
            (self._home / RUN_DIRECTORY / name).unlink(missing_ok=True)
        self._sharing.end(sandbox_id)
