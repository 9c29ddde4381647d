"""A privileged job: fills a sandbox's emptied upper layer with the work that it had on other layers."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys

from crannog.guest import linux, overlay
from crannog.guest.accounts import DEFAULT_UID
from crannog.model.errors import CrannogError, from_os_error
from crannog.providers.native import mounts
from crannog.providers.native.layer_jobs import enter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

_REDIRECT = "trusted.overlay.redirect"


def _carry(job: Json) -> None:
    """The top one of the `old` layers holds the sandbox's own changes."""
    old, new, whole = job["old"], job["new"], job["whole"]
    binds = {
        "/own": (old["layers"][0], mounts.READ_ONLY),
        "/to": (job["target"], mounts.MS_NOSUID | mounts.MS_NODEV),
    }
    enter({"/old": old["layers"], "/new": new["layers"]}, binds, with_programs=True)
    done = [whole]
    _copy("/old", whole, whole, hides_below=True)
    places = {old["workdir"]: old["workdir"], _home_in("/old", old["user"]): _home_in("/new", new["user"])}
    for source, target in sorted(places.items(), key=lambda pair: pair[1]):
        if target != "/" and not any(
            f"{target}/".startswith(f"{each}/") or each.startswith(f"{target}/") for each in done
        ):
            done.append(target)
            _copy_changes(source, target)
    before, after = (os.lstat(view + whole) for view in ("/old", "/new"))
    if before.st_uid != after.st_uid:  # The new image has another user.
        _run("chown", "-Rh", f"--from={before.st_uid}", f"{after.st_uid}:{after.st_gid}", "/to")
    linux.syscall("syncfs", os.open("/to", os.O_RDONLY))


def _copy_changes(source: str, target: str) -> None:
    if source != target:  # Its changes would have nothing to lie on.
        return _copy("/old", source, target)
    _copy("/own", source, target)
    for directory, folders, _ in os.walk(f"/to{target}"):
        if _REDIRECT in os.listxattr(directory):  # It was renamed, and its files are still in an old layer.
            folders.clear()
            _run("rm", "-rf", directory)
            _copy("/old", *[directory.removeprefix("/to")] * 2, hides_below=True)
    return None


def _copy(view: str, source: str, target: str, *, hides_below: bool = False) -> None:
    if not _is_directory(view + source):
        return
    _make_parents(os.path.dirname(target))
    _run("cp", "-aT", "--reflink=auto", view + source, f"/to{target}")
    if hides_below:
        os.setxattr(f"/to{target}", overlay.opaque_attribute(), b"y")


def _make_parents(path: str) -> None:
    if not os.path.isdir(f"/to{path}"):
        _make_parents(os.path.dirname(path))
        model = os.lstat(
            next((view + path for view in ("/new", "/old") if _is_directory(view + path)), "/new")
        )
        os.mkdir(f"/to{path}")
        os.chown(f"/to{path}", model.st_uid, model.st_gid)
        os.chmod(f"/to{path}", stat.S_IMODE(model.st_mode))


def _is_directory(path: str) -> bool:
    return os.path.realpath(path) == path and os.path.isdir(path)


def _home_in(view: str, user: str | None) -> str:
    wanted, path = (user or str(DEFAULT_UID)).partition(":")[0], f"{view}/etc/passwd"
    if os.path.realpath(path) == path and os.path.isfile(path):
        with open(path, "rb") as file:
            for row in (line.split(":") for line in os.fsdecode(file.read(1 << 20)).splitlines()):
                with contextlib.suppress(IndexError):
                    if wanted in (row[0], row[2]):
                        return os.path.normpath("/" + row[5].lstrip("/"))
    return "/"


def _run(*argv: str) -> None:
    if os.waitpid(os.posix_spawnp(argv[0], argv, {}), 0)[1]:
        sys.exit(1)


def main(arguments: list[str]) -> None:
    try:
        _carry(json.loads(arguments[0]))
    except OSError as error:
        sys.exit(from_os_error(error).message)
    except CrannogError as error:
        sys.exit(error.message)
