"""Blobs in S3, or in whatever speaks it."""

import asyncio
import contextlib
import io
import os
import re
import secrets
from collections.abc import Iterator
from datetime import timedelta
from typing import IO

from obstore.exceptions import BaseError
from obstore.store import S3Store

from crannog.model.errors import InvalidRequestError, NotFoundError, UnreachableError, from_os_error

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/[\w=+-][\w.=+-]*)*)/?", re.ASCII)
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_", "AWS_METADATA_ENDPOINT")
_PIECE = 1 << 20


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
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
            )

    async def check(self) -> None:
        """Listing comes first, since some servers make a bucket that is written to."""
        await self.keys("checks")
        await self.put(key := f"checks/{secrets.token_hex(8)}", io.BytesIO(b"crannog"))
        await self.get(key, io.BytesIO())
        await self.delete(key)

    async def put(self, key: str, content: IO[bytes]) -> None:
        content.seek(0)
        with self._reporting():
            await self._store.put_async(key, content, chunk_size=32 << 20, max_concurrency=4)

    async def get(self, key: str, sink: IO[bytes]) -> None:
        with self._reporting():
            try:
                reply = await self._store.get_async(key)
            except FileNotFoundError:
                raise NotFoundError(f"The storage has no {key}.") from None
            async for piece in reply.stream(_PIECE):
                await asyncio.to_thread(sink.write, piece)
            sink.flush()

    async def delete(self, key: str) -> None:
        with self._reporting(), contextlib.suppress(FileNotFoundError):
            await self._store.delete_async(key)

    async def keys(self, folder: str) -> list[str]:
        with self._reporting():
            return [
                each["path"] async for batch in self._store.list(folder, chunk_size=1000) for each in batch
            ]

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
