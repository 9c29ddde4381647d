"""Makes the layer that goes on top of an OCI image's own, chrooted in an overlay of them all.

It prints a note on what it found there.
"""

from __future__ import annotations

import json
import os
import resource
import stat

from crannog.guest import linux, overlay
from crannog.images.changeset_job import MAX_MEMORY
from crannog.images.fittings import Fitter
from crannog.images.layer_job import enter, id_map, perform
from crannog.images.stock_sources import stock_sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

_NOSUID_NODEV_NOEXEC = 0xE
_WITHIN = linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_SYMLINKS


def _run(job: Json) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    if not os.read(0, 1):  # The word that the image's layers are all there.
        return
    notes = {}
    for layer in job["over"]:
        with open(f"{layer}.json", "rb") as file:
            notes[layer] = json.load(file)
        if notes[layer]["hides_all"]:  # Overlay takes no notice of an opaque root.
            break
    inherited = _inherited({layer: set(note["implied"]) for layer, note in notes.items()})
    _enter_overlay(list(notes), job["layer"], f"layers/{job['scratch']}")
    for path, status in inherited.items():
        now = _directory(path)
        if now and (now.st_mode, now.st_uid, now.st_gid) != (status.st_mode, status.st_uid, status.st_gid):
            os.chown(path, status.st_uid, status.st_gid)
            os.chmod(path, stat.S_IMODE(status.st_mode))
    # A directory that only one layer has would list its whiteouts. This copies it up, so that two have it.
    for path in {path for note in notes.values() for path in note["with_whiteouts"]}:
        if now := _directory(path):
            os.chmod(path, stat.S_IMODE(now.st_mode))
    fitter = Fitter(id_map(job), job["many_ids"], job["user"] or None)
    fitter.own("/", 0)
    fitter.fit()
    fitter.fit_workdir(job["workdir"])
    note = {"size": 0, "over": list(notes), "user": fitter.user, "sources": stock_sources()}
    uid, gid, _ = fitter.account().identity
    print(json.dumps(note | ({"sharer": [uid, gid]} if uid else {})))


def _enter_overlay(layers: list[str], upper: str, scratch: str) -> None:
    root, work, empty = (f"{scratch}/{name}" for name in ("root", "work", "empty"))
    for directory in (root, work, empty):
        os.mkdir(directory)
    linux.syscall("unshare", linux.CLONE_NEWNS)
    overlay.make_mounts_private()
    overlay.mount_overlay(
        root, layers or [empty], _NOSUID_NODEV_NOEXEC, f"upperdir={upper}", f"workdir={work}"
    )
    enter(root)


def _inherited(implied: dict[str, set[str]]) -> dict[str, os.stat_result]:
    """A directory that a layer fills but does not list keeps the owner and mode that it has beneath."""
    found: dict[str, os.stat_result] = {}
    wanted: set[str] = set()
    for layer, paths in implied.items():
        top = os.open(layer, os.O_PATH)
        for path in wanted - paths:
            try:
                descriptor = linux.openat2(top, path, os.O_PATH | os.O_DIRECTORY, _WITHIN)
            except FileNotFoundError:
                continue
            except OSError:  # It was deleted here, or is no directory.
                wanted.remove(path)
                continue
            found[path] = os.fstat(descriptor)
            wanted.remove(path)
            os.close(descriptor)
        os.close(top)
        wanted |= paths - found.keys()
    return found


def _directory(path: str) -> os.stat_result | None:
    return os.stat(path) if os.path.isdir(path) and os.path.realpath(path) == path else None


def main(arguments: list[str]) -> None:
    perform(_run, arguments)
