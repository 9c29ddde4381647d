"""Blobs in S3, or in whatever speaks it."""

import asyncio
import contextlib
import io
import os
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import IO, Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from crannog.model.errors import InvalidRequestError, NotFoundError, UnreachableError, from_os_error

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/[\w=+-][\w.=+-]*)*)/?", re.ASCII)
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_", "AWS_METADATA_ENDPOINT")
_PIECE = 1 << 20
_PART, _MAX_PARTS = 32 << 20, 10_000
_ABORT_SECONDS = 30


class S3Blobs:
    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):
            raise InvalidRequestError(
                "--storage takes s3://BUCKET or s3://BUCKET/FOLDER.",
                "Credentials and the endpoint go in the AWS_* variables.",
            )
        self._url = url
        endpoint = next(
            filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), ""
        )
        if endpoint and not re.match(r"https?://[^\s/@]+(/\S*)?\Z", endpoint):
            raise InvalidRequestError("AWS_ENDPOINT_URL is not an http:// or https:// URL without a login.")
        # Or the machine's own role at Amazon would be sought, and shown to another's server.
        if endpoint and not any(name.startswith(_CREDENTIALS) for name in os.environ):
            raise InvalidRequestError(
                f"There are no credentials for {endpoint}.",
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        with self._reporting():
            self._store = S3Store(
                match[1],
                prefix=match[2].strip("/") or None,
                config={"endpoint": endpoint} if endpoint else None,
                client_options={
                    "allow_http": endpoint.startswith("http://"),
                    "timeout": timedelta(minutes=5),
                },
                retry_config={"max_retries": 5},  # Its default of ten would keep a refusal waiting.
            )

    async def check(self) -> None:
        """Listing comes first, since some servers make a bucket that is written to."""
        await self.keys("checks")
        await self.put(key := f"checks/{secrets.token_hex(8)}", io.BytesIO(b"crannog"))
        await self.get(key, io.BytesIO())
        await self.delete(key)

    async def put(self, key: str, content: IO[bytes]) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        with self._reporting():
            if size > _PART:
                await self._put_in_parts(key, content, max(_PART, size // _MAX_PARTS + 1))
            else:
                await self._store.put_async(key, content, use_multipart=False)

    async def get(self, key: str, sink: IO[bytes]) -> None:
        """It goes on where a request broke off. The library does so only in a request's first minutes."""
        position, rest = 0, dict[str, Any]()
        with self._reporting():
            while True:
                try:
                    reply = await self._store.get_async(key, options=rest)  # type: ignore[arg-type]
                except FileNotFoundError:
                    raise NotFoundError(f"The storage has no {key}.") from None
                began, version = position, reply.meta["e_tag"]
                try:
                    async for piece in reply.stream(_PIECE):
                        await asyncio.to_thread(sink.write, piece)
                        position += len(piece)
                    return sink.flush()
                except BaseError:
                    if position == began:
                        raise
                rest = {"range": {"offset": position}, "if_match": version}

    async def delete(self, key: str) -> None:
        with self._reporting(), contextlib.suppress(FileNotFoundError):
            await self._store.delete_async(key)

    async def keys(self, folder: str) -> list[str]:
        with self._reporting():
            return [
                each["path"] async for batch in self._store.list(folder, chunk_size=1000) for each in batch
            ]

    async def _put_in_parts(self, key: str, content: IO[bytes], part: int) -> None:
        """The library aborts an upload whose source fails. If it were cancelled, its parts would stay."""
        given_up = asyncio.Event()

        async def parts() -> AsyncIterator[bytes]:
            while piece := await asyncio.to_thread(content.read, part):
                if given_up.is_set():
                    raise InterruptedError
                yield piece

        upload = asyncio.ensure_future(
            self._store.put_async(key, parts(), chunk_size=part, max_concurrency=4)
        )
        try:
            await asyncio.shield(upload)
        except asyncio.CancelledError:
            given_up.set()
            with contextlib.suppress(Exception):
                await asyncio.wait_for(upload, _ABORT_SECONDS)
            raise

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:
                raise from_os_error(error) from None
            # The rest of a reply may quote the credentials' id.
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            cause = code[1] if code else str(error).partition("\n")[0].partition("<")[0][:300]
            raise UnreachableError(f"The storage {self._url} failed: {cause}.") from None
