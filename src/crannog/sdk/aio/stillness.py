"""Keeps this machine's sandboxes from changing a repository between its checks and its use."""

from __future__ import annotations

import contextlib
import glob
import os
import time

from crannog.model import codec
from crannog.model.errors import ConflictError, InvalidRequestError
from crannog.model.restore_points import Directories, can_write_in
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.http import AsyncResponse
from crannog.sdk.aio.sandbox import AsyncSandbox
from crannog.sdk.client import Client
from crannog.sdk.host_git import Git
from crannog.sdk.repository_checks import check_self_contained

_GLANCE_SECONDS = 0.01


class AsyncStillness:
    """For a block that works with `sandbox`. Any other that can write in the repository is frozen."""

    def __init__(self, git: Git, sandbox: AsyncSandbox) -> None:
        self._git = git
        self._sandbox = sandbox
        self._freeze: AsyncResponse | None = None

    async def __aenter__(self) -> AsyncStillness:
        git, sandbox = self._git, self._sandbox
        common = await runtime.in_thread(git.run, "rev-parse", "--git-common-dir")
        paths = (git.directory, os.path.realpath(os.path.join(git.directory, common)))
        for mount in sandbox.last_seen.mounts:
            if can_write_in(mount, paths):
                raise InvalidRequestError(
                    f"{sandbox.name} can write in {git.directory} itself, through {mount.source}.",
                    "Share that with :ro, or work in it directly.",
                )
        home = sandbox._api.client.home
        try:
            if glob.glob("run/sb-*", root_dir=home):  # With none running, a server's user needs no daemon.
                body = codec.encode(Directories(paths, but=sandbox.id))
                self._freeze = await AsyncApi(Client(home=home)).open("POST", "/v1/freezes", body)
                await self._freeze.next_pieces()
            await runtime.in_thread(check_self_contained, git)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._freeze:
            self._freeze.close()

    async def insist(self) -> None:
        """Raises if the daemon has let them go."""
        if not self._freeze:
            return
        self._freeze.deadline = time.monotonic() + _GLANCE_SECONDS
        try:
            with contextlib.suppress(ConnectionError):
                await self._freeze.next_pieces()
        except TimeoutError:
            return
        raise ConflictError(f"A sandbox may have changed {self._git.directory} meanwhile.", "Try again.")
