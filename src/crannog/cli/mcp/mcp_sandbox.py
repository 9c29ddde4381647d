"""The sandbox of `crannog mcp serve`: the one that the user named, or one that is made on first use."""

from __future__ import annotations

import asyncio
import contextlib
import os
from typing import Any

import click
import msgspec

from crannog import Sandbox
from crannog.cli.sandboxes.create import create_arguments
from crannog.model.errors import InvalidRequestError
from crannog.model.mcp_serving import LABEL, sandbox_key
from crannog.sdk.arguments import parse_mounts, refuse_on_server
from crannog.sdk.client import default_client


class ServedSandbox:
    def __init__(
        self, name: str | None, paths: tuple[str, ...], options: dict[str, Any], *, is_temporary: bool
    ) -> None:
        """What is wrong with the options is said now, to the user, and not later to a model."""
        given = {option: value for option, value in options.items() if value not in (None, (), {})}
        if name is not None and (not name or paths or given or is_temporary):
            raise click.UsageError("--sandbox takes a name, and no PATH or option that describes a new one.")
        if is_temporary and "key" in given:
            raise click.UsageError("--key finds a sandbox again, so it cannot go with --rm.")
        mounts = parse_mounts((*paths, *given.pop("mounts", ())))
        refuse_on_server(default_client(), mounts)
        for mount in mounts:
            if not os.path.isdir(mount.source):
                raise InvalidRequestError(f"{mount.source} is not a directory.")
        work = given.pop("key", None) or (not mounts and os.getcwd())
        key = None if is_temporary else sandbox_key(work, msgspec.to_builtins(mounts), given)
        labels = given.get("used_by", {}) | {LABEL: "stdio"}
        self._options = given | {"mounts": mounts, "key": key, "used_by": labels}
        self._name = name
        self._is_temporary = is_temporary
        self._making: asyncio.Future[str] | None = None
        self.held = contextlib.ExitStack()

    async def reference(self) -> str:
        if self._name:
            return self._name
        if not self._making or (self._making.done() and self._making.exception()):
            self._making = asyncio.ensure_future(asyncio.to_thread(self._make))
        return await asyncio.shield(self._making)

    def replace(self, lost: str) -> bool:
        """Whether the next call gets a new one."""
        making = self._making
        if making and making.done() and not making.exception() and making.result() == lost:
            self._making = None
        return not self._name

    def _make(self) -> str:
        sandbox = Sandbox.create(**create_arguments((), self._options))
        if self._is_temporary:
            self.held.enter_context(sandbox)
        return sandbox.id
