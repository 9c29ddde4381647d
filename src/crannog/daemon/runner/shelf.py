"""The layers on a runner: which are wanted, and which would outlast a power cut."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from crannog.control.nodes.runner.protocol import OWN_LAYER, Files
from crannog.guest.linux import boot_id
from crannog.images.host_system import system_binds
from crannog.images.library import ImageLibrary
from crannog.images.runtime import RUNTIME_BIND, runtime_env
from crannog.model.commands import check_environment
from crannog.model.errors import ConflictError, CrannogError, NotFoundError
from crannog.model.rootfs import RootFileSystem
from crannog.model.whole_file import write_durably

# A server that was restored from a backup does not know of the work done since.
_GRACE_SECONDS = 7 * 24 * 3600
_BENEATH = "layers"  # In a sandbox's directory, the list of those that it lies on.


class Shelf:
    def __init__(self, home: Path, library: ImageLibrary) -> None:
        self._home = home
        self._library = library
        self._list = home / "layers.wanted"  # For the time between a start and the server's first word.
        self._wanted = set(self._list.read_text().split()) if self._list.exists() else set()
        self._beneath = {
            path.parent.name: set(path.read_text().split())
            for path in home.glob(f"sandboxes/sb-*/{_BENEATH}")
        }
        self._discarded: set[str] = set()  # They go with the last sandbox that lies on them.
        self._unclaimed = home / "unclaimed"  # A mark for each, from when the server first left it out.
        self._unclaimed.mkdir(exist_ok=True)
        self._host_binds = (*system_binds(), RUNTIME_BIND)
        self._marks = home / "unsynced"
        self._marks.mkdir(exist_ok=True)
        self._unsynced: list[Path] = []
        self._syncing = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()

    def recover(self) -> None:
        for mark in self._marks.iterdir():
            name, _, boot = mark.name.partition(" ")
            if boot == boot_id():
                self._unsynced.append(mark)
            else:  # The power went before its files were on disk.
                self._library.discard(f"layers/{name}")
                mark.unlink()

    def in_use(self) -> set[str]:
        return self._wanted | self._own() | self._lain_on()

    def want(self, layers: Iterable[str]) -> None:
        self._note(self._wanted.union(layers))

    def keep_only(self, layers: Iterable[str]) -> None:
        """Images' layers go later, when their room is needed."""
        self._note(set(layers))
        unclaimed = {Path(layer).name for layer in self._own() - self._wanted - self._lain_on()}
        marked = {mark.name for mark in self._unclaimed.iterdir()}
        for name in marked - unclaimed:
            (self._unclaimed / name).unlink()
        for name in unclaimed - marked:
            (self._unclaimed / name).touch()
        for name in unclaimed & marked:
            if time.time() - (self._unclaimed / name).stat().st_mtime > _GRACE_SECONDS:
                self._library.discard(f"layers/{name}")

    def note_sandbox(self, sandbox_id: str, layers: tuple[str, ...]) -> None:
        """They stay for as long as its directory does, whatever the server says."""
        if self._beneath.get(sandbox_id) != set(layers):
            self._beneath[sandbox_id] = set(layers)
            (self._home / "sandboxes" / sandbox_id / _BENEATH).write_text("\n".join(layers))

    def forget_sandbox(self, sandbox_id: str) -> None:
        self._beneath.pop(sandbox_id, None)
        self.discard()

    def discard(self, *layers: str) -> None:
        self._discarded.update(layers)
        for layer in self._discarded and self._discarded - self._lain_on():
            self._discarded.remove(layer)
            self._library.discard(layer)

    def holds(self, layers: tuple[str, ...]) -> bool:
        return all((self._home / layer).is_dir() for layer in layers)

    def present(self, layers: tuple[str, ...]) -> tuple[str, ...]:
        if not layers or not self.holds(layers):
            raise NotFoundError("The files that the sandbox or snapshot lies on are gone.")
        return layers

    def rootfs(self, files: Files) -> RootFileSystem:
        check_environment(files.env)
        self.present(files.layers)
        binds = self._host_binds if files.distribution else (RUNTIME_BIND,)
        return msgspec.structs.replace(files.rootfs(), binds=binds, env=runtime_env(files.env))

    @contextlib.contextmanager
    def making(self, layer: str) -> Iterator[str]:
        if (self._home / layer).exists():
            raise ConflictError(f"There is a layer {layer} already.")
        (mark := self._marks / f"{Path(layer).name} {boot_id()}").touch()
        try:
            yield layer
        finally:
            self._unsynced.append(mark)
            self._background.add(task := asyncio.create_task(self.sync()))
            task.add_done_callback(self._background.discard)

    async def sync(self) -> None:
        """It comes before anything is removed that may be the only copy on disk."""
        async with self._syncing:
            with contextlib.suppress(CrannogError):  # Deleting must work on a host that is in trouble.
                if marks := list(self._unsynced):
                    await self._library.sync()
                    del self._unsynced[: len(marks)]
                    for mark in marks:
                        mark.unlink(missing_ok=True)

    def _lain_on(self) -> set[str]:
        present = {path.name for path in (self._home / "sandboxes").iterdir()}
        return {layer for name in present for layer in self._beneath.get(name, ())}

    def _own(self) -> set[str]:
        return {f"layers/{path.name}" for path in self._home.glob(f"{OWN_LAYER}*")}

    def _note(self, wanted: set[str]) -> None:
        if wanted != self._wanted:
            is_news = any(not layer.startswith(OWN_LAYER) for layer in wanted ^ self._wanted)
            self._wanted = wanted
            if is_news:
                write_durably(str(self._list), "\n".join(wanted).encode())
