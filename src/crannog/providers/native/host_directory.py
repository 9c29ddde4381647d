"""Keeps a shared host directory from becoming a way out.

Git runs what its hooks and config name, and Python what its own files hold, so those are read-only,
and each directory on the way to them is pinned against being renamed and replaced.
"""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import crannog
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.sandbox import Mount

MAX_GUARDS = 2000

# Git takes its config and hooks from wherever this file points, so it must exist before a sandbox makes it.
COMMONDIR = "commondir"
POINTS_AT_ITSELF = "./\n"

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
    for path in (*_git_paths(source), Path(sys.prefix), Path(sys.base_prefix), Path(crannog.__file__).parent):
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(source) or not real.exists():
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


def remove_placeholder(path: Path) -> None:
    with contextlib.suppress(OSError, ValueError):
        if (
            path.name == COMMONDIR
            and not path.is_symlink()
            and path.is_file()
            and path.read_text() == POINTS_AT_ITSELF
        ):
            path.unlink()


def _git_paths(source: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(source):
        directory = Path(folder)
        if ".git" in files:  # A worktree or submodule: the file says where its repository is.
            yield _unlinked(directory / ".git")
        elif ".git" in folders:
            _unlinked(directory / ".git")
        if "HEAD" not in files or not (COMMONDIR in files or {"objects", "refs"} <= set(folders)):
            continue
        folders[:] = [name for name in folders if name in ("modules", "worktrees")]
        yield from _repository_paths(directory, linked="gitdir" in files)


def _repository_paths(repository: Path, linked: bool) -> Iterator[Path]:
    config = repository / "config"
    if not linked:
        _ensure(config, "")
        _ensure(repository / "hooks", None)
        _ensure(repository / COMMONDIR, POINTS_AT_ITSELF)
    if _settings(repository / "../../config" if linked else config, r"^extensions\.worktreeconfig$"):
        _ensure(repository / "config.worktree", "")
    yield from (_unlinked(repository / name) for name in ("config", "config.worktree", "hooks", COMMONDIR))
    if (repository / "hooks").is_dir():
        yield from (hook for hook in (repository / "hooks").iterdir() if hook.is_symlink())
    for key, value in _settings(config, r"^(core\.hookspath|include\.path|includeif\..*\.path)$"):
        is_hooks = key == "core.hookspath"
        start = repository.parent if is_hooks and repository.name == ".git" else repository
        path = Path(os.path.normpath(start / os.path.expanduser(value)))
        if path.is_relative_to(start):
            _ensure(path, None if is_hooks else "")
        # Husky's hooks in .husky/_ only call the scripts beside that directory.
        yield path.parent if path.name == "_" else path


def _unlinked(path: Path) -> Path:
    if path.is_symlink():
        raise InvalidRequestError(
            f"{path} is a symbolic link, which a sandbox could point elsewhere.", "Replace it, or add :ro."
        )
    return path


def _ensure(path: Path, content: str | None) -> None:
    """What is missing cannot be mounted over, and a sandbox could make it. None makes a directory."""
    if os.path.lexists(path) or Path(os.path.realpath(path)) != path:
        return
    existing = next(parent for parent in path.parents if parent.exists())
    if not os.access(existing, os.W_OK):
        return
    if path.parent != existing:
        _ensure(path.parent, None)
    if content is None:
        path.mkdir()
    else:
        with path.open("x") as file:
            file.write(content)
    if os.geteuid() == 0:
        os.chown(path, existing.stat().st_uid, existing.stat().st_gid, follow_symlinks=False)


def _settings(config: Path, keys: str) -> list[tuple[str, str]]:
    if not config.is_file() or not re.search(rb"(?i)path|worktreeconfig", config.read_bytes()):
        return []
    try:
        command = ["git", "config", "--file", str(config), "--no-includes", "--null", "--get-regexp", keys]
        listing = os.fsdecode(subprocess.run(command, cwd="/", capture_output=True, timeout=10).stdout)
    except FileNotFoundError:  # A host without Git runs no hooks.
        return []
    return [(key, value) for key, _, value in (item.partition("\n") for item in listing.split("\0")) if value]
