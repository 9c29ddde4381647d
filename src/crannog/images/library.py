"""Turns an image's name into layers, making each once. A layer is named for all that went into it."""

import array
import asyncio
import contextlib
import hashlib
import json
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Protocol

import msgspec

from crannog.images import host_system, host_tools
from crannog.images.runtime import RUNTIME_BIND, runtime_env
from crannog.model.errors import CrannogError, InvalidRequestError, UnsupportedError, from_os_error
from crannog.model.helper import helper_argv
from crannog.model.rootfs import DEFAULT_SHARER, RootFileSystem, Sharer
from crannog.model.sandbox import Mount
from crannog.model.version import __version__

HOST_IMAGE = "host"
OCI_PREFIX = "oci-"

_KEEP_UNUSED_SECONDS = 7 * 86400
_ENV = runtime_env({})
_MAX_ENTRIES = 2_000_000
_UNREADABLE = "Every file of an image must be readable by you: `sudo chown -R $USER DIRECTORY` makes it so."


class Custodian(Protocol):
    """Whoever can give files to the sandboxes' users, and take them away again."""

    def layer_owner(self) -> tuple[int, bool, str]:
        """The id that stands for a sandbox's root, whether there are others, and a name for the whole map."""

    async def run_privileged(
        self, argv: list[str], stdin: IO[bytes] | None = None, writes: bool = False
    ) -> bytes: ...

    def discard(self, tree: Path) -> None: ...

    async def empty_trash(self) -> None:
        """Returns once what was discarded is gone."""


