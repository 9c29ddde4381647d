"""Repeats the steps that `changes` wrote. It runs chrooted in the sandbox whose files they become."""

import contextlib
import json
import os
import shutil
import stat
from typing import IO, Any

from crannog.model.errors import FileError


def apply(stream: IO[bytes]) -> None:
    depth = 0
    while line := stream.readline():
        match json.loads(line):
            case ["enter", name]:
                if os.path.islink(name) or not os.path.isdir(name):
                    remove(name)
                    os.mkdir(name)
                os.chdir(name)
                depth += 1
            case ["leave", traits]:
                _give(".", traits)
                os.chdir("..")
                depth -= 1
            case [kind, name, *details]:
                remove(name)
                _make(kind, name, details, stream)
    if depth:
        raise FileError("The saved files are cut short.")


def remove(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        try:
            os.unlink(name)
        except IsADirectoryError:
            shutil.rmtree(name)


def _make(kind: str, name: str, details: list[Any], stream: IO[bytes]) -> None:
    match kind:
        case "delete":
            return
        case "link":
            os.link(details[0], name, follow_symlinks=False)
            return
        case "symlink":
            os.symlink(details[1], name)
        case "fifo":
            os.mkfifo(name)
        case "file":
            with open(name, "xb") as file:
                while (step := json.loads(stream.readline()))[0] == "data":
                    file.seek(step[1])
                    file.write(stream.read(step[2]))
                file.truncate(details[1])
    _give(name, details[0])


def _give(name: str, traits: list[Any]) -> None:
    """In this order, since a change of owner clears set-id bits and capabilities."""
    mode, uid, gid, modified, attributes = traits
    os.lchown(name, uid, gid)
    if not stat.S_ISLNK(mode):
        os.chmod(name, stat.S_IMODE(mode))
    for key, value in attributes.items():
        os.setxattr(name, key, bytes.fromhex(value), follow_symlinks=False)
    os.utime(name, ns=(modified, modified), follow_symlinks=False)
