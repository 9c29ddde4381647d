"""A sandbox's files. Relative paths start at the image's WORKDIR, or else /workspace."""

from __future__ import annotations

import builtins
import io
import json
import os
import posixpath
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self

from crannog.model import codec, errors, wire
from crannog.model.files import FileEvent, FileInfo, GrepMatch
from crannog.model.units import Duration, parse_duration
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.http import AsyncResponse, read_frames
from crannog.sdk.aio.process import body_of
from crannog.sdk.arguments import Data
from crannog.sdk.command import LocalPath
from crannog.sdk.outage import Outage, lost
from crannog.sdk.paths import sandbox_path, with_query

Progress = Callable[[int, int], None]  # Bytes done, and bytes in all.


class AsyncFiles:
    def __init__(self, api: AsyncApi, sandbox: str, user: str | None = None) -> None:
        self._api = api
        self._sandbox = sandbox
        self._user = user

    def as_user(self, user: str | int) -> AsyncFiles:
        """The same files, with another user's rights."""
        return AsyncFiles(self._api, self._sandbox, str(user))

    async def read_bytes(self, path: LocalPath) -> bytes:
        outage = Outage(self._api.client, patient=False)
        while True:  # The caller has had nothing yet, so a read that is cut can begin again.
            content = io.BytesIO()
            try:
                async for piece in _pieces(self._api, self._url("", path), None):
                    content.write(piece)
                return content.getvalue()
            except ConnectionError as error:
                await runtime.sleep(outage.pause_after(error, was_connected=True))

    async def read_text(self, path: LocalPath, encoding: str = "utf-8", errors: str = "replace") -> str:
        return (await self.read_bytes(path)).decode(encoding, errors)

    async def read_stream(self, path: LocalPath) -> AsyncIterator[bytes]:
        async for piece in receive(self._api, self._url("", path)):
            yield bytes(piece)

    async def write(self, path: LocalPath, data: Data, *, mode: int | None = None) -> None:
        """Whole or not at all. It makes missing directories, and an existing file keeps its mode."""
        body = body_of(data)
        await self._api.call(
            "PUT", self._url("", path, mode=mode), body, repeatable=isinstance(body, memoryview)
        )

    async def list(self, path: LocalPath = ".") -> builtins.list[FileInfo]:
        return codec.convert(await self._api.call("GET", self._url("/list", path)), builtins.list[FileInfo])

    async def stat(self, path: LocalPath) -> FileInfo:
        """A link is described, not followed."""
        return codec.convert(await self._api.call("GET", self._url("/stat", path)), FileInfo)

    async def exists(self, path: LocalPath) -> bool:
        try:
            await self.stat(path)
        except errors.PathNotFoundError:
            return False
        return True

    async def mkdir(self, path: LocalPath) -> None:
        """With its parents. It is no error if it exists."""
        await self._api.call("POST", self._url("/mkdir", path), repeatable=True)

    async def move(self, source: LocalPath, target: LocalPath) -> None:
        await self._api.call("POST", self._url("/move", source, to=os.fspath(target)))

    async def remove(self, path: LocalPath, *, recursive: bool = False) -> None:
        await self._api.call("DELETE", self._url("", path, recursive=recursive))

    async def glob(self, pattern: str, path: LocalPath = ".") -> builtins.list[str]:
        """Absolute paths, sorted. `**` crosses directories."""
        return codec.convert(
            await self._api.call("GET", self._url("/glob", path, pattern=pattern)), builtins.list[str]
        )

    async def grep(
        self, pattern: str, path: LocalPath = ".", *, include: str = "*", ignore_case: bool = False
    ) -> builtins.list[GrepMatch]:
        """Lines that match a regular expression, in the text files whose names match `include`."""
        url = self._url("/grep", path, pattern=pattern, include=include, ignore_case=ignore_case)
        return codec.convert(await self._api.call("GET", url), builtins.list[GrepMatch])

    async def watch(
        self, path: LocalPath = ".", *, recursive: bool = True, timeout: Duration | None = None
    ) -> AsyncWatch:
        """Every change from the moment that this returns, until it is closed or `timeout` has passed."""
        deadline = None if timeout is None else time.monotonic() + parse_duration(timeout)
        url = self._url("/watch", path, recursive=recursive)
        return AsyncWatch(self._api, await self._api.open("GET", url, frames=True), deadline)

    async def upload(self, local: LocalPath, remote: LocalPath, *, progress: Progress | None = None) -> None:
        """A directory merges into `remote`. A file becomes `remote`, or goes in it if that is a directory."""
        from crannog.model.pack import pack, walk

        source = os.path.abspath(os.path.expanduser(local))
        try:
            os.stat(source)
            chunks = pack(source)
            if progress:
                sizes = (status.st_size for *_, status in walk(source) if stat.S_ISREG(status.st_mode))
                chunks = _reporting(chunks, await runtime.in_thread(lambda: sum(sizes)), progress)
            url = self._url("/archive", remote, name=os.path.basename(source))
            await self._api.call("PUT", url, runtime.from_blocking(chunks))
        except OSError as error:
            raise errors.from_os_error(error, source) from None

    async def download(
        self, remote: LocalPath, local: LocalPath, *, progress: Progress | None = None
    ) -> None:
        """As `upload`, the other way. Whatever the sandbox sends, nothing is written outside `local`."""
        from crannog.model.unpack import unpack

        target, name = os.path.expanduser(local), posixpath.basename(os.fspath(remote).rstrip("/"))
        if not target:
            raise errors.InvalidRequestError("The path to download to is an empty string.")
        # The sandbox decides what `remote` is, so a directory's files are not mixed with others unasked.
        merge = os.fspath(remote).endswith("/") or name in (".", os.path.basename(os.path.abspath(target)))
        chunks = receive(self._api, self._url("/archive", remote, measure=bool(progress)), progress)
        try:
            await runtime.to_blocking(chunks, lambda blocking: unpack(blocking, target, name, merge))
        except OSError as error:
            raise errors.from_os_error(error, target) from None

    def _url(self, action: str, path: LocalPath, **query: Any) -> str:
        return with_query(
            f"{sandbox_path(self._sandbox)}/files{action}", path=os.fspath(path), user=self._user, **query
        )


