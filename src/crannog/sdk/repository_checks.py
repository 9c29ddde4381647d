"""Whether the caller's Git may work in a repository that a sandbox has had its hands on.

The guards hold only the config and hooks of repositories that were there when the sandbox started.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from crannog.model.errors import InvalidRequestError
from crannog.sdk.host_git import Git

_STORE = re.compile(r"HEAD|index|sharedindex\..*|logs|objects|packed-refs|refs|reftable|shallow", re.I)
# None of these makes a command of a clone run a program, or read from elsewhere.
_HARMLESS = re.compile(
    r"(advice|alias|author|branch|color|commit|committer|credential|fetch|gc|gpg|gui|http|index|lfs|log"
    r"|maintenance|merge|pull|push|rebase|rerere|status|submodule|tag|user)\..*"
    r"|core\.(autocrlf|bare|editor|eol|filemode|fsmonitor|hookspath|ignorecase|logallrefupdates|longpaths"
    r"|precomposeunicode|repositoryformatversion|sparsecheckout(cone)?|sshcommand|symlinks|worktree)"
    r"|extensions\.(objectformat|refstorage|worktreeconfig)"
    r"|remote\..*\.(fetch|gh-resolved|prune|push|pushurl|tagopt|url)"
)


def check_self_contained(git: Git) -> None:
    """Raises if Git would read or write another repository, or any other file, by way of this one."""
    own = Path(git.run("rev-parse", "--absolute-git-dir")).resolve()
    common = Path(git.directory, git.run("rev-parse", "--git-common-dir")).resolve()
    if common != own and own.parent != common / "worktrees":
        raise InvalidRequestError(
            f"{own / 'commondir'} leads to another repository, {common}.",
            "A sandbox may have written it. Remove it.",
        )
    if not _belongs(git, own):
        raise InvalidRequestError(
            f"{git.directory}/.git leads to {own}, which does not name it as its work tree.",
            "A sandbox may have written it. If it is yours, run `git worktree repair` in a linked work tree,"
            ' or else `git config core.worktree "$PWD"`.',
        )
    for directory in {own, common}:
        for path in _detours(directory):
            raise InvalidRequestError(
                f"{path} is a symbolic link or a special file, which could lead out of the repository.",
                "A sandbox may have made it. Remove it, or put a plain copy in its place.",
            )
    if (alternates := common / "objects/info/alternates").exists() and alternates.stat().st_size:
        raise InvalidRequestError(
            f"{alternates} borrows the objects of another repository.",
            "A sandbox may have written it. Remove it, but first run `git repack -ad` if you cloned with"
            " --reference or --shared.",
        )


def submodule_at(git: Git, path: str) -> Git | None:
    """None unless the caller registered it, and it is safe to enter even if a sandbox then made it."""
    directory = os.path.join(git.directory, path)
    if os.path.realpath(directory) != directory or not os.path.isfile(f"{directory}/.git"):
        return None
    modules = os.path.join(os.path.realpath(git.run("rev-parse", "--absolute-git-dir")), "modules", "")
    found = git.ask("rev-parse", "--resolve-git-dir", f"{directory}/.git")
    if not found or not (store := os.path.realpath(found)).startswith(modules):
        return None
    if not git.ask("config", "--local", f"submodule.{store.removeprefix(modules)}.url"):
        return None
    configs = (Path(store, name) for name in ("config", "config.worktree"))
    if not all(_is_harmless(git, config) for config in configs if os.path.lexists(config)):
        return None
    inner = Git(directory, {"GIT_DIR": store, "GIT_COMMON_DIR": store, "GIT_WORK_TREE": directory})
    if _has_other_common(store) or Git(directory).ask("rev-parse", "--show-toplevel") != directory:
        return None
    check_self_contained(inner)
    return inner


def _belongs(git: Git, own: Path) -> bool:
    marker = Path(git.directory, ".git")
    if own == marker:
        return True
    back = own / "gitdir"
    if own.parent.name == "worktrees" and back.is_file():
        return (own / os.fsdecode(first_line(back))).parent.resolve() == marker.parent
    tree = git.ask("config", "core.worktree")
    return bool(tree and (own / tree).resolve() == marker.parent)


def _has_other_common(store: str) -> bool:
    note = Path(store, "commondir")
    return os.path.lexists(note) and first_line(note) != b"./"  # The guards' own says that.


def first_line(path: Path) -> bytes:
    """Of a file that may be endless, or a pipe."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.readline(8192).rstrip(b"\r\n")


def _is_harmless(git: Git, config: Path) -> bool:
    if config.is_symlink() or not config.is_file():
        return False
    keys = git.ask("config", "--file", str(config), "--no-includes", "--list", "--name-only", "-z")
    return keys is not None and all(map(_HARMLESS.fullmatch, keys.split("\0")[:-1]))


def _detours(store: Path) -> Iterator[str]:
    with os.scandir(store) as listing:
        pending = [entry for entry in listing if _STORE.fullmatch(entry.name)]
    while pending:
        if (entry := pending.pop()).is_dir(follow_symlinks=False):
            try:
                with os.scandir(entry) as listing:
                    pending += listing
            except FileNotFoundError:  # Git tidies up in the background.
                continue
            except OSError as error:  # Git could still open what is in it by name.
                raise InvalidRequestError(f"{entry.path} cannot be checked: {error.strerror}.") from None
        elif not entry.is_file(follow_symlinks=False):
            yield entry.path
