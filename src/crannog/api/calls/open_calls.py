"""Calls that last: each ends when its client leaves, or when its caller may no longer make it."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from crannog.model.errors import CrannogError, ForbiddenError, UnauthenticatedError

_GRACE_SECONDS = 0.05  # Quick calls are spared the listening task.


class OpenCalls:
    def __init__(self) -> None:
        self.calls: set[OpenCall] = set()

    def review(self) -> None:
        """After keys, members, teams or shares have changed, and as time passes."""
        for call in list(self.calls):
            try:
                call.check()
            except (UnauthenticatedError, ForbiddenError) as error:
                call.end(error)
            except CrannogError:
                pass  # Its sandbox has gone, which the call finds out itself.


class OpenCall:
    """A block that is ended by raising in it. With `receive`, that includes ClientDisconnect."""

    def __init__(self, among: OpenCalls, check: Callable[[], object], receive: Receive | None = None) -> None:
        self.check = check
        self._among = among
        self._receive = receive
        self._task: asyncio.Task[Any] | None = asyncio.current_task()
        self._listening: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._cause: Exception | None = None

    def __enter__(self) -> None:
        self._among.calls.add(self)
        if self._receive:
            self._listening = asyncio.get_running_loop().call_later(
                _GRACE_SECONDS, self._listen, self._receive
            )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._among.calls.discard(self)
        if self._listening:
            self._listening.cancel()
        if self._cause and self._task and kind is asyncio.CancelledError:
            self._task.uncancel()
            raise self._cause

    def end(self, cause: Exception) -> None:
        if self._task and not self._cause:
            self._cause = cause
            self._task.cancel()

    def _listen(self, receive: Receive) -> None:
        async def listen() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self.end(ClientDisconnect())

        self._listening = asyncio.create_task(listen())
