"""Deletes trees off the request path. A tree is renamed at once, so a crash leaves nothing half there."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from crannog.model.errors import CrannogError

_GATHER_SECONDS = 0.5
_BATCH = 1000

logger = logging.getLogger(__name__)


class Trash:
    def __init__(self, home: Path, run_privileged: Callable[[list[str]], Awaitable[None]]) -> None:
        self._directory = home / "trash"
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._run_privileged = run_privileged
        self._in_use: dict[str, asyncio.Event] = {}
        self._task: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()

    def put(self, tree: Path, after: asyncio.Event | None = None) -> None:
        """`after` is set once no process can change the tree any more."""
        name = f"{tree.name}.{secrets.token_hex(4)}"
        with contextlib.suppress(FileNotFoundError):
            tree.rename(self._directory / name)
            if after:
                self._in_use[name] = after
            self.empty_soon()

    def empty_soon(self) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._empty())

    async def empty_now(self) -> None:
        self._hurry.set()
        if self._task:
            await self._task
        self._hurry.clear()

    async def _empty(self) -> None:
        while self._directory.exists() and any(self._directory.iterdir()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _GATHER_SECONDS)
            trees = list(self._directory.iterdir())[:_BATCH]
            for tree in trees:
                if tree.name in self._in_use:
                    await self._in_use.pop(tree.name).wait()
            try:
                # rm follows no link and copes with any depth.
                await self._run_privileged(["rm", "-rf", "--", *map(str, trees)])
            except CrannogError as error:
                logger.error("Could not empty the trash: %s", error)
                return
