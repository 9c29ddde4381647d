"""Work inside a sandbox: wakes it, carries an operation to its guest, and explains a broken stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

from crannog.control.admission import Admission
from crannog.control.lifecycle import Lifecycle
from crannog.control.principal import Principal
from crannog.control.registry import Entry, Registry
from crannog.model import wire
from crannog.model.errors import (
    CommandInterruptedError,
    CrannogError,
    FileError,
    SandboxNotFoundError,
    SandboxNotRunningError,
    UnreachableError,
)
from crannog.providers.base import Provider
from crannog.providers.guest_client import GuestCall, GuestGoneError, read_error

T = TypeVar("T")

_ABOUT_A_PROCESS = {"output", "input", "describe", "signal", "resize"}
_MAY_WRITE = {"start", "write", "upload"}
_EXIT_NOTICE_SECONDS = 0.2


class Guests:
    def __init__(
        self, registry: Registry, lifecycle: Lifecycle, provider: Provider, admission: Admission
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._provider = provider
        self._admission = admission

    async def call(
        self,
        principal: Principal,
        reference: str,
        operation: str,
        arguments: dict[str, Any],
        kind: type[T],
        upload: AsyncIterator[bytes] | None = None,
    ) -> T:
        entry = await self._ready(principal, reference, operation)
        generation = entry.record.generation
        try:
            with self._connect(entry) as call:
                await call.begin(operation, arguments)
                if upload:
                    await call.upload(upload)
                return await call.result(kind)
        except GuestGoneError:
            raise await self._explain(entry, generation, operation) from None

    async def stream(
        self, principal: Principal, reference: str, operation: str, arguments: dict[str, Any]
    ) -> "AsyncIterator[list[wire.Frame]]":
        """Batches of frames, up to and with END. An ERROR frame is raised."""
        entry = await self._ready(principal, reference, operation)
        generation = entry.record.generation
        try:
            with self._connect(entry) as call:
                await call.begin(operation, arguments)
                while True:
                    frames = await call.receive()
                    last, payload = frames[-1]
                    if last == wire.ERROR:
                        if frames[:-1]:
                            yield frames[:-1]
                        raise read_error(payload)
                    yield frames
                    if last == wire.END:
                        return
        except GuestGoneError:
            raise await self._explain(entry, generation, operation) from None

    async def _ready(self, principal: Principal, reference: str, operation: str) -> Entry:
        entry = self._registry.find(principal, reference)
        if operation in _ABOUT_A_PROCESS and entry.record.status != "running":
            raise _interruption(entry)
        if entry.record.status == "destroyed":
            raise SandboxNotFoundError(f"The sandbox {entry.record.name} was deleted.")
        if operation in _MAY_WRITE:
            self._admission.require_disk()
        if entry.record.status != "running" or entry.lock.locked():
            await self._lifecycle.wake(entry)
        return entry

    @contextlib.contextmanager
    def _connect(self, entry: Entry) -> Iterator[GuestCall]:
        try:
            stream = self._provider.connect(entry.id)
        except BlockingIOError:
            raise UnreachableError(f"The sandbox {entry.record.name} has too many calls waiting.") from None
        except (ConnectionError, FileNotFoundError):
            raise GuestGoneError from None
        with GuestCall(stream) as call:
            yield call

    async def _explain(self, entry: Entry, generation: int, operation: str) -> CrannogError:
        def unchanged() -> bool:
            return entry.record.status == "running" and entry.record.generation == generation

        if unchanged():  # A guest's sockets close a moment before its end is known.
            await asyncio.sleep(_EXIT_NOTICE_SECONDS)
        if operation == "start" or operation in _ABOUT_A_PROCESS:
            return _interruption(entry)
        if unchanged():
            return FileError(
                "The operation was killed in the sandbox, most likely for lack of memory or disk."
            )
        return SandboxNotRunningError(f"The sandbox {entry.record.name} {_fate(entry)} during the operation.")


def _fate(entry: Entry) -> str:
    return "was deleted" if entry.record.status == "destroyed" else "stopped"


def _interruption(entry: Entry) -> CommandInterruptedError:
    return CommandInterruptedError(
        f"The command was cut off: the sandbox {entry.record.name} {_fate(entry)}."
    )
