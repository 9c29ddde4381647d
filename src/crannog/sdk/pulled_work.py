"""Takes a sandbox's commits into the caller's repository. They are hostile data, and only ever stored."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import msgspec

from crannog.model.errors import CommandError, ConflictError, FileError, InvalidRequestError
from crannog.sdk.host_git import MAX_MEMORY, MAX_SECONDS, Git
from crannog.sdk.repository_checks import first_line

_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Pulled(msgspec.Struct, frozen=True):
    """`branch` holds the work, and is None if there is none. The last two fields are what stayed behind."""

    branch: str | None
    is_new: bool
    commits: int = 0
    has_uncommitted: bool = False
    passed_over: str | None = None  # The usual branch, which could not be moved.
    other_branches: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()


class Survey:
    """What a sandbox says of its repository. Of that, only object names ever reach Git."""

    def __init__(self, report: str) -> None:
        facts: dict[str, list[str]] = {}
        for line in report.split("\n", 20_000)[:-1]:
            kind, _, value = line.partition(" ")
            facts.setdefault(kind, []).append(value)
        self.is_untouched, self.has_uncommitted = "untouched" in facts, "uncommitted" in facts
        self.tip, self.commits = facts.get("tip", [""])[-1], facts.get("commit", [])
        self.branches = {line.partition(" ")[2]: line.partition(" ")[0] for line in facts.get("branch", [])}
        self.submodules = tuple(facts.get("submodule", ()))
        if not all(map(_OBJECT.fullmatch, (self.tip, *self.commits, *self.branches.values()))):
            raise FileError("The sandbox's account of its repository is malformed.")


def known_commits(git: Git, names: Iterable[str]) -> set[str]:
    listing = git.run("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in names))
    return {fields[0] for fields in map(str.split, listing.splitlines()) if fields[1] == "commit"}


def revisions(tip: str, known: Iterable[str]) -> str:
    return f"{tip}\n" + "".join(f"^{name}\n" for name in known)


def store(git: Git, pack: IO[bytes], tip: str, known: set[str]) -> None:
    """It is unpacked aside. Only what passes fsck, and is reached from `tip`, gets into the repository."""
    objects = git.path("objects")
    # `git gc` removes what has this prefix, should a crash leave it.
    with tempfile.TemporaryDirectory(prefix="tmp_objdir-crannog-", dir=objects) as scratch:
        aside = git.aside(scratch).limited()
        try:
            aside.run("index-pack", "--stdin", "--strict", "--fix-thin", stdin=pack)
            if not known_commits(aside, [tip]):
                raise CommandError("It lacks the commit that was promised.")
            kept = os.path.join(objects, "pack", "pack")
            aside.run("pack-objects", "-q", "--revs", "--local", kept, stdin=revisions(tip, known))
        except CommandError as error:
            raise FileError(
                f"What the sandbox sent is refused. {error.message}",
                f"Nothing was pulled. It must pass Git's checks within {MAX_MEMORY >> 20} MB of memory"
                f" and {MAX_SECONDS} s.",
            ) from None


def check_branch(git: Git, name: str) -> None:
    if name.startswith("-") or name == "HEAD" or git.ask("check-ref-format", f"refs/heads/{name}") is None:
        raise InvalidRequestError(f"{name!r} cannot be the name of a branch.")


class Landing:
    """Puts stored work on a branch, where that loses no commit and changes no work tree."""

    def __init__(self, git: Git, sandbox_id: str, survey: Survey) -> None:
        self._git = git
        self._survey = survey
        self._provisional = f"crannog pull: uncommitted work of {sandbox_id}"

    def on(self, branch: str) -> Pulled:
        if self._git.ask("merge-base", "--is-ancestor", self._survey.tip, f"refs/heads/{branch}") is not None:
            return Pulled(branch, False)
        if not (pulled := self._move(branch)):
            raise ConflictError(
                f"The branch {branch} is checked out, or has commits that the sandbox lacks.",
                "Name another one, or none.",
            )
        return pulled

    def anywhere(self, sandbox_name: str) -> Pulled:
        listing = (
            "for-each-ref",
            "--format=%(refname:lstrip=2)",
            "--contains",
            self._survey.tip,
            "refs/heads",
        )
        if holders := self._git.run(*listing).split():
            return Pulled(min(holders, key=lambda name: not name.startswith("crannog")), False)
        # Git cannot have both a branch `crannog` and one beneath it.
        folder = "crannog-" if self._commit_at("refs/heads/crannog") else "crannog/"
        usual = folder + re.sub(r"\.(?=\.|lock$|$)", "-", sandbox_name)
        names = (f"{usual}-{number}" if number > 1 else usual for number in itertools.count(1))
        pulled = next(filter(None, map(self._move, names)))
        return msgspec.structs.replace(pulled, passed_over=None if pulled.branch == usual else usual)

    def _move(self, branch: str) -> Pulled | None:
        git, ref, tip = self._git, f"refs/heads/{branch}", self._survey.tip
        old = self._commit_at(ref)
        if self._is_in_use(ref) or (old and not self._may_leave(ref, old)):
            return None
        count = int(git.run("rev-list", "--count", tip, "--not", "--branches", "--remotes"))
        reason = self._provisional if self._survey.has_uncommitted else "crannog pull"
        git.run("update-ref", "--no-deref", "--create-reflog", "-m", reason, ref, tip, old or "")
        return Pulled(
            branch, True, max(count - self._survey.has_uncommitted, 0), self._survey.has_uncommitted
        )

    def _may_leave(self, ref: str, old: str) -> bool:
        """The one commit that may be dropped is an earlier pull's of the same sandbox's uncommitted work."""
        lost = self._git.run("rev-list", "--max-count=2", old, f"^{self._survey.tip}").split()
        last_move = ("log", "--walk-reflogs", "--no-show-signature", "-1", "--format=%H %gs", ref, "--")
        return not lost or (lost == [old] and self._git.ask(*last_move) == f"{old} {self._provisional}")

    def _is_in_use(self, ref: str) -> bool:
        if f"branch {ref}" in self._git.run("worktree", "list", "--porcelain").split("\n"):
            return True
        # In a rebase HEAD is detached, and only this file says which branch is being worked on.
        common = Path(self._git.directory, self._git.run("rev-parse", "--git-common-dir"))
        notes = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
        return any(first_line(note) == os.fsencode(ref) for note in notes)

    def _commit_at(self, ref: str) -> str | None:
        return self._git.ask("show-ref", "--verify", "--hash", ref)