class ImageLibrary:
    def __init__(self, home: Path, custodian: Custodian) -> None:
        self._home = home
        self._custodian = custodian
        self._directory = home / "layers"
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._ready: set[str] = set()
        self._node = host_tools.find_node()
        self._host_binds = (*host_system.system_binds(), RUNTIME_BIND)

    def check(self, image: str) -> None:
        if image == HOST_IMAGE:
            return
        if not os.path.isabs(image) or not os.path.isdir(image):
            raise InvalidRequestError(
                f"There is no image {image!r}.",
                "A path must be that of an archive, or of a directory that holds a root file system.",
            )
        if self._home.is_relative_to(os.path.realpath(image)):
            raise InvalidRequestError(f"{image} cannot be an image: it holds Crannog's own state.")
        if not os.listdir(image):
            raise InvalidRequestError(f"{image} cannot be an image: it is empty.")

    async def resolve(self, image: str) -> RootFileSystem:
        if image != HOST_IMAGE:
            fingerprint = await asyncio.to_thread(_fingerprint, image)
            return RootFileSystem(
                (await self._layer("dir", fingerprint, source=image),), (RUNTIME_BIND,), _ENV
            )
        system = await self._layer(
            "system", _stamp(host_system.system_stamps()), host_system.build_system, host_system.USER_OWNED
        )
        tools = await self._layer(
            "tools",
            _stamp(host_tools.tool_stamps(self._node)),
            lambda layer: host_tools.build_tools(layer, self._node),
            host_system.USER_OWNED,
        )
        return RootFileSystem((system, tools), self._host_binds, _ENV, host_system.distribution())

    def check_distribution(self, distribution: str | None) -> None:
        if distribution not in (None, host_system.distribution()):
            raise UnsupportedError(
                f"The snapshot needs the /usr of {distribution}; this host is {host_system.distribution()}.",
                "Snapshots of any other image start anywhere.",
            )

    async def copy_directory(
        self, mount: Mount, layer: str, over: tuple[str, ...], limit: int, sharer: Sharer = DEFAULT_SHARER
    ) -> None:
        """A layer to put `over` others, with just a copy of a host directory of at most `limit` bytes."""
        job = {"shared": mount.source, "target": mount.target, "over": over, "limit": limit, "sharer": sharer}
        await self._make(layer, None, job)

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        """From a snapshot's tar stream, which holds all its files but those of the host's /usr."""
        job = {"from_input": True, "refit_sudo": many_ids != self.many_ids, "user": saved.user}
        await self._make(layer, None, job, archive)
        binds = self._host_binds if saved.distribution else (RUNTIME_BIND,)
        return msgspec.structs.replace(saved, layers=(layer,), binds=binds, env=runtime_env(saved.env))

    @property
    def many_ids(self) -> bool:
        return self._custodian.layer_owner()[1]

    async def sync(self) -> None:
        """Returns once every layer is on disk."""
        await self._custodian.run_privileged(["sync", "-f", "layers"])

    def discard(self, layer: str) -> None:
        self._custodian.discard(self._home / layer)

    async def empty_trash(self) -> None:
        await self._custodian.empty_trash()

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty directory, which goes afterwards unless it has been renamed."""
        draft = self._directory / f"draft-{secrets.token_hex(4)}"
        try:
            draft.mkdir()
            yield draft
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            self._custodian.discard(draft)

    async def run_job(
        self, module: str, draft: Path, job: Mapping[str, object], stdin: IO[bytes] | None = None
    ) -> bytes:
        root_id, many_ids, _ = self._custodian.layer_owner()
        details = json.dumps(
            {**job, "layer": f"layers/{draft.name}", "root_id": root_id, "many_ids": many_ids}
        )
        argv = helper_argv(f"crannog.images.{module}", details)
        return await self._custodian.run_privileged(argv, stdin, writes=True)

    def collect(self, in_use: set[str]) -> None:
        """Drops half-made layers, and those that nothing has used for a week. Call it before any create."""
        for layer in self._directory.glob("*"):
            mark = layer.with_suffix(".used")
            if layer == mark or layer.name.startswith(OCI_PREFIX) or f"layers/{layer.name}" in in_use:
                continue
            if not mark.exists() or time.time() - mark.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                self._custodian.discard(layer)
                mark.unlink(missing_ok=True)

    async def _layer(
        self,
        kind: str,
        ingredients: str,
        build: Callable[[Path], None] | None = None,
        for_user: tuple[str, ...] = (),
        source: str | None = None,
    ) -> str:
        id_map = self._custodian.layer_owner()[2]
        digest = hashlib.sha256(os.fsencode(f"{__version__} {id_map} {ingredients}")).hexdigest()
        name = f"layers/{kind}-{digest[:16]}"
        if name in self._ready:
            return name
        async with self._locks[name]:
            if not (self._home / name).exists():
                job = {"source": source, "for_user": for_user, "fit": kind != "tools", "durable": True}
                job["built"] = bool(build)
                await self._make(name, build, job)
            (self._home / f"{name}.used").touch()
            self._ready.add(name)
        return name

    async def _make(
        self,
        layer: str,
        build: Callable[[Path], None] | None,
        job: Mapping[str, object],
        stdin: IO[bytes] | None = None,
    ) -> None:
        try:
            with self.draft() as draft:
                if build:
                    await asyncio.to_thread(build, draft)
                await self.run_job("layer_job", draft, job, stdin)
                draft.rename(self._home / layer)
        except CrannogError as error:
            if job.get("source") and "Permission denied" in error.message:
                raise InvalidRequestError(
                    f"Cannot read {job['source']}: {error.message}", _UNREADABLE
                ) from None
            raise


def _stamp(paths: list[str]) -> str:
    stamps = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            stamps.append(f"{path}@{os.stat(path).st_ctime_ns}")
    return " ".join(stamps)


def _fingerprint(directory: str) -> str:
    """Changes when anything in the tree does, so an edited directory is never served stale.

    What cannot be read is passed over here, and named by the copy.
    """
    pending, stamps = [directory], array.array("q", [os.stat(directory).st_ctime_ns])
    while pending and len(stamps) <= _MAX_ENTRIES:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                stamps.append(entry.stat(follow_symlinks=False).st_ctime_ns)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    if pending:
        raise InvalidRequestError(f"{directory} has more than {_MAX_ENTRIES:,} files, too many for an image.")
    return os.path.realpath(directory) + hashlib.sha256(stamps).hexdigest()
