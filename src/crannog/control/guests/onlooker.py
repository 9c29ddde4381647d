"""Looks into a sandbox that runs. Unlike a use, it neither wakes it nor moves it to a newer profile."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, TypeVar

from crannog.control.lifecycle.transitions import not_usable
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model import wire
from crannog.model.commands import ProcessInfo
from crannog.model.errors import CrannogError, SandboxNotRunningError, UnreachableError
from crannog.providers.guest_client import GuestCall, GuestGoneError, read_error, validated

T = TypeVar("T")

_SECONDS = 20
_MAX_COMPLAINT = 500


class Output(NamedTuple):
    """`exit_code` is None if there was more than the limit."""

    data: bytes
    complaint: str
    exit_code: int | None


class Onlooker:
    def __init__(self, registry: Registry, fleet: Fleet) -> None:
        self._registry = registry
        self._fleet = fleet

    async def find_running(self, principal: Principal, reference: str) -> Entry:
        entry = self._registry.find(principal, reference)
        if entry.record.status == "running":
            await self._fleet.of(entry.record).until_online(0)
            async with entry.lock:  # A pause may be about to begin.
                pass
        if entry.is_over:
            raise not_usable(entry.record)
        if entry.record.status != "running":
            raise SandboxNotRunningError(
                f"The sandbox {entry.record.name} is {entry.record.status}, and looking does not wake it."
            )
        return entry

    async def ask(self, entry: Entry, operation: str, arguments: dict[str, Any], kind: type[T]) -> T:
        async with self._calling(entry, operation, arguments) as call:
            return await call.result(kind)

    async def read(self, entry: Entry, path: str, limit: int) -> bytes:
        """Of a longer file, somewhat more than `limit`."""
        async with self._calling(entry, "read", {"path": path}) as call:
            return (await _gather(call, limit))[0]

    async def run(self, entry: Entry, command: list[str], limit: int, user: str | None = None) -> Output:
        """The command gets none of the sandbox's variables, and is not listed among its processes."""
        request = {"id": secrets.token_hex(6), "command": command, "user": user}
        details = {"timeout": _SECONDS, "follow": True, "unlisted": True}
        async with self._calling(entry, "start", request | details) as call:
            data, complaint, end = await _gather(call, limit)
        if end is None:
            await self.ask(entry, "signal", {"id": request["id"], "signal": 9}, object)
            return Output(data[:limit], "", None)
        process = validated(end, ProcessInfo)
        cause = (process.reason or "").replace("_", " ") or complaint.decode(errors="replace").strip()
        return Output(data, cause, process.exit_code or 0)

    @contextlib.asynccontextmanager
    async def _calling(
        self, entry: Entry, operation: str, arguments: dict[str, Any]
    ) -> AsyncIterator[GuestCall]:
        try:
            async with asyncio.timeout(2 * _SECONDS):
                with GuestCall(self._fleet.connect(entry.id)) as call:
                    await call.begin(operation, arguments)
                    yield call
        except (OSError, GuestGoneError) as error:
            if isinstance(error, CrannogError):  # A missing path is both.
                raise
            raise UnreachableError(f"The sandbox {entry.record.name} stopped, or did not answer.") from None


async def _gather(call: GuestCall, limit: int) -> tuple[bytes, bytes, bytes | None]:
    """Its data, the start of its standard error, and its last frame unless it passed the limit."""
    data, complaint = bytearray(), b""
    while True:
        for kind, payload in await call.receive():
            if kind == wire.ERROR:
                raise read_error(payload)
            if kind == wire.END:
                return bytes(data), complaint, bytes(payload)
            if kind == wire.STDERR:
                complaint = (complaint + payload)[:_MAX_COMPLAINT]
            elif kind == wire.DATA:
                data += payload
                if len(data) > limit:
                    return bytes(data), complaint, None
