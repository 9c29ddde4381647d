"""Makes a state directory from a backup. It is put together aside, and moved into place once it is whole."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from crannog.control.backups.backup_format import STORE, File, Layer, Manifest, Reader
from crannog.control.backups.backups import has_own_files
from crannog.control.identity import DEFAULT_KEY_FILE, node_of
from crannog.control.lifecycle import transitions
from crannog.control.names import new_id
from crannog.control.sandboxes.events import Events
from crannog.control.sandboxes.registry import Registry
from crannog.images.oci.streams import piped
from crannog.model.errors import ConflictError, CrannogError, UnsupportedError
from crannog.model.home import daemon_lock
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import read_settings, write_setting
from crannog.providers.native.ids import available_ids
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.provider import NativeProvider
from crannog.store.database import Store
from crannog.store.records import UNWATCHED, SnapshotRecord
from crannog.store.server_record import ServerRecord

_ASIDE = ".restoring"
_FILES_ONLY = "The server was restored from a backup, which holds only files."


def require_empty(state: Path) -> None:
    """What a killed restore left does not count."""
    harmless = {_ASIDE, "lost+found", Path(daemon_lock(str(state))).name}
    if state.exists() and set(os.listdir(state)) - harmless:
        raise ConflictError(f"{state} is not empty.", "Restore into a new or empty directory.")


async def restore(backup: Reader, state: Path) -> None:
    """The caller holds the directory's lock."""
    require_empty(state)
    state.chmod(0o700)
    aside = state / _ASIDE
    if aside.exists():
        await _remove(aside)
    aside.mkdir()
    try:
        await _fill(backup, aside)
    except BaseException:
        await _remove(aside)
        raise
    for name in sorted(os.listdir(aside), key=lambda name: name == STORE):
        os.rename(aside / name, state / name)
    aside.rmdir()
    directory = os.open(state, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


async def _fill(backup: Reader, home: Path) -> None:
    provider = NativeProvider(read_settings(home))
    if (keeper := backup.manifest.keeper) != provider.trees.keeper:
        raise UnsupportedError(
            f"The backup is of a server that was run by {keeper}, and you are {provider.trees.keeper}.",
            f"Restore it as {keeper}, since each kind of user marks its files in its own way.",
        )
    (home / "layers").mkdir(mode=0o700)
    captured: dict[str, RootFileSystem] = {}
    for heading in backup.headings():
        if isinstance(heading, File):
            _write(home / heading.path, backup.content())
        elif isinstance(heading, Layer):
            await piped(backup.content(), functools.partial(provider.trees.unpack_layer, heading.name))
        else:
            await piped(backup.content(), functools.partial(provider.trees.unpack_sandbox, heading.id))
            captured[heading.id] = heading.rootfs
    with contextlib.closing(Store(home / STORE)) as store:
        _settle_records(store, captured, backup.manifest, node_of(home))
    # The setting may have named the old directory, or have come from the old server's environment.
    if (key_file := backup.manifest.key_file) != DEFAULT_KEY_FILE or read_settings(home).key_file:
        write_setting(home, "key_file", key_file)
    await provider.run_privileged(["sync", "-f", "."])


def _write(path: Path, pieces: Iterator[bytes]) -> None:
    if path.parent.resolve() != path.parent:
        raise CrannogError(f"The backup would write {path.name} through a link.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.writelines(pieces)


def _settle_records(store: Store, captured: dict[str, RootFileSystem], manifest: Manifest, node: str) -> None:
    registry = Registry(store, Events(), time.time)
    for entry in registry:
        at = max(manifest.created_at, entry.record.changed_at)
        if entry.id in captured:
            # Its holder is not coming back, and must not be taken for one that has let go of it.
            holder = entry.record.holder and UNWATCHED
            registry.update(entry, rootfs=captured[entry.id], carry_from=None, holder=holder)
            if entry.record.can_save and transitions.has_processes(entry.record):
                registry.update(entry, saved_memory=None, is_restoring=False, processes_lost=_FILES_ONLY)
            if transitions.allows(entry.record, "hibernate"):
                registry.transition(entry, "hibernate", at)
        elif has_own_files(entry.record, node):
            registry.transition(entry, "destroy", at)
    for snapshot in store.load(SnapshotRecord):
        if snapshot.node == node and (snapshot.unsynced_in or snapshot.memory):
            snapshot.unsynced_in = None
            if snapshot.memory:
                snapshot.memory, snapshot.processes_lost = None, _FILES_ONLY
            store.save(snapshot)
    for server in store.load(ServerRecord):
        store.remove(server)
        store.add(msgspec.structs.replace(server, id=new_id("server")))


async def _remove(home: Path) -> None:
    """Its trees belong to the sandboxes' users."""
    await Jobs(available_ids(), home.parent, 0).run(["rm", "-rf", "--", str(home)])
