"""Privileged jobs that read sandboxes' layers.

Each builds a root of its own that holds only what it works on, and enters it, so no link and no
race in a sandbox's files can lead it to the host's.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
import tarfile

from crannog.guest import linux, overlay
from crannog.model.attributes import read_attributes, record_for_export
from crannog.model.errors import CrannogError, from_os_error
from crannog.model.pack import pack
from crannog.model.whole_file import write_all
from crannog.model.wire import CHUNK
from crannog.providers.native import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from crannog.model.wire import Json

_PROGRAMS = ("/usr", "/bin", "/lib", "/lib64")
_MAX_CHANGES = 1_000_000


def enter(
    views: dict[str, list[str]], binds: dict[str, tuple[str, int]], *, with_programs: bool = False
) -> None:
    """`views` are stacks of layers, shown merged. `binds` are directories, with their mount attributes."""
    if with_programs:
        binds = binds | {path: (path, mounts.READ_ONLY) for path in _PROGRAMS if os.path.isdir(path)}
        # cp sets a read-only directory's mode through /proc, which must show no process of the host.
        linux.syscall("unshare", linux.CLONE_NEWPID)
        if child := os.fork():
            os._exit(bool(os.waitpid(child, 0)[1]))
    linux.syscall("unshare", linux.CLONE_NEWNS)
    overlay.make_mounts_private()
    overlay.mount("tmpfs", mounts.STAGE, 0)
    root = mounts.Root(mounts.STAGE)
    for target in (*views, *binds):
        os.mkdir(mounts.STAGE + target)
    for target, layers in views.items():
        # With no upper layer, an overlay wants at least two lower ones.
        overlay.mount_overlay(mounts.STAGE + target, [*layers, "views/empty"], mounts.READ_ONLY)
    for target, (source, attributes) in binds.items():
        root.bind(source, target, attributes)
    if with_programs:
        os.mkdir(f"{mounts.STAGE}/proc")
        root.mount("proc", "/proc", mounts.READ_ONLY, "subset=pid")
    mounts.pivot(root)
    sys.meta_path.clear()


def copy(job: Json) -> None:
    """One layer as it is, with its whiteouts; or several, merged into one. It prints the copy's size."""
    binds = {"/to": (job["target"], mounts.MS_NOSUID | mounts.MS_NODEV)}
    layers = job["layers"]
    if len(layers) == 1:
        enter({}, binds | {"/from": (layers[0], mounts.READ_ONLY)}, with_programs=True)
    else:
        enter({"/from": layers}, binds, with_programs=True)
    os.execv("/bin/sh", ["sh", "-c", "cp -a --reflink=auto /from/. /to && du -sk /to"])


def export(job: Json) -> None:
    def amend(entry: tarfile.TarInfo, status: os.stat_result) -> None:
        entry.uid, entry.gid = (max(number - job["base"], 0) for number in (status.st_uid, status.st_gid))
        record_for_export(entry, status)

    enter({"/files": job["layers"]}, {})
    os.chdir("/files")
    for chunk in pack(".", amend):
        write_all(1, chunk)


def diff(job: Json) -> None:
    enter({"/old": job["old"], "/new": job["new"]}, {})
    changes = []
    for kind, path in _changes():
        changes.append({"kind": kind, "path": path})
        if len(changes) > _MAX_CHANGES:
            raise CrannogError(f"More than {_MAX_CHANGES:,} files have changed.")
    write_all(1, json.dumps(sorted(changes, key=lambda change: change["path"])).encode())


def _changes() -> Iterator[tuple[str, str]]:
    pending = [""]
    while pending:
        directory = pending.pop()
        before, after = _listing("/old", directory), _listing("/new", directory)
        for name in before.keys() | after.keys():
            path, old, new = f"{directory}/{name}", before.get(name), after.get(name)
            # The very same inode, never copied up: nothing in or beneath it has changed.
            if old and new and (old.st_ino, old.st_ctime_ns) == (new.st_ino, new.st_ctime_ns):
                continue
            if not old or not new:
                yield "deleted" if old else "added", path
            elif _differs(path, old, new):
                yield "modified", path
            if new and stat.S_ISDIR(new.st_mode):
                pending.append(path)


def _listing(view: str, directory: str) -> dict[str, os.stat_result]:
    path = view + directory
    if not os.path.isdir(path) or os.path.realpath(path) != path:
        return {}
    return {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(path)}


def _differs(path: str, old: os.stat_result, new: os.stat_result) -> bool:
    """Times alone are no change."""
    first, second = f"/old{path}", f"/new{path}"
    if (old.st_mode, old.st_uid, old.st_gid, read_attributes(first)) != (
        new.st_mode,
        new.st_uid,
        new.st_gid,
        read_attributes(second),
    ):
        return True
    if stat.S_ISLNK(new.st_mode):
        return os.readlink(first) != os.readlink(second)
    if not stat.S_ISREG(new.st_mode) or old.st_size != new.st_size:
        return stat.S_ISREG(new.st_mode)
    with open(first, "rb", buffering=0) as one, open(second, "rb", buffering=0) as other:
        if new.st_size <= CHUNK:
            return one.read(new.st_size) != other.read(new.st_size)
        position = 0
        # Holes are skipped, or one sparse file would take hours.
        while (position := min(next_data(file.fileno(), position) for file in (one, other))) < new.st_size:
            if os.pread(one.fileno(), CHUNK, position) != os.pread(other.fileno(), CHUNK, position):
                return True
            position += CHUNK
    return False


def next_data(descriptor: int, position: int) -> int:
    try:
        return os.lseek(descriptor, position, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return sys.maxsize


def main(arguments: list[str]) -> None:
    try:
        {"copy": copy, "export": export, "diff": diff}[arguments[0]](json.loads(arguments[1]))
    except OSError as error:
        sys.exit(from_os_error(error).message)
    except CrannogError as error:
        sys.exit(error.message)
