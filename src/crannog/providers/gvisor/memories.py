"""Images of gVisor sandboxes' memory.

An image is whole once it has its manifest and its final name. It is taken out of that place, durably,
before anything can change the sandbox's files. So it never meets files other than those of its instant.
"""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from crannog.model.errors import CrannogError, SandboxFailedError, from_os_error
from crannog.model.whole_file import sync_path, write_durably
from crannog.providers.base import Launch
from crannog.providers.cell.driver import Machine
from crannog.providers.guest_client import GuestCall, GuestGoneError
from crannog.providers.gvisor.engine import DRAFT, MEMORY
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.trash import Trash

SAVED, _SPENT = "saved", "spent"

_MANIFEST = "manifest.json"
_FOR_CLONES = ("output", "gateway")  # Processes' records, and the addresses that names were given.
_PATIENCE_SECONDS = 600
_IMAGE_TO_MEMORY = 2  # At most.


class GvisorMemories:
    def __init__(
        self,
        home: Path,
        machine: Machine,
        makings: Callable[[], Awaitable[dict[str, str]]],
        jobs: Jobs,
        trash: Trash,
    ) -> None:
        self._home = home
        self._machine = machine
        self._makings = makings
        self._jobs = jobs
        self._trash = trash

    async def save(self, sandbox_id: str) -> int:
        self.forget(sandbox_id)
        draft = self._directory(sandbox_id) / DRAFT
        most = _IMAGE_TO_MEMORY * (self._machine.allowance(sandbox_id) or 0)
        try:
            async with self._machine.ending(sandbox_id), asyncio.timeout(_PATIENCE_SECONDS):
                with GuestCall(self._machine.connect(sandbox_id)) as call:
                    await call.begin("checkpoint", {})
                    makings = await call.result(dict[str, str])
            return await asyncio.to_thread(_seal, draft, makings, most)
        except (GuestGoneError, TimeoutError, ConnectionError, FileNotFoundError):
            raise SandboxFailedError("The sandbox did not answer when its memory was to be saved.") from None
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            self._discard_draft(sandbox_id)

    def size(self, sandbox_id: str) -> int | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return _size(json.loads((self._directory(sandbox_id) / SAVED / _MANIFEST).read_bytes()))
        return None

    async def restore(self, launch: Launch, layer: str | None) -> None:
        directory = self._directory(launch.id)
        try:
            if layer:
                image = self._home / layer / SAVED
                await self._inherit(self._home / layer, directory.parent)
            else:
                image = (directory / SAVED).rename(directory / _SPENT)
                await asyncio.to_thread(sync_path, directory)
            await asyncio.to_thread(_verify, image, await self._makings())
        except (OSError, ValueError, LookupError, TypeError):
            raise SandboxFailedError("The saved memory is missing or damaged.") from None
        await self._machine.start(launch, image=str(image.relative_to(self._home)))

    async def share(self, sandbox_id: str, layer: str) -> None:
        draft, directory = (
            self._home / "layers" / f"draft-{secrets.token_hex(4)}",
            self._directory(sandbox_id),
        )
        try:
            draft.mkdir(0o711)
            # An image is never written again, so links will do, where quotas allow them.
            copy = 'cp -al -- "$1" "$2" 2>/dev/null || cp -a --remove-destination -- "$1" "$2"'
            await self._jobs.run(["sh", "-c", copy, "-", str(directory / SAVED), str(draft)], writes=True)
            await self._copy_records(directory.parent, draft)
            draft.rename(self._home / layer)
        finally:
            self._trash.put(draft)

    def forget(self, sandbox_id: str) -> None:
        directory = self._directory(sandbox_id)
        if self._discard(directory / SAVED):
            sync_path(directory)
        self._discard(directory / _SPENT)
        self._discard_draft(sandbox_id)

    def _discard_draft(self, sandbox_id: str) -> None:
        """A running cell has it mounted, and ends once it has written there."""
        if not self._machine.allowance(sandbox_id):
            self._discard(self._directory(sandbox_id) / DRAFT)

    async def _inherit(self, layer: Path, directory: Path) -> None:
        directory.mkdir(0o711, exist_ok=True)
        await self._copy_records(layer, directory)

    async def _copy_records(self, source: Path, target: Path) -> None:
        if parts := [str(source / name) for name in _FOR_CLONES if (source / name).exists()]:
            await self._jobs.run(["cp", "-a", "--reflink=auto", "--", *parts, str(target)], writes=True)

    def _discard(self, image: Path) -> bool:
        """By way of a place where a later daemon's trash finds it."""
        try:
            self._trash.put(image.rename(self._home / "layers" / f"draft-{secrets.token_hex(4)}"))
        except FileNotFoundError:
            return False
        except OSError:  # It is under a quota, which it cannot leave.
            shutil.rmtree(image)
        return True

    def _directory(self, sandbox_id: str) -> Path:
        return self._home / "sandboxes" / sandbox_id / MEMORY


def _survey(image: Path, *, sync: bool) -> dict[str, list[int]]:
    """The size and checksum of each file. Not every release of runsc would notice damage."""
    files = {}
    for name in sorted(set(os.listdir(image)) - {_MANIFEST}):
        with open(os.open(image / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            checksum = 0
            while piece := file.read(1 << 20):
                checksum = zlib.crc32(piece, checksum)
            files[name] = [file.tell(), checksum]
            if sync:
                os.fsync(file.fileno())
    return files


def _seal(draft: Path, makings: dict[str, str], most: int) -> int:
    """The sandbox wrote the draft, and a sparse file of any length costs it nothing."""
    if sum(path.lstat().st_size for path in draft.iterdir()) > most:
        raise SandboxFailedError("The image is larger than the sandbox's memory can have been.")
    manifest = {"makings": makings, "files": _survey(draft, sync=True)}
    write_durably(str(draft / _MANIFEST), json.dumps(manifest).encode())
    draft.chmod(0o755)
    sync_path(draft.rename(draft.with_name(SAVED)).parent)
    return _size(manifest)


def _verify(image: Path, makings: dict[str, str]) -> None:
    manifest = json.loads((image / _MANIFEST).read_bytes())
    for name, value in makings.items():
        if manifest["makings"][name] != value:
            raise CrannogError(f"The memory was saved with another {name}.")
    if manifest["files"] != _survey(image, sync=False):
        raise ValueError


def _size(manifest: dict[str, Any]) -> int:
    return sum(size for size, _ in manifest["files"].values())
