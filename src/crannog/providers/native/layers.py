"""Capturing, comparing and measuring sandboxes' files, as the daemon sees it."""

import json
import secrets
from pathlib import Path
from typing import IO

from crannog.model import codec
from crannog.model.helper import helper_argv
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.model.snapshots import Change
from crannog.providers.native.ids import BASE
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.trash import Trash


class NativeLayers:
    def __init__(self, home: Path, jobs: Jobs, trash: Trash) -> None:
        self._home = home
        self._jobs = jobs
        self._trash = trash

    async def capture(self, sandbox_id: str, target: str) -> int:
        return await self.merge((_upper(sandbox_id),), target)

    async def merge(self, layers: tuple[str, ...], target: str) -> int:
        draft = self._home / "layers" / f"draft-{secrets.token_hex(4)}"
        try:
            draft.mkdir()
            report = await self._job("copy", {"layers": layers, "target": str(draft)})
            draft.rename(self._home / target)
        finally:
            self._trash.put(draft)
        return int(report.split()[0]) << 10

    async def export(self, layers: tuple[str, ...], file: IO[bytes]) -> None:
        await self._job("export", {"layers": layers, "base": BASE}, file)

    async def diff(self, sandbox_id: str, layers: tuple[str, ...], since: tuple[str, ...]) -> list[Change]:
        return codec.decode(
            await self._job("diff", {"new": [_upper(sandbox_id), *layers], "old": since}), list[Change]
        )

    async def carry(self, sandbox_id: str, old: RootFileSystem, new: RootFileSystem) -> None:
        upper = _upper(sandbox_id)
        await self._jobs.run(
            ["rm", "-rf", f"sandboxes/{sandbox_id}/memory", upper]
        )  # It fits only those files.
        (self._home / upper).mkdir()
        job = {"old": old, "new": new, "whole": WORKSPACE_DIRECTORY, "target": upper}
        await self._jobs.run(
            helper_argv("crannog.providers.native.carry_job", codec.encode(job).decode()), writes=True
        )

    async def disk_used(self, sandbox_ids: list[str]) -> dict[str, int]:
        # du follows no link. It complains of files that vanish as it goes, and counts the rest.
        script = 'cd sandboxes && du -sk -- "$@" 2>/dev/null; true'
        report = await self._jobs.run(["sh", "-c", script, "-", *sandbox_ids])
        return {name: int(size) << 10 for size, name in map(str.split, report.decode().splitlines())}

    async def _job(self, name: str, details: dict[str, object], output: IO[bytes] | None = None) -> bytes:
        argv = helper_argv("crannog.providers.native.layer_jobs", name, json.dumps(details))
        return await self._jobs.run(argv, stdout=output, writes=name == "copy")


def _upper(sandbox_id: str) -> str:
    return f"sandboxes/{sandbox_id}/upper"
