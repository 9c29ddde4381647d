"""A copy of a running server's state.

The store is copied first, and every layer that the copy names is pinned. Each of its sandboxes is then read
in turn. One that has been deleted by then has no part in the backup, and a restore records it as deleted.
"""

import asyncio
import contextlib
import fnmatch
import functools
import os
import tempfile
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from pathlib import Path
from typing import IO

from crannog.control.backups import backup_format
from crannog.control.backups.backup_format import STORE, End, File, Heading, Layer, Manifest, SandboxFiles
from crannog.control.identity import DEFAULT_KEY_FILE, key_file_of
from crannog.control.images.image_shelf import layers_needed
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.base import Node
from crannog.control.pipes import output_of
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model.errors import CrannogError, DiskFullError, SandboxNotRunningError, from_os_error
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.version import __version__
from crannog.providers.base import Provider
from crannog.store.blobs import BLOBS, DirectoryBlobs
from crannog.store.database import Store
from crannog.store.image_records import ImageRecord
from crannog.store.records import SandboxRecord, SnapshotRecord

# Of the files at the top of the state, these belong to one run or one host. The key is added by itself.
_LEFT_OUT = (".*", "store.*", "daemon.*", "*.log", "*.pid", "heartbeat", "ids.json", DEFAULT_KEY_FILE)
_MAX_TOP_FILE = 1 << 20  # Keys and settings are small. Anything else was put there by someone else.
_ATTEMPTS = 3

Part = tuple[Heading, IO[bytes]]


def has_own_files(record: SandboxRecord, node: str) -> bool:
    return record.role == "user" and record.status in ("running", "paused") and record.node == node


