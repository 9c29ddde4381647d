"""The handle of a session."""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Self

from crannog.model import codec, errors, wire
from crannog.model.sandbox import SandboxInfo, SandboxSpec
from crannog.model.sessions import Message, SessionEvent, SessionInfo, SessionSpec, TaskSpec, Turn
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.http import read_frames
from crannog.sdk.client import Client
from crannog.sdk.outage import Outage
from crannog.sdk.paths import named_path, with_query
from crannog.sdk.specs import only_once, sandbox_spec

if TYPE_CHECKING:
    from crannog.sdk.aio.sandbox import AsyncSandbox


class AsyncSession:
    """A conversation with an agent. It keeps its reference while its sandbox sleeps or is replaced.

    Leaving its `with` block ends it.
    """

    def __init__(self, api: AsyncApi, described: object) -> None:
        self.last_seen = codec.convert(described, SessionInfo)
        self.id = self.last_seen.id
        self.name = self.last_seen.name
        self._api = api
        self._path = named_path("session", self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @classmethod
    async def start(
        cls,
        agent: str,
        *,
        name: str | None = None,
        task: bool = False,
        keep: bool = False,
        client: Client | None = None,
        **sandbox: Any,
    ) -> Self:
        """Other keywords are those of `Sandbox.create`. With `task` it ends after one turn, as below."""
        api = api_of(client)
        body = codec.encode(SessionSpec(agent, name, await _prepared(api, sandbox), task, keep))
        return cls(api, await api.call("POST", "/v1/sessions", body, headers=only_once(), repeatable=True))

    @staticmethod
    async def task(
        agent: str,
        text: str,
        *,
        name: str | None = None,
        keep: bool = False,
        client: Client | None = None,
        **sandbox: Any,
    ) -> Turn:
        """A session of one turn, and its result. Its sandbox is deleted afterwards, unless you `keep` it."""
        api = api_of(client)
        body = codec.encode(TaskSpec(agent, text, name, await _prepared(api, sandbox), keep))
        reply = await api.call(
            "POST", "/v1/tasks?wait=true", body, headers=only_once(), repeatable=True, patient=True
        )
        return codec.convert(reply, Turn)

    @classmethod
    async def get(cls, id_or_name: str, *, client: Client | None = None) -> Self:
        api = api_of(client)
        return cls(api, await api.call("GET", named_path("session", id_or_name)))

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[Self]:
        api = api_of(client)
        return [cls(api, item) for item in await api.call("GET", "/v1/sessions?limit=10000")]

    async def info(self) -> SessionInfo:
        return await self._change("GET", self._path)

    async def send(self, text: str, *, wait: bool = True, provider: str | None = None) -> Turn:
        """Queues a message, and returns its turn once that has ended. One that failed is a result too."""
        body = codec.encode(Message(text, os.urandom(12).hex(), provider))
        url = with_query(f"{self._path}/messages", wait=wait)
        return codec.convert(await self._api.call("POST", url, body, repeatable=True, patient=wait), Turn)

    async def turn(self, number: int, *, wait: bool = False) -> Turn:
        url = with_query(f"{self._path}/turns/{number:d}", wait=wait)
        return codec.convert(await self._api.call("GET", url, patient=wait), Turn)

    async def events(
        self, after: int = 0, *, turn: int | None = None, follow: bool = False
    ) -> AsyncIterator[SessionEvent]:
        """Those after an id, in order. With `follow` it goes on until the turn, or else the session, ends."""
        outage = Outage(self._api.client, patient=True)
        while True:
            url = with_query(f"{self._path}/events", after=after, turn=turn, follow=follow)
            try:
                async for kind, data in read_frames(
                    await self._api.open("GET", url, frames=True, patient=True)
                ):
                    if kind == wire.END:
                        return
                    event = codec.decode(data, SessionEvent)
                    after = event.id
                    outage.end()
                    yield event
                raise ConnectionAbortedError("the stream ended early")
            except ConnectionError as error:
                await runtime.sleep(outage.pause_after(error, was_connected=True))

    async def cancel(self, turn: int | None = None) -> None:
        """One turn, or else the one in progress and all that are queued. It returns when they have ended."""
        await self._api.call("POST", with_query(f"{self._path}/cancel", turn=turn), repeatable=bool(turn))

    async def sandbox(self) -> AsyncSandbox:
        """The one that it has now, woken or made if need be."""
        from crannog.sdk.aio.sandbox import AsyncSandbox

        reply = await self._api.call("POST", f"{self._path}/sandbox", repeatable=True)
        return AsyncSandbox(self._api, codec.convert(reply, SandboxInfo))

    async def checkpoint(self) -> SessionInfo:
        """Now, and not only when it has been idle."""
        return await self._change("POST", f"{self._path}/checkpoint")

    async def end(self, *, keep: bool = False) -> SessionInfo:
        """Its events stay, and so do its files: as a snapshot, or with `keep` in its stopped sandbox."""
        return await self._change("POST", with_query(f"{self._path}/end", keep=keep))

    async def delete(self) -> None:
        """With its events, sandbox and checkpoint. It is no error if it is gone already."""
        with contextlib.suppress(errors.SessionNotFoundError):
            await self._api.call("DELETE", self._path, repeatable=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(errors.SessionNotFoundError):
            await self.end()

    async def _change(self, method: str, url: str) -> SessionInfo:
        self.last_seen = codec.convert(await self._api.call(method, url, repeatable=True), SessionInfo)
        return self.last_seen


async def _prepared(api: AsyncApi, keywords: dict[str, Any]) -> SandboxSpec:
    from crannog.sdk.aio.image import prepare_image

    spec = sandbox_spec(**keywords)
    await prepare_image(api, spec)
    return spec
