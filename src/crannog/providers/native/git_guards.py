"""The files from which the host's Git would take something to run.

Another sandbox may be changing the tree meanwhile, so every path is opened with no link followed.
"""

from __future__ import annotations

import contextlib
import os
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from crannog.guest import linux
from crannog.model.errors import InvalidRequestError

# Git takes its config and hooks from wherever this file points, so it must exist before a sandbox makes it.
COMMONDIR = "commondir"
POINTS_AT_ITSELF = b"./\n"

_MAX_CONFIG = 1 << 20
_MAX_INCLUDE_DEPTH = 10  # As in Git.
_KEYS = r"^(core\.hookspath|include\.path|includeif\..*\.path|extensions\.worktreeconfig)$"


def paths_to_guard(directory: Path, modes: dict[str, int], share: Path, *, prepare: bool) -> Iterator[Path]:
    """`modes` describes what is in `directory`. A repository is known only by marks that are guarded.

    With `prepare`, those that are missing are made.
    """
    if ".git" in modes and not stat.S_ISDIR(modes[".git"]):  # It says where the repository is.
        yield _unlinked(directory / ".git")
    if directory.name == ".git" or _is_repository(directory):
        yield from _Repository(directory, share, prepare).paths()
    elif directory.parent.name == "worktrees" and _is_repository(directory.parent.parent):
        if prepare and b"worktreeconfig" in _read(directory.parent.parent / "config").lower():
            _ensure(directory / "config.worktree", b"")
        yield from (_unlinked(directory / name) for name in (COMMONDIR, "config.worktree"))


def remove_placeholder(path: Path) -> None:
    with contextlib.suppress(OSError, InvalidRequestError):
        if path.name == COMMONDIR and _read(path) == POINTS_AT_ITSELF:
            with _opened(path.parent, os.O_PATH) as parent:
                os.unlink(COMMONDIR, dir_fd=parent)


def disarm_impostor(guarded: Path) -> None:
    """If `.git` is made to look broken, Git takes a HEAD beside it for the start of another repository."""
    if guarded.parts[-2:] != (".git", "config") or not os.path.lexists(guarded.parent.with_name("HEAD")):
        return
    with contextlib.suppress(OSError), _opened(guarded.parent.parent, os.O_RDONLY | os.O_DIRECTORY) as tree:
        if {"objects", COMMONDIR} & set(os.listdir(tree)):
            os.rename("HEAD", f"HEAD.disarmed-{os.urandom(4).hex()}", src_dir_fd=tree, dst_dir_fd=tree)


class _Repository:
    def __init__(self, directory: Path, share: Path, prepare: bool) -> None:
        self._ensure = _ensure if prepare else lambda path, content: None
        self._directory = directory
        self._share = share
        self._tree = directory.parent if directory.name == ".git" else directory

    def paths(self) -> Iterator[Path]:
        for name, content in {"config": b"", "hooks": None, COMMONDIR: POINTS_AT_ITSELF}.items():
            self._ensure(self._directory / name, content)
            yield _unlinked(self._directory / name)
        yield from _linked_hooks(self._directory / "hooks")
        xdg = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        for config in ("/etc/gitconfig", "~/.gitconfig", f"{xdg}/git/config", self._directory / "config"):
            yield from self._named_by(Path(os.path.expanduser(config)), 0)

    def _named_by(self, config: Path, depth: int) -> Iterator[Path]:
        for key, value in _settings(Path(os.path.realpath(config))) if depth <= _MAX_INCLUDE_DEPTH else ():
            if key == "core.hookspath":
                hooks = self._prepared(self._tree, value, None)
                # Husky's hooks in .husky/_ only call the scripts beside that directory.
                yield hooks.parent if hooks.name == "_" else hooks
                yield from _linked_hooks(hooks)
                continue
            if key == "extensions.worktreeconfig":
                included = self._prepared(self._directory, "config.worktree", b"")
            else:
                included = self._prepared(config.parent, value, b"")
            yield included
            yield from self._named_by(included, depth + 1)

    def _prepared(self, start: Path, value: str, content: bytes | None) -> Path:
        path = Path(os.path.normpath(start / os.path.expanduser(value)))
        if path.is_relative_to(self._share):
            for part in (path, *path.parents):
                _unlinked(part)
            self._ensure(path, content)
        return path


def _is_repository(directory: Path) -> bool:
    return b"repositoryformatversion" in _read(directory / "config", whole=False)


def _linked_hooks(hooks: Path) -> list[Path]:
    return [hook for hook in hooks.iterdir() if hook.is_symlink()] if hooks.is_dir() else []


def _unlinked(path: Path) -> Path:
    if path.is_symlink():
        raise InvalidRequestError(
            f"{path} is a symbolic link, which a sandbox could point elsewhere.", "Replace it, or add :ro."
        )
    return path


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = linux.openat2(linux.AT_FDCWD, str(path), flags, linux.RESOLVE_NO_SYMLINKS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read(path: Path, *, whole: bool = True) -> bytes:
    """Nothing for what is not a plain file."""
    with contextlib.suppress(OSError), _opened(path, os.O_PATH) as found:
        status = os.fstat(found)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            if whole and status.st_size > _MAX_CONFIG:
                raise InvalidRequestError(f"{path} is too large for a Git config.", "Remove it, or add :ro.")
            with open(f"/proc/self/fd/{found}", "rb") as file:
                return file.read(_MAX_CONFIG)
    return b""


def _ensure(path: Path, content: bytes | None) -> None:
    """What is missing cannot be mounted over, and a sandbox could make it. None makes a directory."""
    if os.path.lexists(path):
        return
    _ensure(path.parent, None)
    if not path.parent.is_dir() or os.statvfs(path.parent).f_flag & os.ST_RDONLY:
        return
    with _opened(path.parent, os.O_PATH) as parent, contextlib.suppress(FileExistsError):
        owner = os.fstat(parent)
        if os.geteuid() not in (0, owner.st_uid) and not os.access(path.parent, os.W_OK):
            return  # Nor could the sandbox's user.
        if content is None:
            os.mkdir(path.name, dir_fd=parent)
        else:
            with open(
                os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent), "wb"
            ) as file:
                file.write(content)
        if os.geteuid() == 0:
            os.chown(path.name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)


def _settings(config: Path) -> list[tuple[str, str]]:
    text = _read(config)
    if b"path" not in text.lower() and b"worktreeconfig" not in text.lower():
        return []
    command = ["git", "config", "--file", "-", "--no-includes", "--null", "--get-regexp", _KEYS]
    try:
        listing = os.fsdecode(subprocess.run(command, cwd="/", input=text, capture_output=True).stdout)
    except FileNotFoundError:  # A host without Git runs no hooks.
        return []
    return [(key, value) for key, _, value in (item.partition("\n") for item in listing.split("\0")) if value]
