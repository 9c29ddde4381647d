"""Work inside a sandbox: wakes it, carries an operation to its guest, and explains a broken stream."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

from crannog.control.grants.grants import Grants
from crannog.control.guests.resuming import Bookmark, Replay
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import FROZEN, RUNNING, state_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.renewal import Renewal
from crannog.control.resources.admission import Admission
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model import wire
from crannog.model.errors import (
    CommandInterruptedError,
    CrannogError,
    FileError,
    ProviderOfflineError,
    SandboxNotFoundError,
    SandboxNotRunningError,
    UnreachableError,
)
from crannog.providers.guest_client import GuestCall, GuestGoneError, read_error

T = TypeVar("T")

_ABOUT_A_PROCESS = {"output", "input", "describe", "signal", "resize", "find_by_pid", "signal_by_pid"}
_STARTING = {"start", "start_by_pid", "login"}
_WAITING = {"describe", "output", "watch", "watch_entries", "listen", "accept"}
# They wake a sandbox, but do not keep it awake.
_WATCHING = {*_WAITING, "processes", "list_by_pid", "find_by_pid", "poll_watcher"}
_MAY_WAIT = {*_STARTING, *_WAITING, "input"}
_REPEATABLE = {
    *("start", "describe", "processes", "resize", "stat", "list", "glob", "grep", "mkdir"),
    *("list_by_pid", "find_by_pid", "describe_entry", "list_entries"),
}
_ABANDONED_SECONDS = 2
_MAY_WRITE = {*_STARTING, "write", "upload", "sftp", "write_entry", "compose_entry"}
_EXIT_NOTICE_SECONDS = 0.2


class Guests:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        admission: Admission,
        grants: Grants,
        renewal: Renewal,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._admission = admission
        self._grants = grants
        self._renewal = renewal

    async def call(
        self,
        principal: Principal,
        reference: str,
        operation: str,
        arguments: dict[str, Any],
        kind: type[T],
        upload: AsyncIterator[bytes] | None = None,
    ) -> T:
        entry = await self._ready(principal, reference, operation, arguments)
        life = entry.record.life
        # The guest skips what it has had from a writer.
        replay = Replay(upload) if upload and arguments.get("writer") and self._may_break(entry) else None
        while True:
            epoch = self._fleet.epoch_of(entry.id)
            try:
                with self._connect(entry, operation) as call:
                    await call.begin(operation, arguments)
                    if upload:
                        await call.upload(replay.chunks() if replay else upload)
                    return await call.result(kind)
            except GuestGoneError:
                may_repeat = operation in _REPEATABLE or bool(replay and replay.is_whole)
                await self._recover(entry, life, operation, epoch, may_repeat)

    async def stream(
        self, principal: Principal, reference: str, operation: str, arguments: dict[str, Any]
    ) -> "AsyncIterator[list[wire.Frame]]":
        """Batches of frames, up to and with END. An ERROR frame is raised."""
        entry = await self._ready(principal, reference, operation, arguments)
        life = entry.record.life
        place = Bookmark(operation, arguments) if self._may_break(entry) else None
        while True:
            epoch = self._fleet.epoch_of(entry.id)
            try:
                with self._connect(entry, operation) as call:
                    await call.begin(*place.request() if place else (operation, arguments))
                    while True:
                        frames = await call.receive()
                        last, payload = frames[-1]
                        frames = frames[:-1] if last == wire.ERROR else frames
                        if frames := place.advance(frames) if place else frames:
                            yield frames
                        if last == wire.ERROR:
                            raise read_error(payload)
                        if last == wire.END:
                            return
            except GuestGoneError:
                may_repeat = bool(place and place.can_resume)
                await self._recover(entry, life, operation, epoch, may_repeat)

    async def open(
        self, principal: Principal, reference: str, operation: str, arguments: dict[str, Any]
    ) -> socket.socket:
        """For an operation that turns into a stream of bare bytes. The caller closes it."""
        entry = await self._ready(principal, reference, operation, arguments)
        life = entry.record.life
        try:
            with self._connect(entry, operation) as call:
                await call.begin(operation, arguments)
                return await call.take_stream()
        except GuestGoneError:
            raise await self._explain(entry, life, operation) from None

    async def wake(self, principal: Principal, reference: str) -> None:
        await self._ready(principal, reference, "wake", {})

    def note_input(self, sandbox_id: str) -> None:
        """On a stream that is open already. It counts as a use, and thaws the sandbox."""
        entry = self._registry.get(sandbox_id)
        if not entry or entry.is_over:
            return
        self._registry.note_use(entry)
        if state_of(entry.record) == FROZEN or entry.lock.locked():
            self._lifecycle.in_background(self._thaw(entry))

    def find_running(self, sandbox_id: str) -> Entry | None:
        entry = self._registry.get(sandbox_id)
        return entry if entry and entry.record.status == "running" else None

    async def _thaw(self, entry: Entry) -> None:
        """A hibernated sandbox has lost the stream, so it is left asleep."""
        async with entry.lock:  # A pause may be under way.
            is_frozen = state_of(entry.record) == FROZEN
        if is_frozen:
            with contextlib.suppress(CrannogError):  # The next input tries again.
                await self._lifecycle.wake(entry)

    def take_restart_notice(self, principal: Principal, reference: str) -> str | None:
        """Once after each wake with files alone: why its processes are lost, or empty if none were saved."""
        entry = self._registry.find(principal, reference)
        untold, entry.restart_untold = entry.restart_untold, False
        return entry.record.processes_lost or "" if untold else None

    async def close_abandoned_input(self, principal: Principal, reference: str, process_id: str) -> None:
        """Or a dead client's command would wait for ever. A client that lives gets time to kill it."""
        await asyncio.sleep(_ABANDONED_SECONDS)

        async def nothing() -> AsyncIterator[bytes]:
            yield b""

        with contextlib.suppress(CrannogError):
            if self._registry.find(principal, reference).record.status == "running":
                await self.call(
                    principal, reference, "input", {"id": process_id, "close": True}, object, nothing()
                )

    async def _ready(
        self, principal: Principal, reference: str, operation: str, arguments: dict[str, Any]
    ) -> Entry:
        entry = self._registry.find(principal, reference)
        if entry.record.status == "destroyed":
            if operation in _ABOUT_A_PROCESS:
                raise _interruption(entry)
            raise SandboxNotFoundError(f"The sandbox {entry.record.name} was deleted.")
        await self._fleet.of(entry.record).until_online()
        self._lifecycle.require_isolation(entry)
        if operation in _MAY_WRITE and entry.record.node == self._fleet.local.id:
            self._admission.require_disk()
        if operation not in _WATCHING:
            self._registry.note_use(entry)  # Before waiting, so that no timer or prune gets in ahead.
        if operation not in _WATCHING and operation not in _ABOUT_A_PROCESS:
            await self._renewal.catch_up(entry)
        if arguments.get("restart") and not entry.record.has_restarts:
            self._registry.update(entry, has_restarts=True)
        while entry.record.status != "running" or entry.lock.locked():
            # Shielded, since a transition must not be cut short by a client that leaves.
            await asyncio.shield(self._lifecycle.in_background(self._lifecycle.wake(entry)))
        if operation in _STARTING or operation == "variables":
            arguments["variables"] = self._grants.variables(entry.record)
        return entry

    @contextlib.contextmanager
    def _connect(self, entry: Entry, operation: str) -> Iterator[GuestCall]:
        try:
            stream = self._fleet.connect(entry.id)
        except BlockingIOError:
            raise UnreachableError(f"The sandbox {entry.record.name} has too many calls waiting.") from None
        except (ConnectionError, FileNotFoundError):
            raise GuestGoneError from None
        is_transfer = operation not in _MAY_WAIT
        entry.transfers += is_transfer
        try:
            with GuestCall(stream) as call:
                yield call
        finally:
            entry.transfers -= is_transfer
            if operation not in _WATCHING and entry.record.status == "running":
                self._registry.note_use(entry)

    def _may_break(self, entry: Entry) -> bool:
        """Whether a stream to its guest can end while the sandbox goes on."""
        return entry.record.can_save or entry.record.node != self._fleet.local.id

    async def _recover(
        self, entry: Entry, life: int, operation: str, epoch: tuple[int, int], may_repeat: bool
    ) -> None:
        """Returns if the operation is to be taken up again, and otherwise raises what became of it."""
        now = self._fleet.epoch_of(entry.id)
        if now != epoch and not entry.is_over:
            if not may_repeat and now[0] != epoch[0]:
                raise ProviderOfflineError(
                    f"The link to {entry.record.provider} broke during the operation.", "The sandbox goes on."
                )
            await self._fleet.until_reachable(entry.id)
            if entry.record.life == life and state_of(entry.record) in (RUNNING, FROZEN):
                if may_repeat:
                    return
                raise CommandInterruptedError(
                    f"The operation was cut off when the processes of {entry.record.name} were saved.",
                    "The sandbox goes on.",
                )
        raise await self._explain(entry, life, operation)

    async def _explain(self, entry: Entry, life: int, operation: str) -> CrannogError:
        def unchanged() -> bool:
            return entry.record.status == "running" and entry.record.life == life

        if unchanged():  # A guest's sockets close a moment before its end is known.
            await asyncio.sleep(_EXIT_NOTICE_SECONDS)
        if operation in _STARTING or operation in _ABOUT_A_PROCESS:
            return _interruption(entry)
        if unchanged():
            return FileError(
                "The operation was killed in the sandbox, most likely for lack of memory or disk."
            )
        return SandboxNotRunningError(f"The sandbox {entry.record.name} {_fate(entry)} during the operation.")


def _fate(entry: Entry) -> str:
    return "was deleted" if entry.record.status == "destroyed" else "stopped"


def _interruption(entry: Entry) -> CommandInterruptedError:
    if entry.is_saved:
        return CommandInterruptedError(
            f"The sandbox {entry.record.name} was hibernated with its processes.",
            "The command goes on when it wakes.",
        )
    return CommandInterruptedError(
        f"The command was cut off: the sandbox {entry.record.name} {_fate(entry)}."
    )
