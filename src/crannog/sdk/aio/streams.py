"""A command's streams as plain frames, picked up again by offset when a connection breaks."""

from __future__ import annotations

import contextlib
import json
import os
import time

from crannog.model import errors, wire
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.http import read_frames
from crannog.sdk.outage import Outage, lost
from crannog.sdk.paths import process_path, sandbox_path, with_query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable

    from crannog.sdk.aio.http import Body

_KILL = 9
_HURRIED_SECONDS = 3


def new_process_id() -> str:
    return os.urandom(6).hex()


class AsyncOutput:
    """Iterate for (kind, bytes). `offset`, `dropped` and at last `ending` are kept up to date meanwhile."""

    def __init__(
        self, api: AsyncApi, sandbox: str, process_id: str, offset: int = 0, follow: bool = True
    ) -> None:
        self.id = process_id
        self.offset = offset
        self.dropped = 0
        self.restarted = False
        self._has_started = False
        self.backlog_end = 0  # Output before this offset was written before the stream was opened.
        self.ending: wire.Json = {}
        self.on_start: Callable[[], None] = lambda: None  # From then on, the process exists.
        self._api = api
        self._sandbox = sandbox
        self._follow = follow
        self._command: bytes | None = None
        self._stdin: Body | None = None
        self._input_error: Exception | None = None
        self._feeding: runtime.Background | None = None

    @classmethod
    def of_new_command(cls, api: AsyncApi, sandbox: str, spec: wire.Json, stdin: Body | None) -> AsyncOutput:
        """The command starts when the iteration does."""
        output = cls(api, sandbox, new_process_id())
        output._command = json.dumps(spec | {"id": output.id, "stdin": stdin is not None}).encode()
        output._stdin = stdin
        return output

    @property
    def path(self) -> str:
        return process_path(self._sandbox, self.id)

    async def signal(self, number: int, *, hurried: bool = True) -> None:
        """Someone who has pressed Ctrl+C is `hurried`, and does not wait for a server to come back."""
        client = self._api.client
        deadline = time.monotonic() + _HURRIED_SECONDS if hurried and client.server else None
        body = b'{"signal": %d}' % number
        try:
            await self._api.call(
                "POST", f"{self.path}/signal", body, repeatable=number == _KILL, deadline=deadline
            )
        except TimeoutError as error:
            raise lost(client, error) from None

    async def __aiter__(self) -> AsyncIterator[wire.Frame]:
        outage = Outage(self._api.client, patient=True)
        try:
            while not self.ending:
                try:
                    async for kind, data in await self._open():
                        if kind <= wire.STDERR:
                            self.offset += len(data)
                            outage.end()
                            yield kind, data
                        else:
                            self._take_message(kind, data)
                    if not self.ending:
                        raise ConnectionAbortedError("the stream ended early")
                except ConnectionError as error:
                    await runtime.sleep(outage.pause_after(error, was_connected=True))
        finally:
            if self._feeding:
                self._feeding.abandon()
        if self._input_error:
            raise self._input_error

    async def _open(self) -> AsyncIterator[wire.Frame]:
        if self._command:
            path = f"{sandbox_path(self._sandbox)}/exec"
            response = await self._api.open(
                "POST", path, self._command, frames=True, repeatable=True, patient=True
            )
        else:
            path = with_query(f"{self.path}/output", offset=self.offset, follow=self._follow)
            try:
                response = await self._api.open("GET", path, frames=True, patient=self._has_started)
            except errors.ProcessNotFoundError:
                if self._has_started:
                    raise errors.cut_off() from None
                raise
        self.restarted |= response.restarted
        return read_frames(response)

    def _take_message(self, kind: int, data: bytes | memoryview) -> None:
        message = json.loads(bytes(data))
        if kind == wire.END:
            self.ending = message
            return
        self.offset, self.backlog_end = message["offset"], self.backlog_end or message["end"]
        self.dropped += message["dropped"]
        self._command, self._has_started = None, True
        self.on_start()
        if self._stdin is not None and not self._feeding:
            self._feeding = runtime.Background(self._feed)

    async def _feed(self) -> None:
        from crannog.sdk.aio.feed import AsyncFeed

        try:
            await AsyncFeed(self._api, self.path).write(self._stdin or b"", close=True)
        except (errors.ConflictError, errors.CommandInterruptedError):
            pass  # A command need not read all its input.
        except Exception as error:
            self._input_error = error
            with contextlib.suppress(errors.CrannogError):
                # Or it would take a part of its input for the whole, or wait for ever.
                await self.signal(_KILL, hurried=False)
