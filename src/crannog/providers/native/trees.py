"""Layers and sandboxes' files as streams, for backups."""

import json
from pathlib import Path
from typing import IO

from crannog.model.helper import helper_argv
from crannog.providers.native import quota
from crannog.providers.native.ids import Ids
from crannog.providers.native.jobs import Jobs

# The rest of a sandbox's directory is made again at each start.
_LASTING = ("upper", "output")


class NativeTrees:
    def __init__(self, home: Path, jobs: Jobs, ids: Ids) -> None:
        self._home = home
        self._jobs = jobs
        subordinates = "with" if ids.many else "without"
        self.keeper = "root" if ids.is_root else f"an ordinary user {subordinates} subordinate ids"

    async def pack_layer(self, layer: str, sink: IO[bytes]) -> None:
        await self._jobs.run(_job("pack", tree=layer, only=None), stdout=sink)

    async def pack_sandbox(self, sandbox_id: str, sink: IO[bytes]) -> None:
        job = _job("pack", tree=f"sandboxes/{sandbox_id}", only=_LASTING)
        await self._jobs.run(job, stdout=sink, writes=sink.seekable())

    async def unpack_layer(self, layer: str, source: IO[bytes]) -> None:
        (self._home / layer).mkdir()
        await self._jobs.run(_job("unpack", tree=layer), stdin=source, writes=True)

    async def unpack_sandbox(self, sandbox_id: str, source: IO[bytes]) -> None:
        tree = f"sandboxes/{sandbox_id}"
        (self._home / tree).mkdir()
        if quota.enforces_quotas(self._home):  # Or these files would escape the limit that a start sets.
            quota.set_quota(self._home / tree, 0)
        await self._jobs.run(_job("unpack", tree=tree), stdin=source, writes=True)


def _job(name: str, **details: object) -> list[str]:
    return helper_argv("crannog.providers.native.tree_job", name, json.dumps(details))
