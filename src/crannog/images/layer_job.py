"""The privileged part of making a layer: giving its files to the sandbox's users, and fitting it out."""

from __future__ import annotations

import json
import os
import sys

from crannog.guest import linux
from crannog.guest.accounts import DEFAULT_UID, ID_COUNT
from crannog.images.fittings import Fitter
from crannog.images.shared_copy import copy_shared
from crannog.model.attributes import restore_attributes
from crannog.model.errors import CrannogError, from_os_error
from crannog.model.pack import pack
from crannog.model.unpack import unpack
from crannog.model.wire import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json


def _run(job: Json) -> None:
    def outside(inner: int) -> int:
        root: int = job["root_id"]
        return root + inner if job["many_ids"] else root

    layer, source, root_id = job["layer"], job.get("source"), job["root_id"]
    if source:
        top = os.stat(source)
        unpack(
            pack(source),
            layer,
            owner=lambda entry: (
                outside(_inner(entry.uid, top.st_uid)),
                outside(_inner(entry.gid, top.st_gid)),
            ),
        )
    elif job.get("from_input"):
        unpack(
            iter(lambda: os.read(0, CHUNK), b""),
            layer,
            owner=lambda entry: (outside(_inner(entry.uid, 0)), outside(_inner(entry.gid, 0))),
            finish=lambda descriptor, entry: restore_attributes(descriptor, entry, root_id),
        )
    elif job.get("shared"):
        copy_shared(job, outside(0), outside(DEFAULT_UID))
    os.chroot(layer)
    os.chdir("/")
    sys.meta_path.clear()  # A module would now come from the image.
    fitter = Fitter(outside, job["many_ids"])
    fitter.own("/", 0)
    if job.get("built"):
        _own_tree(fitter, "/", 0)
    if job.get("refit_sudo"):
        fitter.fit_sudo()
    if job.get("fit"):
        fitter.fit()
    for path in job.get("for_user", ()):
        _own_tree(fitter, path, DEFAULT_UID)
    if job.get("durable"):  # A power cut must not leave a layer that only looks whole.
        linux.syscall("syncfs", os.open("/", os.O_RDONLY))


def _inner(number: int, top: int) -> int:
    """Whoever owns the directory stands for root: its unpacker, or the first of a range of ids."""
    if number == top or (top >= ID_COUNT and 0 < number - top < ID_COUNT):
        return number - top
    return number if 0 <= number < ID_COUNT else 0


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
    except (OverflowError, ValueError) as error:
        sys.exit(f"The archive is malformed: {error}.")
    except CrannogError as error:
        sys.exit(error.message)
