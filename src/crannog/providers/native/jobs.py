"""One-off programs that run with power over sandboxes' files."""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import IO

from crannog.guest import linux
from crannog.model.errors import DiskFullError, FileError
from crannog.model.helper import helper_argv, helper_environment
from crannog.providers.native.ids import Ids
from crannog.providers.native.launcher import REFUSED
from crannog.providers.native.refusals import no_user_namespaces

_LOOK_SECONDS = 0.02


def privileged(ids: Ids, argv: list[str]) -> list[str]:
    settings = json.dumps(ids.launcher_maps()), json.dumps(helper_environment())
    return helper_argv("crannog.providers.native.launcher", *settings, *argv)


class Jobs:
    def __init__(self, ids: Ids, home: Path, disk_reserve: int) -> None:
        self._ids = ids
        self._home = home
        self._disk_reserve = disk_reserve

    async def run(
        self,
        argv: list[str],
        *,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        writes: bool = False,
    ) -> bytes:
        """Returns what it printed, unless that goes to `stdout`. Cancelling kills it.

        One that `writes` is also killed when the disk comes down to its reserve.
        """
        with open(linux.memfd_create(), "w+b") as output, open(linux.memfd_create(), "w+b") as errors:
            # subprocess uses vfork, where the loop's own way would copy the whole server.
            job = subprocess.Popen(
                argv if self._ids.is_root else privileged(self._ids, argv),  # Root is spared an interpreter.
                env=helper_environment(),
                cwd=self._home,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=errors,
                process_group=0,
            )
            await self._supervise(job, writes)
            if job.returncode:
                errors.seek(0)
                self._explain(job.returncode, errors.read(1 << 20).decode(errors="replace").strip())
            output.seek(0)
            return output.read()

    async def _supervise(self, job: subprocess.Popen[bytes], writes: bool) -> None:
        loop, ended, pidfd = asyncio.get_running_loop(), asyncio.Event(), linux.pidfd_open(job.pid)
        loop.add_reader(pidfd, ended.set)
        try:
            while not ended.is_set():
                if writes and shutil.disk_usage(self._home).free < self._disk_reserve:
                    raise self._full()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _LOOK_SECONDS if writes else None)
        finally:
            if not ended.is_set():
                os.killpg(job.pid, signal.SIGKILL)
                await ended.wait()
            loop.remove_reader(pidfd)
            os.close(pidfd)
            job.wait()

    def _explain(self, code: int, complaints: str) -> None:
        last = complaints.rpartition("\n")[2][-1000:]
        if code == REFUSED:
            raise no_user_namespaces(last)
        if os.strerror(errno.ENOSPC) in last:
            raise self._full()
        raise FileError(last or f"A helper ended with code {code}.")

    def _full(self) -> DiskFullError:
        return DiskFullError(
            f"The disk that holds {self._home} is too full for this.", "Remove sandboxes or snapshots."
        )
