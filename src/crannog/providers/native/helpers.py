"""The two processes that serve all of a machine's sandboxes: the fork server and the watchdog."""

import asyncio
import subprocess

from crannog.model.helper import helper_argv, helper_environment
from crannog.model.settings import Settings
from crannog.providers.native import cgroups
from crannog.providers.native.checks import require_supported_kernel
from crannog.providers.native.forkserver_client import ForkServerProcess
from crannog.providers.native.headroom import Headroom
from crannog.providers.native.ids import Ids


class Helpers:
    def __init__(self, settings: Settings, ids: Ids) -> None:
        self.headroom = Headroom([])
        self._settings = settings
        self._ids = ids
        self._fork_server: ForkServerProcess | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._launching = asyncio.Lock()

    @property
    def hierarchies(self) -> list[cgroups.Hierarchy] | None:
        """This host's cgroups, once the fork server has been started."""
        return self._fork_server.hierarchies if self._fork_server else None

    async def start(self) -> ForkServerProcess:
        """Either is started again if it has died."""
        home = self._settings.home
        async with self._launching:
            if not self._fork_server or not self._fork_server.alive:
                require_supported_kernel()
                self._fork_server = await asyncio.to_thread(ForkServerProcess.launch, self._ids, home)
                self.headroom = Headroom(self._fork_server.hierarchies)
            if not self._watchdog or self._watchdog.poll() is not None:
                argv = helper_argv("crannog.providers.native.watchdog.main", str(self._settings.disk_reserve))
                self._watchdog = subprocess.Popen(
                    argv, cwd=home, env=helper_environment(), stdin=subprocess.PIPE, start_new_session=True
                )
            return self._fork_server

    def close(self, *, any_runs: bool) -> None:
        """The watchdog and the cgroups stay for as long as a sandbox does."""
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()
            if not any_runs:
                self._watchdog.kill()
                self._watchdog.wait()
                (self._settings.home / "watchdog.pid").unlink(missing_ok=True)
        if self._fork_server:
            self._fork_server.close()
            if not any_runs:
                for hierarchy in self._fork_server.hierarchies:
                    cgroups.release(hierarchy.path)