class Backups:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        snapshots: Snapshots,
        provider: Provider,
        node: Node,
        settings: Settings,
    ) -> None:
        self._store = store
        self._registry = registry
        self._lifecycle = lifecycle
        self._snapshots = snapshots
        self._provider = provider
        self._node = node
        self._home = home = settings.home
        key = key_file_of(settings).resolve()
        self._key_file = key.relative_to(home) if key.is_relative_to(home) else key

    async def stream(self) -> AsyncGenerator[bytes, None]:
        writer, keeper = backup_format.Writer(), self._provider.trees.keeper
        manifest = Manifest(backup_format.FORMAT, __version__, time.time(), keeper, str(self._key_file))
        yield backup_format.MAGIC + writer.describe(manifest)
        try:
            async with contextlib.aclosing(self._parts()) as parts:
                async for heading, content in parts:
                    yield writer.describe(heading)
                    has_more = True
                    while has_more:
                        frame, has_more = await asyncio.to_thread(writer.next_piece, content)
                        yield frame
        except OSError as error:
            raise from_os_error(error) from None
        yield writer.describe(End())

    async def stream_while_stopped(self) -> AsyncGenerator[bytes, None]:
        """For a state that no server has open. Its sandboxes may still be running."""
        self._provider.adopt()
        self._node.online.set()
        try:
            async with contextlib.aclosing(self.stream()) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            await self._provider.close()
            self._store.close()

    async def _parts(self) -> AsyncGenerator[Part, None]:
        with contextlib.ExitStack() as held:
            store, sandbox_ids, layers = await self._copy_store(held)
            yield File(STORE), store
            store.close()
            for key in await DirectoryBlobs(self._home / BLOBS).keys(
                ""
            ):  # Pods' files, if there is no bucket.
                with contextlib.suppress(FileNotFoundError), open(self._home / BLOBS / key, "rb") as file:
                    yield File(f"{BLOBS}/{key}"), file
            # Sandboxes come early, so that their files are as close in time to their records as can be.
            for entry in filter(None, map(self._registry.get, sandbox_ids)):
                async with contextlib.AsyncExitStack() as reading:
                    if found := await self._files_of(entry, reading, held):
                        layers.update(found[0].layers)
                        yield SandboxFiles(entry.id, found[0]), found[1]
            for path in self._plain_files(layers):
                with open(self._home / path, "rb") as file:
                    yield File(path), file
            for layer in sorted(layers):
                async with output_of(functools.partial(self._provider.trees.pack_layer, layer)) as pipe:
                    yield Layer(layer), pipe

    async def _copy_store(self, held: contextlib.ExitStack) -> tuple[IO[bytes], list[str], set[str]]:
        """The copy, with its sandboxes and layers. It is made again if a layer went before it was pinned."""
        for _ in range(_ATTEMPTS):
            self._registry.flush()
            with tempfile.TemporaryDirectory(dir=self._home, prefix=".backup-") as scratch:
                copy = Path(scratch, STORE)
                await self._store.copy_to(copy)
                sandbox_ids, layers = await asyncio.to_thread(_contents, copy, self._node.id)
                missing = [layer for layer in layers if not (self._home / layer).exists()]
                if not missing:
                    held.enter_context(self._snapshots.layers.pinning(*layers))
                    return held.enter_context(copy.open("rb")), sandbox_ids, layers
        raise CrannogError(f"The store names {missing[0]}, which is missing from {self._home}.")

    async def _files_of(
        self, entry: Entry, reading: contextlib.AsyncExitStack, held: contextlib.ExitStack
    ) -> tuple[RootFileSystem, IO[bytes]] | None:
        """They can be read until `reading` ends. None if it has been deleted."""
        spool = reading.enter_context(tempfile.TemporaryFile(dir=self._home))  # noqa: SIM115
        reading.push_async_callback(asyncio.to_thread, spool.close)  # Freeing a large file takes a while.
        with contextlib.suppress(DiskFullError):
            rootfs = await self._capture(entry, spool, held)
            return (rootfs, spool) if rootfs else None
        await asyncio.to_thread(spool.close)
        # With no room for a copy, it stays frozen for as long as the client takes to read it.
        frozen: asyncio.Queue[RootFileSystem | None] = asyncio.Queue()

        async def pack(sink: IO[bytes]) -> None:
            try:
                await self._pack(entry, sink, held, frozen.put_nowait)
            except CrannogError as error:
                raise _naming(entry, error) from None
            finally:
                frozen.put_nowait(None)

        pipe = await reading.enter_async_context(output_of(pack))
        return (rootfs, pipe) if (rootfs := await frozen.get()) else None

    async def _pack(
        self,
        entry: Entry,
        sink: IO[bytes],
        held: contextlib.ExitStack,
        on_frozen: Callable[[RootFileSystem], object] = lambda _: None,
    ) -> RootFileSystem:
        async with self._lifecycle.held_still(entry) as rootfs:
            held.enter_context(self._snapshots.layers.pinning(*rootfs.layers))
            on_frozen(rootfs)
            await self._provider.trees.pack_sandbox(entry.id, sink)
        return rootfs

    async def _capture(
        self, entry: Entry, spool: IO[bytes], held: contextlib.ExitStack
    ) -> RootFileSystem | None:
        """Into a file, so that no slow client keeps it frozen. None if it has been deleted."""
        attempts = 0
        while not entry.is_over:
            attempts += 1
            try:
                rootfs = await self._pack(entry, spool, held)
                os.lseek(spool.fileno(), 0, os.SEEK_SET)
                return rootfs
            except CrannogError as error:
                # A delete cuts the reading short, and is recorded only after that.
                if not entry.is_over and (attempts == _ATTEMPTS or type(error) is not SandboxNotRunningError):
                    raise _naming(entry, error) from None
                os.ftruncate(spool.fileno(), os.lseek(spool.fileno(), 0, os.SEEK_SET))
        return None

    def _plain_files(self, layers: set[str]) -> Iterator[str]:
        paths = {f"{layer}.json" for layer in layers}
        paths |= set() if self._key_file.is_absolute() else {str(self._key_file)}
        for entry in list(os.scandir(self._home)):
            is_wanted = not any(fnmatch.fnmatch(entry.name, pattern) for pattern in _LEFT_OUT)
            if is_wanted and entry.is_file(follow_symlinks=False) and entry.stat().st_size <= _MAX_TOP_FILE:
                paths.add(entry.name)
        return (path for path in sorted(paths) if (self._home / path).exists())


def _naming(entry: Entry, error: CrannogError) -> CrannogError:
    return type(error)(f"Cannot back up {entry.id}: {error.message}", error.hint)


def _contents(copy: Path, node: str) -> tuple[list[str], set[str]]:
    with contextlib.closing(Store(copy)) as store:
        sandboxes = [record for record in store.load(SandboxRecord) if has_own_files(record, node)]
        snapshots = filter(None, (record.files_on(node) for record in store.load(SnapshotRecord)))
        layers = {layer for files in snapshots for layer in files.layers}
        layers.update(*(layers_needed(record) for record in store.load(ImageRecord) if record.node == node))
    return [record.id for record in sandboxes], layers
