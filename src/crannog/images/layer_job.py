"""The privileged part of making a layer: giving its files to the sandbox's users, and fitting it out."""

from __future__ import annotations

import json
import os
import sys
import tarfile

from crannog.guest.accounts import DEFAULT_UID, ID_COUNT
from crannog.images.fittings import Fitter
from crannog.model.errors import CrannogError, from_os_error
from crannog.model.pack import pack
from crannog.model.unpack import unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json


def _run(job: Json) -> None:
    def outside(inner: int) -> int:
        root: int = job["root_id"]
        return root + inner if job["many_ids"] else root

    if job["source"]:
        top = os.stat(job["source"])

        def owner(entry: tarfile.TarInfo) -> tuple[int, int]:
            return outside(_inner(entry.uid, top.st_uid)), outside(_inner(entry.gid, top.st_gid))

        unpack(pack(job["source"]), job["layer"], owner=owner)
    os.chroot(job["layer"])
    os.chdir("/")
    sys.meta_path.clear()  # A module would now come from the image.
    fitter = Fitter(outside, job["many_ids"])
    fitter.own("/", 0)
    if not job["source"]:
        _own_tree(fitter, "/", 0)
    if job["fit"]:
        fitter.fit()
    for path in job["for_user"]:
        _own_tree(fitter, path, DEFAULT_UID)


def _inner(number: int, top: int) -> int:
    """Whoever owns the directory stands for root: its unpacker, or the first of a range of ids."""
    if number == top or (top >= ID_COUNT and 0 < number - top < ID_COUNT):
        return number - top
    return number if number < ID_COUNT else 0


def _own_tree(fitter: Fitter, top: str, inner: int) -> None:
    for directory, folders, files in os.walk(top):
        fitter.own(directory, inner)
        for name in (*folders, *files):
            fitter.own(os.path.join(directory, name), inner)


def main(arguments: list[str]) -> None:
    os.umask(0o022)
    try:
        _run(json.loads(arguments[0]))
    except OSError as error:
        sys.exit(from_os_error(error).message)
    except CrannogError as error:
        sys.exit(error.message)
