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
_PREFIX = ".trash-"

logger = logging.getLogger(__name__)


class Trash:
    def __init__(self, home: Path, run_privileged: Callable[[list[str]], Awaitable[object]]) -> None:
        self._run_privileged = run_privileged
        self._trees: dict[Path, asyncio.Event | None] = dict.fromkeys(home.glob(f"*/{_PREFIX}*"))
        self._task: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()

    def put(self, tree: Path, after: asyncio.Event | None = None) -> None:
        """`after` is set once no process can change the tree any more."""
        if tree.name.startswith(_PREFIX):
            return
        # It stays in its directory, since moving it to another takes the rights of its owner.
        doomed = tree.with_name(f"{_PREFIX}{secrets.token_hex(4)}")
        with contextlib.suppress(FileNotFoundError):
            self._trees[tree.rename(doomed)] = after
            self.empty_soon()

    def empty_soon(self) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._empty())

    async def empty_now(self) -> None:
        self._hurry.set()
        if self._task:
            await asyncio.shield(self._task)
        self._hurry.clear()

    async def _empty(self) -> None:
        while self._trees:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _GATHER_SECONDS)
            trees = list(self._trees)[:_BATCH]
            for tree in trees:
                if unused := self._trees.pop(tree):
                    await unused.wait()
            try:
                # rm follows no link and copes with any depth.
                await self._run_privileged(["rm", "-rf", "--", *map(str, trees)])
            except (CrannogError, OSError) as error:
                logger.error("Could not empty the trash: %s", error)