class AsyncWatch:
    """Iterate for changes. Close it, or use it as a context manager."""

    def __init__(self, api: AsyncApi, response: AsyncResponse, deadline: float | None) -> None:
        self._api = api
        self._response = response
        self._frames = read_frames(response)
        response.deadline = deadline

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FileEvent:
        try:
            async for kind, data in self._frames:
                if kind == wire.EVENT and (event := codec.decode(data, FileEvent)).type != "ready":
                    return event
        except ConnectionError as error:
            raise lost(self._api.client, error) from None
        except TimeoutError:
            pass
        raise StopAsyncIteration

    def close(self) -> None:
        self._response.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


async def receive(
    api: AsyncApi, url: str, progress: Progress | None = None
) -> AsyncIterator[bytes | memoryview]:
    try:
        async for piece in _pieces(api, url, progress):
            yield piece
    except ConnectionError as error:
        raise lost(api.client, error) from None


async def _pieces(api: AsyncApi, url: str, progress: Progress | None) -> AsyncIterator[bytes | memoryview]:
    done = total = kind = 0
    async for kind, data in read_frames(await api.open("GET", url, frames=True)):
        if kind == wire.DATA:
            yield data
            done += len(data)
        elif kind == wire.EVENT and progress:
            total = json.loads(bytes(data))["size"]
        if progress:
            progress(total if kind == wire.END else min(done, total), total)
    if kind != wire.END:  # A proxy may finish a reply that the server did not.
        raise ConnectionAbortedError("the stream ended early")


def _reporting(chunks: Iterator[bytes], total: int, progress: Progress) -> Iterator[bytes]:
    done = 0
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        progress(min(done, total), total)
    progress(total, total)
