"""Keeps a shared host directory from becoming a way out.

Whatever the host would run from it unasked is read-only: Git's hooks and config, the Python that
Crannog runs on, and set-id programs. Each directory on the way to those is pinned against being
renamed and replaced.
"""

import itertools
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import crannog
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.sandbox import Mount
from crannog.providers.native import git_guards

MAX_GUARDS = 2000
OWN_CODE = (Path(sys.prefix), Path(sys.base_prefix), Path(crannog.__file__).parent)

_KERNEL_TREES = ("/proc", "/sys", "/dev")
_RESERVED_TARGETS = (*_KERNEL_TREES, "/.crannog")


def check_mount(mount: Mount, home: Path) -> Mount:
    """Returns it with both paths in their plain form."""
    if not os.path.isabs(mount.source) or not os.path.isabs(mount.target):
        raise InvalidRequestError(f"A mount needs absolute paths, not {mount.source!r} and {mount.target!r}.")
    source, target = (
        Path(os.path.realpath(mount.source)),
        PurePosixPath("/", os.path.normpath(mount.target).lstrip("/")),
    )
    if not source.is_dir():
        raise InvalidRequestError(f"{mount.source} is not a directory.")
    # By identity, since a bind mount gives one directory two names.
    if any(source.samefile(part) for part in (home, *home.parents)) or source.is_relative_to(home):
        raise InvalidRequestError(
            f"{source} cannot be shared: it would show the sandbox Crannog's own state in {home}.",
            "Share a narrower directory.",
        )
    if any(source.is_relative_to(tree) for tree in _KERNEL_TREES) and not source.parent.is_relative_to(
        "/dev/shm"
    ):
        raise InvalidRequestError(f"{source} cannot be shared: it belongs to the kernel.")
    if target == target.parent or any(target.is_relative_to(tree) for tree in _RESERVED_TARGETS):
        raise InvalidRequestError(f"Nothing can be mounted at {target}.")
    return Mount(str(source), str(target), mount.read_only)


def guards_for(source: Path) -> list[tuple[str, bool]]:
    """Paths relative to `source`, parents first, and whether each is read-only or only pinned."""
    guards: dict[Path, bool] = {}
    for path in itertools.chain(_dangerous_paths(source), OWN_CODE):
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(source) or not os.path.exists(real):
            continue
        if real == source:
            raise InvalidRequestError(
                f"{source} cannot be shared writable: the host runs what is in it.", "Add :ro to share it."
            )
        relative = real.relative_to(source)
        guards |= {parent: guards.get(parent, False) for parent in relative.parents[:-1]}
        guards[relative] = True
        if len(guards) > MAX_GUARDS:
            raise TooLargeError(
                f"{source} holds too many Git repositories to guard.", "Share fewer, or add :ro."
            )
    return [(str(path), read_only) for path, read_only in sorted(guards.items())]


def _dangerous_paths(source: Path) -> Iterator[Path]:
    """An earlier sandbox may have shaped this tree, so nothing that it could write steers the walk."""
    pending = [source]
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as listing:
                modes = {entry.name: _mode(entry) for entry in listing}
        except FileNotFoundError:
            continue
        except PermissionError:  # A sandbox could open it up again, and find a repository in it.
            yield directory
            continue
        for name, mode in modes.items():
            if stat.S_ISREG(mode) and mode & (stat.S_ISUID | stat.S_ISGID):
                yield directory / name  # Writing through a mapping would keep the bit.
            elif stat.S_ISDIR(mode) and (directory.name != ".git" or name in ("modules", "worktrees")):
                pending.append(directory / name)
        if ".git" in modes or "config" in modes or ".git" in directory.parts:
            yield from git_guards.paths_to_guard(directory, modes, source, prepare=True)


def _mode(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_mode
    except FileNotFoundError:
        return 0
