"""Archives that setups copy into sandboxes. Only a guest ever reads their entries."""

import asyncio
import hashlib
import secrets
import tempfile
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from crannog.control.identity import server_of
from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.control.resources.quotas import Quotas
from crannog.model import wire
from crannog.model.errors import (
    FileError,
    NotFoundError,
    TooLargeError,
    from_os_error,
)
from crannog.model.profiles import UPLOADED, UploadInfo
from crannog.model.units import format_bytes
from crannog.store.blobs import Blobs, DirectoryBlobs
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.templates import UploadRecord

MAX_UPLOAD = 4 << 30
MAX_UPLOADS = 10_000
UNUSED_SECONDS = 86400

_MAX_ALIASES = 100
_SWEEP_SECONDS = 600
_INPUT = 256 << 10
_GZIP = b"\x1f\x8b"


class Uploads:
    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        quotas: Quotas,
        admission: Admission,
        home: Path,
        clock: Callable[[], float],
    ) -> None:
        # Each gives the workspaces and names of uploads that must be kept.
        self.users: list[Callable[[], Iterable[tuple[str, str]]]] = []
        self._litter: list[str] = []
        # Before the catalog's own listener, which forgets them.
        store.on_workspace_dropped.append(
            lambda workspace: self._litter.extend(each.key for each in self._catalog.of(workspace))
        )
        self._catalog = Catalog(store, UploadRecord)
        self._store = store
        self._blobs = blobs
        self._quotas = quotas
        self._admission = admission
        self._home = home
        self._clock = clock
        self._swept_at = clock()
        self._arriving: Counter[str] = Counter()
        quotas.bytes_in_uploads = self._bytes_of

    async def store(self, principal: Principal, archive: AsyncIterator[bytes]) -> UploadInfo:
        workspace, digest, size = principal.workspace, hashlib.sha256(), 0
        if len(self._catalog.of(workspace)) >= MAX_UPLOADS:
            raise TooLargeError(f"A workspace can have {MAX_UPLOADS:,} uploads.")
        try:
            with tempfile.TemporaryFile(dir=self._home) as spool:
                async for chunk in archive:
                    check_size(size + len(chunk))
                    self._admission.require_disk()
                    self._quotas.admit_snapshot(workspace, len(chunk))
                    self._arriving[workspace] += len(chunk)
                    size += len(chunk)
                    digest.update(chunk)
                    spool.write(chunk)
                name = UPLOADED + digest.hexdigest()
                # Recorded first, so that a sweep finds whatever a crash leaves.
                record = self._catalog.get(workspace, name) or UploadRecord(
                    **stamp(principal, name, self._clock()),
                    key=self._folder() + secrets.token_hex(16),
                    size=size,
                    wanted_at=0,
                )
                self._change(record, wanted_at=self._clock())
                await self._blobs.put(record.key, spool)
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            self._arriving[workspace] -= size
        self._change(record, is_whole=True)
        return UploadInfo(name, size)

    def call_it(self, workspace: str, name: str, alias: str) -> None:
        record = self.require(workspace, name)
        if earlier := self._by_alias(workspace, alias):
            self._change(earlier, aliases=tuple(each for each in earlier.aliases if each != alias))
        self._change(record, aliases=(*record.aliases, alias)[-_MAX_ALIASES:])

    def named(self, workspace: str, alias: str) -> str | None:
        """What is found is kept for a while longer, since the asker will rely on it."""
        if record := self._by_alias(workspace, alias):
            self._change(record, wanted_at=self._clock())
        return record.name if record else None

    def require(self, workspace: str, name: str) -> UploadRecord:
        if (record := self._catalog.get(workspace, name)) and record.is_whole:
            return record
        raise NotFoundError(f"There is no upload {name!r}.", "Give `copy` the files' path again.")

    async def tar_stream(self, workspace: str, name: str) -> AsyncGenerator[bytes]:
        with tempfile.TemporaryFile(dir=self._home) as spool:
            await self._blobs.get(self.require(workspace, name).key, spool)
            spool.seek(0)
            is_compressed = spool.read(len(_GZIP)) == _GZIP
            spool.seek(0)
            try:
                for piece in _inflated(spool) if is_compressed else iter(lambda: spool.read(wire.CHUNK), b""):
                    if piece:
                        yield piece
                    await asyncio.sleep(0)
            except (OSError, EOFError, zlib.error) as error:
                raise FileError(f"The archive cannot be read: {error}.") from None

    async def sweep(self) -> None:
        """Drops those that nothing has used or asked for in a while."""
        if (now := self._clock()) - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = now
            used = {each for user in self.users for each in user()}
            for record in self._catalog:
                if (record.workspace, record.name) not in used and now - record.wanted_at > UNUSED_SECONDS:
                    self._catalog.remove(record)
                    self._litter.append(record.key)
        while self._litter:
            # A restored store names the original's uploads, and may share its bucket.
            if isinstance(self._blobs, DirectoryBlobs) or self._litter[0].startswith(self._folder()):
                await self._blobs.delete(self._litter[0])
            del self._litter[0]

    def _folder(self) -> str:
        return f"uploads/{server_of(self._store).id}/"

    def _by_alias(self, workspace: str, alias: str) -> UploadRecord | None:
        return next((each for each in self._catalog.of(workspace) if alias in each.aliases), None)

    def _bytes_of(self, workspace: str) -> int:
        return self._arriving[workspace] + sum(each.size for each in self._catalog.of(workspace))

    def _change(self, record: UploadRecord, **changes: object) -> None:
        for field, value in changes.items():
            setattr(record, field, value)
        self._catalog.put(record)


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    """Each piece, though it be empty, takes little time. One read of a GzipFile can take minutes."""
    member = None
    while data := file.read(_INPUT):
        while data := data if member else data.lstrip(b"\0"):
            member = member or zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield member.decompress(data, wire.CHUNK)
            data, member = (member.unused_data, None) if member.eof else (member.unconsumed_tail, member)
        yield b""
    if member:
        raise EOFError("it is cut short")


def check_size(size: int) -> None:
    if size > MAX_UPLOAD:
        raise TooLargeError(
            f"An upload can be {format_bytes(MAX_UPLOAD)}.", "Copy the files in several steps."
        )
