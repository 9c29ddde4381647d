"""What a clone takes from a repository of the caller's. Nothing is written to that repository."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable

from crannog.model.errors import ConflictError, InvalidRequestError, UnsupportedError
from crannog.sdk.command import LocalPath
from crannog.sdk.host_git import Git
from crannog.sdk.repository_checks import check_self_contained, submodule_at

PROJECT_LABEL = "project"

_URL = re.compile(r"(https?|git|ssh|git\+ssh)://(?:([^/]*)@)?([^@?#]*)(?:[?#].*)?", re.IGNORECASE)
_STRAY_PATH = re.compile(r"(?:^|/)(?:\.{0,2}|\.git)(?:/|\Z)", re.IGNORECASE)
_SCP_STYLE = re.compile(r"(?:[\w.+-]+@)?[\w.-]{2,}:(?!:|//)[^@]*")


def project_at(path: LocalPath) -> Git:
    """Raises unless it can be cloned, so call it before making a sandbox for it."""
    git = Git.around(path)
    if not os.path.samefile(git.directory, os.path.expanduser(path)):
        raise InvalidRequestError(
            f"{os.fspath(path)} is a part of the repository {git.directory}, and a clone takes all of it.",
            f"Give {git.directory} as the path.",
        )
    check_self_contained(git)
    return git


def project_label(git: Git) -> dict[str, str]:
    """For a sandbox's `used_by`. `crannog pull` finds the sandbox by it."""
    name = re.sub(r"[^\w.]+", "-", os.path.basename(git.directory))[:40]
    return {PROJECT_LABEL: f"{name}-{hashlib.sha256(os.fsencode(git.directory)).hexdigest()[:8]}"}


def without_login(url: str) -> str | None:
    """None for what only this machine can reach. The user of an SSH remote is no secret, and is needed."""
    if parts := _URL.fullmatch(url):
        scheme, login, rest = parts.groups()
        user = login.partition(":")[0] + "@" if login and "ssh" in scheme.lower() else ""
        return f"{scheme}://{user}{rest}"
    return url if _SCP_STYLE.fullmatch(url) else None


class Source:
    """One repository as it is now. Its uncommitted work is made into trees in `scratch`.

    Of the repositories in it, the `submodules` are to be cloned in turn, and the rest are `left_out`.
    """

    def __init__(self, git: Git, scratch: str) -> None:
        _check(git)
        self.object_format = git.run("rev-parse", "--show-object-format")
        self.head = git.head() or ""
        self.branch = git.ask("symbolic-ref", "-q", "HEAD") or ""
        listing = "--format=%(objectname) %(refname) %(symref)"
        refs = git.run("for-each-ref", listing, "refs/heads", "refs/remotes", "refs/tags")
        rows = [line.split(" ") for line in refs.split("\n") if line]
        self.refs = {name: target for target, name, symbolic in rows if not symbolic}
        self.settings = _remotes(git, self.branch.removeprefix("refs/heads/"))
        self.shallow = ""
        with contextlib.suppress(FileNotFoundError), open(git.path("shallow")) as boundary:
            self.shallow = boundary.read()
        self.git = git.aside(scratch)
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(git.path("index"), os.path.join(scratch, "index"))
        links = self._gitlinks()
        self.staged = self.git.run("write-tree")
        entered = [path for path in links if os.path.lexists(os.path.join(git.directory, path, ".git"))]
        self.submodules = {path: inner for path in entered if (inner := submodule_at(git, path))}
        self._add_tracked(links)
        self.left_out = sorted({*entered, *self._add_untracked()} - self.submodules.keys())
        self.work = self.git.run("write-tree")

    def wanted(self) -> str:
        """For `git pack-objects --revs`."""
        return "".join(
            f"{name}\n" for name in {self.head, self.staged, self.work, *self.refs.values()} if name
        )

    def _gitlinks(self) -> dict[str, bool]:
        """Whether each is left out of a sparse checkout. Git itself trusts the paths in an index."""
        links = {}
        for entry in self.git.run("ls-files", "--stage", "-t", "-z").split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            if _STRAY_PATH.search(path):
                raise InvalidRequestError(
                    f"The index of {self.git.directory} names {path!r}, which is not in its work tree.",
                    "A sandbox may have written it. `git read-tree HEAD` makes it anew.",
                )
            if facts.startswith("16", 2):
                links[path] = facts.startswith("S")
        return links

    def _add_tracked(self, links: dict[str, bool]) -> None:
        """`git add` would run Git in each repository that the index names, with that one's config."""
        self._update_index(links, "--assume-unchanged")
        self.git.run("add", "--update")
        places = {
            path: os.path.join(self.git.directory, path) for path, sparse in links.items() if not sparse
        }
        gone = {path for path, place in places.items() if os.path.islink(place) or not os.path.isdir(place)}
        # A file that a repository has replaced has just become a link to it.
        self._update_index(gone | (self._gitlinks().keys() - links.keys()), "--force-remove")
        for path, inner in self.submodules.items():
            if head := inner.head():
                self.git.run("update-index", "--add", "--cacheinfo", "160000", head, path)

    def _add_untracked(self) -> list[str]:
        """Returns the repositories among it, which are not added."""
        paths = self.git.run("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]
        self._update_index(
            [path for path in paths if not path.endswith("/")], "--add", "--remove", "--replace"
        )
        return [path[:-1] for path in paths if path.endswith("/")]

    def _update_index(self, paths: Iterable[str], *options: str) -> None:
        if listing := "".join(f"{path}\0" for path in paths):
            self.git.run("update-index", *options, "-z", "--stdin", stdin=listing)


def _check(git: Git) -> None:
    if git.run("ls-files", "--unmerged"):
        raise ConflictError(f"{git.directory} has unresolved conflicts.", "Resolve them, or abort the merge.")
    if git.ask("config", "--get-regexp", r"^(extensions\.partialclone|remote\..*\.promisor)$"):
        raise UnsupportedError(
            f"{git.directory} is a partial clone, which lacks some of its history's files.",
            "Use a clone that was made without --filter. A shallow one will do.",
        )


def _remotes(git: Git, branch: str) -> list[str]:
    """Keys and values, in turn."""
    settings = []
    upstream = git.ask("config", f"branch.{branch}.remote") if branch else None
    for name in git.run("remote").splitlines():
        if not (url := without_login(git.ask("remote", "get-url", "--", name) or "")):
            continue
        settings += [
            f"remote.{name}.url",
            url,
            f"remote.{name}.fetch",
            f"+refs/heads/*:refs/remotes/{name}/*",
        ]
        pushed_to = git.ask("remote", "get-url", "--push", "--", name) or ""
        if without_login(pushed_to) != url:  # One that leads nowhere is how people forbid pushing.
            settings += [f"remote.{name}.pushurl", without_login(pushed_to) or "no-push"]
        if name == upstream and (merged := git.ask("config", f"branch.{branch}.merge")):
            settings += [f"branch.{branch}.remote", name, f"branch.{branch}.merge", merged]
    return settings
