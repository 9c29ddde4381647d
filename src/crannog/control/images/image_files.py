"""Images from an archive that a client streams in."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from typing import IO

from crannog.control.images.image_shelf import ImageShelf
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.images.library import HOST_IMAGE
from crannog.images.oci.archive import Archive, read_range
from crannog.images.oci.streams import decompressed, decompressor_for, in_thread
from crannog.model.errors import DiskFullError, InvalidRequestError, TooLargeError, from_os_error
from crannog.model.images import ImageInfo, PullProgress
from crannog.model.references import UNNAMED, parse_reference
from crannog.model.settings import Settings
from crannog.model.units import format_bytes


class ImageFiles:
    def __init__(self, shelf: ImageShelf, admission: Admission, settings: Settings) -> None:
        self._shelf = shelf
        self._admission = admission
        self._settings = settings

    async def load(
        self, principal: Principal, name: str | None, chunks: AsyncIterator[bytes]
    ) -> list[ImageInfo]:
        """`name` takes the place of those in the archive."""
        given = [_tag(name)] if name else []
        with contextlib.ExitStack() as files:
            try:
                file = await self._receive(chunks, files)
            except OSError as error:
                raise from_os_error(error) from None
            found = await in_thread(lambda: Archive(file).images())
            if given and len(distinct := {image.image_id for _, image in found}) > 1:
                raise InvalidRequestError(
                    f"The archive holds {len(distinct)} images, where one is wanted.",
                    "`crannog image import FILE` takes them all, under their own names.",
                )
            named = [
                (given or list(map(_tag, names)) or [f"{UNNAMED}/image:{image.image_id[7:19]}"], image)
                for names, image in found
            ]
            described: dict[str, ImageInfo] = {}
            for names, image in named:
                records = await self._shelf.install(principal, names, image, None, PullProgress())
                described |= {info.name: info for info in self._shelf.describe(records)}
        return list(described.values())

    async def _receive(self, chunks: AsyncIterator[bytes], files: contextlib.ExitStack) -> IO[bytes]:
        """As a plain tar file, since its manifest may come last."""
        sent, plain = (files.enter_context(tempfile.TemporaryFile(dir=self._settings.home)) for _ in range(2))  # noqa: SIM115
        async for chunk in chunks:
            await self._append(sent, chunk)
        sent.flush()
        if not decompressor_for(os.pread(sent.fileno(), 16, 0)):
            return sent
        pieces = decompressed(read_range(sent, 0, sent.tell()))
        while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            await self._append(plain, piece)
        plain.flush()
        sent.close()
        return plain

    async def _append(self, file: IO[bytes], chunk: bytes) -> None:
        if file.tell() + len(chunk) > (limit := self._settings.image_limit):
            raise TooLargeError(
                f"The archive is larger than {format_bytes(limit)}.", "The setting image_limit says so."
            )
        await self._shelf.make_room(len(chunk))
        if self._admission.available_disk() < self._settings.disk_reserve:
            raise DiskFullError("The host's disk is too full for the archive.", "Remove sandboxes or images.")
        await asyncio.to_thread(file.write, chunk)


def _tag(name: str) -> str:
    reference = parse_reference(name)
    if reference.is_pinned or name == HOST_IMAGE:  # A digest promises what a registry holds.
        raise InvalidRequestError(f"An imported image cannot be named {name}.", "Give it a name like app:1.")
    return reference.name
