"""Brings a sandbox's work on a Git project back as a branch."""

from __future__ import annotations

import contextlib
import os
import tempfile

import msgspec

from crannog.model.errors import ConflictError, CrannogError, InvalidRequestError, TooLargeError
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.sdk import git_scripts, pulled_work
from crannog.sdk.aio import runtime
from crannog.sdk.aio.clone import run_script
from crannog.sdk.aio.sandbox import AsyncSandbox
from crannog.sdk.aio.stillness import AsyncStillness
from crannog.sdk.clone_source import project_label
from crannog.sdk.command import LocalPath
from crannog.sdk.git_identity import git_identity
from crannog.sdk.host_git import Git
from crannog.sdk.pulled_work import Landing, Pulled, Survey
from crannog.sdk.repository_checks import check_self_contained

MAX_PACK = 2 << 30

_NOBODY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Crannog"), ("EMAIL", "crannog@localhost"))
}


async def pull_from(
    sandbox: AsyncSandbox, path: LocalPath = ".", *, branch: str | None = None, source: str | None = None
) -> Pulled:
    """Its commits, with its uncommitted work as one more. No work tree, index or current branch changes.

    `branch` is where they go, in place of `crannog/NAME`. `source` is its branch, in place of its HEAD.
    """
    git = await runtime.in_thread(Git.around, path)
    await runtime.in_thread(check_self_contained, git)  # Before any sandbox is frozen for it.
    for mount in sandbox.last_seen.mounts:
        if mount.target == WORKSPACE_DIRECTORY:
            raise InvalidRequestError(
                f"{sandbox.name} works in {mount.source} itself, so there is nothing to pull.",
                f"`crannog diff {sandbox.name}` shows what has changed.",
            )
    async with AsyncStillness(git, sandbox) as stillness:
        return await _pull(sandbox, git, stillness, branch, source)


async def _pull(
    sandbox: AsyncSandbox, git: Git, stillness: AsyncStillness, branch: str | None, source: str | None
) -> Pulled:
    if branch is not None:
        await runtime.in_thread(pulled_work.check_branch, git, branch)
    author = _NOBODY | await runtime.in_thread(git_identity, git.directory)
    message = f"Uncommitted work in {sandbox.name}"
    survey = Survey(await run_script(sandbox, git_scripts.SURVEY, source or "", message, env=author))
    await stillness.insist()
    names = (survey.tip, *survey.commits, *survey.branches.values())
    known = await runtime.in_thread(pulled_work.known_commits, git, names)
    if survey.is_untouched and branch is None:
        pulled = Pulled(None, False)
    else:
        is_from_here = project_label(git).items() <= sandbox.last_seen.used_by.items()
        head = await runtime.in_thread(git.head)
        if head and not known and not is_from_here and branch is None:
            raise ConflictError(
                f"The repository in {sandbox.name} shares no history with {git.directory}.",
                "Pull from within its project, or name a branch to take it here all the same.",
            )
        if survey.tip not in known:
            await _fetch(sandbox, git, stillness, survey.tip, known)
        landing = Landing(git, sandbox.id, survey)
        pulled = await runtime.in_thread(
            lambda: landing.on(branch) if branch else landing.anywhere(sandbox.name)
        )
    others = tuple(name for name, commit in survey.branches.items() if commit not in known)
    return msgspec.structs.replace(pulled, other_branches=others, submodules=survey.submodules)


async def _fetch(
    sandbox: AsyncSandbox, git: Git, stillness: AsyncStillness, tip: str, known: set[str]
) -> None:
    remote = f"/tmp/crannog-pull-{os.urandom(8).hex()}.pack"
    with tempfile.TemporaryFile() as pack:
        try:
            await run_script(sandbox, git_scripts.PACK, remote, stdin=pulled_work.revisions(tip, known))
            async for piece in sandbox.files.read_stream(remote):
                pack.write(piece)
                if pack.tell() > MAX_PACK:
                    raise TooLargeError(
                        f"The work in {sandbox.name} comes to more than {MAX_PACK >> 30} GB.",
                        "List large files in its .gitignore, and take them with `crannog cp`.",
                    )
        finally:
            with contextlib.suppress(CrannogError):
                await sandbox.files.remove(remote)
        pack.seek(0)
        await stillness.insist()
        await runtime.in_thread(pulled_work.store, git, pack, tip, known)
