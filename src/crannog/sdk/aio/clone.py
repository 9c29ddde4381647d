"""Gives a sandbox a copy of a Git project."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping

from crannog.model.errors import CommandError, ConflictError, InvalidRequestError, UnsupportedError
from crannog.sdk import git_scripts
from crannog.sdk.aio import runtime
from crannog.sdk.aio.sandbox import AsyncSandbox
from crannog.sdk.aio.stillness import AsyncStillness
from crannog.sdk.arguments import Data
from crannog.sdk.clone_source import PROJECT_LABEL, Source, project_at, project_label
from crannog.sdk.command import LocalPath
from crannog.sdk.host_git import Git, last_words


async def clone_into(
    sandbox: AsyncSandbox, path: LocalPath, *, tell: Callable[[str], object] = warnings.warn
) -> bool:
    """History, branches, remotes and uncommitted work, but no ignored file, hook, setting or login.

    False if the sandbox has its clone already, which is then left as it is. `tell` gets a line for each
    repository in the project that is left out.
    """
    git = await runtime.in_thread(project_at, path)
    project, draft = project_label(git)[PROJECT_LABEL], git_scripts.DRAFT + os.urandom(8).hex()
    if present := (await run_script(sandbox, git_scripts.BEGIN, draft)).strip():
        if present != project:
            raise ConflictError(
                f"{sandbox.name} has a clone of another directory than {git.directory}.",
                "Leave out the path to go on with that one, or use another sandbox.",
            )
        return False
    async with AsyncStillness(git, sandbox) as stillness:
        left_out = await _send(sandbox, git, f"./{draft}")
        await stillness.insist()
    for directory in left_out:
        name = os.path.relpath(directory, git.directory)
        tell(f"{name!r} is left out of the clone: it is a repository, but no submodule that is safe to enter")
    await run_script(sandbox, git_scripts.FINISH, draft, project)
    return True


async def _send(sandbox: AsyncSandbox, git: Git, target: str) -> list[str]:
    """Returns the directories that are left out."""
    with tempfile.TemporaryDirectory(prefix="crannog-clone-") as scratch:
        source = await runtime.in_thread(Source, git, scratch)
        packing = ("pack-objects", "-q", "--revs", "--delta-base-offset", "--stdout")
        with source.git.reading(*packing, stdin=source.wanted()) as pack:
            await run_script(sandbox, git_scripts.RECEIVE, target, source.object_format, stdin=pack)
        state = (source.branch, source.head, source.staged, source.work, source.shallow, *source.settings)
        refs = "".join(f"{commit} {name}\n" for name, commit in source.refs.items())
        await run_script(sandbox, git_scripts.CHECK_OUT, target, *state, stdin=refs)
    left_out = [os.path.join(git.directory, path) for path in source.left_out]
    for path, inner in source.submodules.items():
        left_out += await _send(sandbox, inner, f"{target}/{path}")
    return left_out


async def run_script(
    sandbox: AsyncSandbox,
    script: str,
    *arguments: str,
    stdin: Data | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    result = await sandbox.exec(["/bin/sh", "-c", script, "crannog-git", *arguments], stdin=stdin, env=env)
    if result.exit_code == git_scripts.NO_GIT:
        raise UnsupportedError(f"{sandbox.name} has no Git.", "Use an image or profile that has it.")
    if result.exit_code == git_scripts.OCCUPIED:
        raise ConflictError(
            f"{sandbox.name} has files where the clone would go.",
            "Use a sandbox whose working directory is empty.",
        )
    if result.exit_code == git_scripts.NO_REPOSITORY:
        raise InvalidRequestError(
            f"{sandbox.name} has no Git repository in its working directory.", "`crannog cp` copies files."
        )
    if not result.success:
        cause = (result.reason or "").replace("_", " ") or last_words(result.stderr_bytes)
        raise CommandError(f"Git failed in {sandbox.name}: {cause}")
    return result.stdout
