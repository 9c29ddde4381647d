"""Copies a shared host directory into a fork's layer, reading no more than the sandbox itself could."""

from __future__ import annotations

import os
import stat
import sys

from crannog.guest import linux
from crannog.model.errors import CrannogError, TooLargeError, from_os_error
from crannog.model.pack import pack
from crannog.model.unpack import unpack
from crannog.model.whole_file import write_all
from crannog.model.wire import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import NoReturn

    from crannog.model.wire import Json


def copy_shared(job: Json, root: int, owner: tuple[int, int]) -> None:
    # The path had no link when it was shared. A sandbox that shares its parent may have put one there.
    try:
        source = linux.openat2(
            linux.AT_FDCWD, job["shared"], os.O_PATH | os.O_DIRECTORY, linux.RESOLVE_NO_SYMLINKS
        )
    except OSError as error:
        error.filename = job["shared"]
        raise
    reading, writing = os.pipe()
    reader = os.fork()
    if reader == 0:
        os.close(reading)
        _send(source, writing, job)
    os.close(writing)

    def chunks() -> Iterator[bytes]:
        yield from iter(lambda: os.read(reading, CHUNK), b"")
        if os.waitpid(reader, 0)[1]:
            sys.exit(1)  # It has said why.

    _make_parents(job["layer"], job["target"], job["over"], root)
    unpack(chunks(), job["layer"] + job["target"], owner=lambda _: owner)


def _send(source: int, pipe: int, job: Json) -> NoReturn:
    try:
        owner = os.fstat(source)
        os.fchdir(source)
        os.chroot(".")
        sys.meta_path.clear()
        if os.geteuid() == 0:  # The sandbox sees the directory as its owner does.
            os.setgroups([])
            os.setgid(owner.st_gid)
            os.setuid(owner.st_uid)
            linux.capset(0)
        room = job["limit"]
        for chunk in pack("/"):
            if (room := room - len(chunk)) < 0:
                raise TooLargeError("It is larger than the sandbox's disk.")
            write_all(pipe, chunk)
        os._exit(0)
    except (OSError, CrannogError) as error:
        cause = from_os_error(error) if isinstance(error, OSError) else error
        os.write(2, os.fsencode(f"Cannot copy {job['shared']} for the forks: {cause.message}\n"))
    finally:
        os._exit(1)


def _make_parents(layer: str, target: str, over: list[str], root: int) -> None:
    """The topmost layer gives a directory its mode and owner, so these must be as they are beneath."""
    path = ""
    for part in target.split("/")[1:-1]:
        path += f"/{part}"
        over = [lower for lower in over if os.path.isdir(lower + path) and not os.path.islink(lower + path)]
        os.mkdir(layer + path)
        status = os.stat(over[0] + path) if over else None
        os.chown(layer + path, *((status.st_uid, status.st_gid) if status else (root, root)))
        os.chmod(layer + path, stat.S_IMODE(status.st_mode) if status else 0o755)
