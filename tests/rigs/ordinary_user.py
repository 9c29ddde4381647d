"""Run commands as an unprivileged user who exists only inside a private mount namespace."""

import ctypes
import grp
import itertools
import json
import os
import pwd
import re
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.rigs.host import (
    CHECKOUT,
    OWN_MOUNTS_AND_PROCESSES,
    RigError,
    require_packages,
    require_root,
    run_tool,
)

NAME = "crannog-tester"

_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
_KEPT_VARIABLES = re.compile(
    r"PATH|LANG|TERM|CI|(PIP|NPM_CONFIG)_.*|(HTTPS?|ALL|NO)_PROXY"
    r"|SSL_CERT_(FILE|DIR)|.*_CA_(BUNDLE|CERTS)|GIT_SSL_CA(INFO|PATH)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class OrdinaryUser:
    """Call it as you would `subprocess.run`. `env` adds to the login's variables; `cwd` is the checkout."""

    uid: int
    home: Path  # At the same path for the caller.
    _namespaces: Path

    def __call__(
        self,
        argv: Sequence[str | Path],
        *,
        cwd: str | Path = CHECKOUT,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        command = [
            *("/usr/bin/nsenter", f"--mount={self._namespaces}/mnt"),
            *("/usr/bin/setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"),
            *("/usr/bin/env", f"--chdir={Path(cwd).absolute()}", *argv),
        ]
        kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
        login = {"HOME": str(self.home), "USER": NAME, "LOGNAME": NAME, "SHELL": "/bin/bash"}
        with _children_born_in(self._namespaces / "pid_for_children"):
            return subprocess.run(command, env={**kept, **login, **(env or {})}, **options)


@contextmanager
def ordinary_user(
    *, subordinate_ids: bool, share: Iterable[Path] = (), devices: Iterable[Path] = ()
) -> Iterator[OrdinaryUser]:
    """Yield a function that runs commands as a new user. On exit, all its processes and files are gone.

    The user has temporary directories of its own, and sees no process but its own. It can reach the
    checkout, the interpreter and each path in `share`, whatever their parent directories allow. It has
    nodes of its own for `devices`, which most hosts open to everyone and some do not.
    """
    require_root("become another user")
    require_packages("uidmap", "util-linux", "mount")
    # Not /tmp, which may be in memory: sandboxes keep their files in the home.
    scratch = Path(tempfile.mkdtemp(prefix="crannog-user-", dir="/var/tmp"))
    try:
        uid = _unused_id()
        home = scratch / "home"
        home.mkdir(mode=0o700)
        os.chown(home, uid, uid)
        trees = _reachable_parts([CHECKOUT, Path(sys.prefix), Path(sys.base_prefix), *share])
        binds = [
            *_account_files(scratch, uid, home, subordinate_ids),
            *_temporary_directories(scratch),
            *_open_nodes(scratch, devices),
            *((tree, tree) for tree in [*trees, home]),
        ]
        with _private_view(_closed_ancestors(trees), binds) as namespaces:
            yield OrdinaryUser(uid, home, namespaces)
    finally:
        # Unlike shutil.rmtree, rm copes with trees of any depth.
        run_tool("rm", "-rf", "--one-file-system", scratch)


@contextmanager
def _children_born_in(pid_namespace: Path) -> Iterator[None]:
    """nsenter could do this, but only by forking: a timeout would then kill it, and not the command."""
    with open("/proc/thread-self/ns/pid_for_children") as original, pid_namespace.open() as wanted:
        setns(wanted.fileno())
        try:
            yield
        finally:
            setns(original.fileno())


def setns(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0) != 0:  # os.setns needs Python 3.12.
        raise OSError(ctypes.get_errno(), f"setns: {os.strerror(ctypes.get_errno())}")


def _unused_id() -> int:
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    # Not 1000, which is also a sandbox's default user: a missing id mapping would go unnoticed.
    return next(number for number in itertools.count(1500) if number not in taken)


def _account_files(scratch: Path, uid: int, home: Path, subordinate_ids: bool) -> list[tuple[Path, Path]]:
    additions = {"passwd": f"{NAME}:x:{uid}:{uid}::{home}:/bin/bash", "group": f"{NAME}:x:{uid}:"}
    if subordinate_ids:
        for name in ("subuid", "subgid"):
            additions[name] = f"{NAME}:{_first_free_subordinate_id(Path('/etc', name))}:65536"
    for name, line in additions.items():
        lines = [*Path("/etc", name).read_text().splitlines(), line]
        (scratch / name).write_text("\n".join(lines) + "\n")
        (scratch / name).chmod(0o644)
    return [(scratch / name, Path("/etc", name)) for name in additions]


def _first_free_subordinate_id(file: Path) -> int:
    ranges = re.findall(r"^[^:#]+:(\d+):(\d+)$", file.read_text(), re.MULTILINE)
    return max([100_000, *(int(start) + int(count) for start, count in ranges)])


def _temporary_directories(scratch: Path) -> Iterator[tuple[Path, Path]]:
    for target in _TEMPORARY_DIRECTORIES:
        source = scratch / target.strip("/").replace("/", "-")
        source.mkdir()
        source.chmod(0o1777)
        yield source, Path(target)


def _open_nodes(scratch: Path, devices: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    for device in devices:
        os.mknod(node := scratch / device.name, stat.S_IFCHR, device.stat().st_rdev)
        node.chmod(0o666)
        yield node, device


def _reachable_parts(trees: list[Path]) -> list[Path]:
    """What to bind back so that `trees` can be read, parents first. A closed tree comes as its entries."""
    parts: set[Path] = set()
    for tree in {*map(Path.absolute, trees), *map(Path.resolve, trees)}:
        if tree.is_dir() and _is_closed(tree):
            parts.update(entry for entry in tree.iterdir() if entry.exists())
        else:
            parts.add(tree)
    return sorted(part for part in parts if _is_covered(part) and parts.isdisjoint(part.parents))


def _is_covered(path: Path) -> bool:
    return any(_is_closed(parent) or str(parent) in _TEMPORARY_DIRECTORIES for parent in path.parents)


def _closed_ancestors(trees: list[Path]) -> list[Path]:
    closed = {parent for tree in trees for parent in tree.parents if _is_closed(parent)}
    return sorted(directory for directory in closed if not _is_covered(directory))


def _is_closed(directory: Path) -> bool:
    return not directory.stat().st_mode & stat.S_IXOTH


@contextmanager
def _private_view(hide: list[Path], bind: list[tuple[Path, Path]]) -> Iterator[Path]:
    """Yield the directory of the namespaces' handles. Leaving ends their PID 1, and so all else in them."""
    plan = json.dumps({"hide": hide, "bind": bind}, default=str)
    argv = [
        *OWN_MOUNTS_AND_PROCESSES,
        sys.executable,
        "-I",
        Path(__file__).with_name("private_view.py"),
        plan,
    ]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as holder:
        if (first_line := holder.stdout.readline()) != b"ready\n":
            report = first_line + holder.communicate()[0]
            raise RigError(f"Could not set up the ordinary user's mounts:\n{report.decode(errors='replace')}")
        yield Path(f"/proc/{holder.pid}/ns")
