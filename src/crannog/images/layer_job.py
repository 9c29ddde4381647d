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
    from collections.abc import Callable

    from crannog.model.wire import Json


def id_map(job: Json) -> Callable[[int], int]:
    """From a sandbox's id to the job's. One that sandboxes do not have stands for root."""
    root: int = job["root_id"]
    return lambda inner: root + inner if job["many_ids"] and 0 <= inner < ID_COUNT else root


def enter(root: str) -> None:
    os.chroot(root)
    os.chdir("/")
    sys.meta_path.clear()  # A module would now come from the image.


def _run(job: Json) -> None:
    outside = id_map(job)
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
            owner=lambda entry: (outside(entry.uid), outside(entry.gid)),
            finish=lambda descriptor, entry: restore_attributes(descriptor, entry, root_id),
        )
    elif job.get("shared"):
        uid, gid = map(outside, job["sharer"])
        copy_shared(job, outside(0), (uid, gid))
    enter(layer)
    fitter = Fitter(outside, job["many_ids"], job.get("user"))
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
    return number


def _own_tree(fitter: Fitter, top: str, inner: int) -> None:
    for directory, folders, files in os.walk(top):
        fitter.own(directory, inner)
        for name in (*folders, *files):
            fitter.own(os.path.join(directory, name), inner)


def main(arguments: list[str]) -> None:
    perform(_run, arguments)


def perform(work: Callable[[Json], None], arguments: list[str]) -> None:
    os.umask(0o022)
    try:
        work(json.loads(arguments[0]))
    except MemoryError:
        sys.exit("It takes too much memory to unpack.")
    except OSError as error:
        sys.exit(from_os_error(error).message)
    except (OverflowError, RecursionError, ValueError) as error:
        sys.exit(f"The archive is malformed: {error}.")
    except CrannogError as error:
        sys.exit(error.message)
