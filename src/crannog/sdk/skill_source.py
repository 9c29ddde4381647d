"""Packs a skill from the caller's disk. It is checked here too, so that a key in it goes nowhere."""

import os
import stat
from pathlib import Path

from crannog.model.errors import InvalidRequestError, from_os_error
from crannog.model.skill_archive import read_archive
from crannog.model.skill_files import MANIFEST, MAX_ARCHIVE, Files, Gathering, as_tar, is_litter
from crannog.sdk.command import LocalPath


def pack_skill(path: LocalPath) -> bytes:
    """`path` is a folder, the SKILL.md in one, or an archive."""
    source = Path(path).expanduser()
    try:
        return as_tar(_read(source.parent if source.name == MANIFEST else source))
    except OSError as error:
        raise from_os_error(error) from None
    except InvalidRequestError as error:
        raise type(error)(f"{os.fspath(path)}: {error.message}", error.hint) from None


def _read(source: Path) -> Files:
    if not source.is_dir():
        with source.open("rb") as file:
            return read_archive(file.read(MAX_ARCHIVE + 1))
    gathering, top = Gathering(), source.resolve()
    folders = [top]
    while folders:
        for path in folders.pop().iterdir():
            if is_litter(path.name):
                continue
            name, status = path.relative_to(top).as_posix(), path.lstat()
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            elif stat.S_ISLNK(status.st_mode):
                target = os.path.relpath(os.path.realpath(path), path.parent)
                gathering.add_link(name, Path(target).as_posix())
            elif stat.S_ISREG(status.st_mode):
                with path.open("rb") as file:
                    mode = None if os.name == "nt" else status.st_mode
                    gathering.add_file(name, status.st_size, file.read, mode)
            else:
                gathering.add_other(name)
    return gathering.finish()
