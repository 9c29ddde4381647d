"""The files of restore points, as the daemon sees them."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from crannog.guest import linux
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, from_wire
from crannog.model.helper import helper_argv
from crannog.model.restore_points import Restored
from crannog.model.snapshots import Change
from crannog.model.whole_file import sync_path
from crannog.providers.native import git_guards, host_directory
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.sharing import Sharing
from crannog.providers.native.trash import Trash


class Saved(msgspec.Struct):
    files: int
    size: int
    unreadable: int


class NativePoints:
    def __init__(self, home: Path, jobs: Jobs, trash: Trash, sharing: Sharing) -> None:
        self._shelf = home / "restore-points"
        self._jobs = jobs
        self._trash = trash
        self._sharing = sharing

    def has(self, point: str) -> bool:
        return (self._shelf / point).exists()

    def discard(self, pattern: str) -> None:
        for tree in list(self._shelf.glob(pattern)):
            self._trash.put(tree)

    def discard_drafts(self) -> None:
        self.discard("draft-*")

    async def save(
        self,
        directory: str,
        point: str,
        base: str | None,
        limit: int | None,
        reserve: int,
        *,
        unless_same: bool,
    ) -> Saved | None:
        """Whole and on disk, or not at all. With `unless_same`, None if `base` is just as good."""
        self._shelf.mkdir(mode=0o700, exist_ok=True)
        draft = self._shelf / f"draft-{secrets.token_hex(4)}"
        try:
            draft.mkdir()
            room = shutil.disk_usage(draft).free - reserve
            saved = await self._job(
                "save", directory, draft.name, base, limit=limit, room=room, unless_same=unless_same
            )
            if saved:
                draft.rename(self._shelf / point)
                await asyncio.to_thread(sync_path, self._shelf)
        finally:
            self._trash.put(draft)
        return Saved(**saved) if saved else None

    async def diff(self, directory: str, point: str, paths: list[str]) -> list[Change]:
        return codec.convert(await self._job("diff", directory, point, None, paths=paths), list[Change])

    async def patch(self, directory: str, point: str, paths: list[str]) -> str:
        return str(await self._job("show", directory, point, None, paths=paths))

    async def restore(self, directory: str, point: str, undo: str | None, paths: list[str]) -> Restored:
        """Sandboxes that share it must be held still. `undo` is a point of it as it is now."""
        top = Path(directory)
        repositories = [top / path for path in await self._job("repositories", directory, point, None)]
        repositories.append(self._shelf / ".git")  # There is none, so only the global configs speak for it.
        sealed = _within(top, await asyncio.to_thread(_run_by_host, top, repositories))
        held = _within(top, [*self._sharing.guarded(), *(path.resolve() for path in host_directory.OWN_CODE)])
        outcome = await self._job("restore", directory, point, undo, paths=paths, held=held, sealed=sealed)
        return codec.convert(outcome, Restored)

    async def _job(self, name: str, directory: str, point: str, other: str | None, **details: object) -> Any:
        places = {"point": str(self._shelf / point), "other": other and str(self._shelf / other)}
        with open(linux.memfd_create(), "w+b") as request:  # Its paths may be too many for an argument.
            request.write(json.dumps(details | places | {"directory": directory}).encode())
            request.seek(0)
            argv = helper_argv("crannog.providers.native.points.job", name)
            reply = json.loads(await self._jobs.run(argv, stdin=request, writes=name == "save"))
        if "error" in reply:
            raise from_wire(**reply["error"])
        return reply["result"]


def _run_by_host(top: Path, repositories: list[Path]) -> set[Path]:
    """What the guards of those repositories would hold now, present or not."""
    paths: set[Path] = set()
    for repository in repositories:
        # No sandbox starts beside a repository that is refused, so one made it, and it must be removable.
        with contextlib.suppress(InvalidRequestError, OSError):
            paths.update(git_guards.paths_to_guard(repository, {}, top, prepare=False))
    return paths | {Path(os.path.realpath(path)) for path in paths}


def _within(top: Path, paths: Iterable[Path]) -> list[str]:
    return [str(path.relative_to(top)) for path in paths if path.is_relative_to(top)]
