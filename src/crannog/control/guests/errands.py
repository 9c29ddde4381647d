"""Commands that the daemon runs in a sandbox for its own purposes."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple

from crannog.control.grants.grants import Grants
from crannog.control.nodes.fleet import Fleet
from crannog.control.sandboxes.registry import Entry
from crannog.model import wire
from crannog.model.commands import ProcessInfo
from crannog.model.errors import CrannogError, cut_off
from crannog.providers.guest_client import GuestCall, GuestGoneError, in_pieces, read_error, validated

MAX_OUTPUT = 64 * 1024
_GRACE_SECONDS = 20


class Outcome(NamedTuple):
    """`output` is the end of both streams. `failure` is None if it exited with 0."""

    output: str
    failure: str | None


class Errands:
    def __init__(self, fleet: Fleet, grants: Grants) -> None:
        self._fleet = fleet
        self._grants = grants

    async def run(
        self,
        entry: Entry,
        command: str | list[str],
        timeout: float,
        on_output: Callable[[bytes], None] | None = None,
        **details: object,
    ) -> Outcome:
        """The guest must be running. A `timeout` of 0 is none."""
        request: dict[str, object] = {
            "id": secrets.token_hex(6),
            "command": command,
            "timeout": timeout or None,
            "unlisted": True,
        }
        request |= {"variables": self._grants.variables(entry.record), "follow": True, **details}
        return await self._follow(entry, "start", request, timeout and timeout + _GRACE_SECONDS, on_output)

    async def output_of(self, entry: Entry, process_id: str) -> str:
        request = {"id": process_id, "offset": -MAX_OUTPUT, "follow": False}
        return (await self._follow(entry, "output", request, _GRACE_SECONDS)).output

    async def ask(self, entry: Entry, operation: str, arguments: dict[str, object]) -> ProcessInfo | None:
        """None if the guest does not answer."""
        variables = self._grants.variables(entry.record) if operation == "start" else {}
        return await GuestCall.ask_briefly(
            lambda: self._fleet.connect(entry.id),
            operation,
            arguments | {"variables": variables},
            ProcessInfo,
        )

    async def write(self, entry: Entry, path: str, content: bytes, user: str | None) -> None:
        await self.on_files(entry, "write", in_pieces(content), path=path, user=user)

    async def on_files(
        self, entry: Entry, operation: str, content: AsyncIterator[bytes] | None = None, **arguments: object
    ) -> None:
        async with self.calling(entry, operation, arguments) as call:
            if content:
                await call.upload(content)
            await call.result(object)

    @contextlib.asynccontextmanager
    async def calling(
        self, entry: Entry, operation: str, arguments: dict[str, object]
    ) -> AsyncIterator[GuestCall]:
        try:
            with GuestCall(self._fleet.connect(entry.id)) as call:
                await call.begin(operation, arguments)
                yield call
        except CrannogError:  # A missing path is an OSError too.
            raise
        except (OSError, GuestGoneError):
            raise cut_off() from None

    async def is_listening(self, entry: Entry, port: int) -> bool:
        try:
            async with asyncio.timeout(_GRACE_SECONDS):
                with GuestCall(self._fleet.connect(entry.id)) as call:
                    await call.begin("tunnel", {"port": port})
                    (await call.take_stream()).close()
        except (OSError, CrannogError, GuestGoneError):
            return False
        return True

    async def _follow(
        self,
        entry: Entry,
        operation: str,
        request: Mapping[str, object],
        patience: float,
        on_output: Callable[[bytes], None] | None = None,
    ) -> Outcome:
        output = b""
        try:
            async with asyncio.timeout(patience or None):
                with GuestCall(self._fleet.connect(entry.id)) as call:
                    await call.begin(operation, dict(request))
                    last = wire.DATA
                    while last < wire.END:
                        frames = await call.receive()
                        output += (news := b"".join(data for kind, data in frames if kind <= wire.STDERR))
                        if on_output:
                            on_output(news)
                            await asyncio.sleep(0)  # A guest that always has more must not hold the loop.
                        output, (last, payload) = output[-MAX_OUTPUT:], frames[-1]
            if last == wire.ERROR:
                raise read_error(payload)
            failure = ending_of(validated(payload, ProcessInfo))
        except CrannogError as error:
            failure = f"could not start ({error.message.rstrip('.')})"
        except (OSError, GuestGoneError):
            failure = "was cut off"
        return Outcome(output.decode(errors="replace"), failure)


def ending_of(process: ProcessInfo) -> str | None:
    if process.reason == "timeout":
        return "took too long"
    if process.reason:
        return f"ended: {process.reason.replace('_', ' ')}"
    return f"exited with {process.exit_code}" if process.exit_code else None
