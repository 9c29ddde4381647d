"""Layers that are made from sandboxes. Each goes when nothing lies on it or pins it any more."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from typing import IO

import msgspec

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.pipes import output_of
from crannog.control.sandboxes.registry import Entry
from crannog.images.library import ImageLibrary
from crannog.model.rootfs import RootFileSystem
from crannog.store.records import MemoryImage

MAX_CHAIN = 12  # Every lookup of a missing file visits each layer, so a longer chain is merged into one.

_OWN_LAYER = "layers/snap-"


class SharedLayers:
    def __init__(
        self, lifecycle: Lifecycle, fleet: Fleet, images: ImageLibrary, recorded: Callable[[], set[str]]
    ) -> None:
        """`recorded` gives the layers that records name."""
        self.unsynced_nodes: set[str] = set()
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._images = images
        self._recorded = recorded
        self._pinned: Counter[str] = Counter()

    def in_use(self) -> set[str]:
        return self._recorded() | set(self._pinned)

    @contextlib.asynccontextmanager
    async def captured(self, entry: Entry) -> AsyncIterator[tuple[RootFileSystem, int]]:
        async with self.copied(entry) as (rootfs, size, _):
            yield rootfs, size

    @contextlib.asynccontextmanager
    async def copied(
        self, entry: Entry, *, with_shared: bool = False, memory: bool = False
    ) -> AsyncIterator[tuple[RootFileSystem, int, MemoryImage | None]]:
        """The sandbox's files at one instant, and their size. They go afterwards, unless something uses them.

        `with_shared` adds a copy of each writable host directory, and `memory` one of its processes.
        """
        (node := self._fleet.of(entry.record)).require("snapshots")
        await node.wait_for_room(0)
        with contextlib.ExitStack() as pins:
            async with (self._lifecycle.held_saved if memory else self._lifecycle.held_still)(entry) as base:
                image = (
                    await _share(node, entry, pins.enter_context(self.new_layer(node))) if memory else None
                )
                pins.enter_context(self.pinning(*base.layers))
                layers = (pins.enter_context(self.new_layer(node)), *base.layers)
                size = await node.layers.capture(entry.id, layers[0])
                for mount in entry.record.spec.mounts if with_shared else ():
                    if not mount.read_only:
                        layers = (pins.enter_context(self.new_layer(node)), *layers)
                        await self._images.copy_directory(
                            mount, layers[0], layers[1:], entry.record.limits.disk, base.sharer
                        )
            if sum(layer.startswith(_OWN_LAYER) for layer in layers) > MAX_CHAIN:
                merged = pins.enter_context(self.new_layer(node))
                size, layers = await node.layers.merge(layers, merged), (merged,)
            self.unsynced_nodes.add(node.id)
            yield stacked(base, layers, size), size, image

    @contextlib.asynccontextmanager
    async def captured_at_rest(self, entry: Entry) -> AsyncIterator[tuple[RootFileSystem, int]]:
        """For a caller that holds it stopped. The top layer is exactly the sandbox's own changes."""
        base = entry.record.rootfs
        assert base
        await (node := self._fleet.of(entry.record)).wait_for_room(0)
        with self.new_layer(node) as layer, self.pinning(*base.layers):
            size = await node.layers.capture(entry.id, layer)
            yield stacked(base, (layer, *base.layers), size), size

    @contextlib.asynccontextmanager
    async def exported(self, node: Node, rootfs: RootFileSystem) -> AsyncIterator[IO[bytes]]:
        """The files as a tar stream, for a thread to read to its end."""
        with self.pinning(*rootfs.layers):
            async with output_of(lambda sink: node.layers.export(rootfs.layers, sink)) as stream:
                yield stream

    @contextlib.contextmanager
    def new_layer(self, node: Node) -> Iterator[str]:
        with self.pinning(layer := self._fleet.new_layer(node)):
            yield layer

    @contextlib.contextmanager
    def pinning(self, *layers: str) -> Iterator[None]:
        self._pinned.update(layers)
        try:
            yield
        finally:
            self._pinned -= Counter(layers)
            self.release(RootFileSystem(layers))

    def release(self, rootfs: RootFileSystem | None) -> None:
        """Images' layers stay, since the next create will want them."""
        if own := {layer for layer in (rootfs.layers if rootfs else ()) if layer.startswith(_OWN_LAYER)}:
            for layer in own - self.in_use():
                self._fleet.discard(layer)


async def _share(node: Node, entry: Entry, layer: str) -> MemoryImage:
    record, size = entry.record, await node.saved_size(entry.id) or 0
    await node.share_saved(entry.id, layer)
    return MemoryImage(layer, size, record.limits, record.contexts, record.services, record.has_restarts)


def stacked(base: RootFileSystem, layers: tuple[str, ...], size_of_top: int) -> RootFileSystem:
    sizes = {layer: size for layer, size in base.sizes.items() if layer in layers} | {layers[0]: size_of_top}
    return msgspec.structs.replace(base, layers=layers, sizes=sizes)
