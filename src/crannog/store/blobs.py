"""Large files that outlive any one node: in object storage, or else in the server's own directory."""

import asyncio
import contextlib
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import IO, Protocol

from crannog.model.errors import NotFoundError, from_os_error
from crannog.model.whole_file import replacing

BLOBS = "blobs"  # In the server's directory.


class Blobs(Protocol):
    """A key is a path of plain names, such as `kubernetes/sb-0123`."""

    async def put(self, key: str, content: IO[bytes]) -> None:
        """Of a file that can seek, from its start. Whole and durable when it returns, or not at all."""

    async def get(self, key: str, sink: IO[bytes]) -> None:
        """Raises NotFoundError."""

    async def delete(self, key: str) -> None:
        """It is no error if there is none."""

    async def keys(self, folder: str) -> list[str]: ...


class DirectoryBlobs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._writers: Counter[Path] = Counter()  # For each folder.

    async def put(self, key: str, content: IO[bytes]) -> None:
        path = self._directory / key

        def write() -> None:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                stack.callback(os.close, parent := os.open(path.parent, os.O_RDONLY))
                with (
                    replacing(parent, path.name) as descriptor,
                    open(descriptor, "wb", closefd=False) as file,
                ):
                    content.seek(0)
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.fsync(descriptor)
                os.fsync(parent)

        self._writers[path.parent] += 1
        try:
            await asyncio.to_thread(write)
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            self._writers -= Counter([path.parent])

    async def get(self, key: str, sink: IO[bytes]) -> None:
        def read() -> None:
            with open(self._directory / key, "rb") as file:
                shutil.copyfileobj(file, sink)
            sink.flush()

        try:
            await asyncio.to_thread(read)
        except FileNotFoundError:
            raise NotFoundError(f"The storage has no {key}.") from None
        except OSError as error:
            raise from_os_error(error) from None

    async def delete(self, key: str) -> None:
        """A folder goes with its last key, as in a bucket."""
        path = self._directory / key
        await asyncio.to_thread(path.unlink, missing_ok=True)
        if path.parent not in self._writers:
            with contextlib.suppress(OSError):
                path.parent.rmdir()

    async def keys(self, folder: str) -> list[str]:
        files = (self._directory / folder).rglob("[!.]*")
        return [str(path.relative_to(self._directory)) for path in files if path.is_file()]

    async def move_to(self, other: Blobs) -> None:
        for key in await self.keys(""):
            with open(self._directory / key, "rb") as file:
                await other.put(key, file)
            await self.delete(key)
