"""A sandbox's contexts, as its record has them, and the kernel of each."""

import asyncio
import contextlib
import posixpath
import re
import secrets
import signal
import weakref
from typing import Any

import msgspec

from crannog.control.grants.grants import Grants
from crannog.control.guests.process_link import ProcessLink
from crannog.control.interpreter.exchange import NO_SUCH_LANGUAGE, Exchange, fate_of
from crannog.control.interpreter.kits import Kits
from crannog.control.nodes.fleet import Fleet
from crannog.control.profiles.builds import digest
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import (
    CapacityError,
    CommandError,
    CrannogError,
    NotFoundError,
    ProcessNotFoundError,
    UnsupportedError,
)
from crannog.model.interpreter import CodeSpec
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.store.records import ContextRecord

MAX_CONTEXTS = 64

_START_SECONDS = 300
_SHOWN_ERRORS = 2000
# Variables that Python and its usual libraries read once, at their start.
_READ_AT_START = re.compile(r"PATH|HOME|TZ|TMPDIR|LANG|(LC_|LD_|PYTHON|MPL|XDG_).*|.*_NUM_THREADS")


class Kernels:
    def __init__(self, registry: Registry, fleet: Fleet, grants: Grants, kits: Kits) -> None:
        self._registry = registry
        self._fleet = fleet
        self._grants = grants
        self._kits = kits
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    def lock(self, entry: Entry, context_id: str) -> asyncio.Lock:
        """Those who wait for it get it in order."""
        return self._locks.setdefault((entry.id, context_id), asyncio.Lock())

    def find(self, entry: Entry, context_id: str) -> ContextRecord:
        for context in entry.record.contexts:
            if context.id == context_id:
                return context
        raise NotFoundError(f"The sandbox {entry.record.name} has no context {context_id!r}.")

    def add(self, entry: Entry, context_id: str, language: str, cwd: str | None) -> None:
        record = entry.record
        if any(context.id == context_id for context in record.contexts):
            return
        if len(record.contexts) >= MAX_CONTEXTS:
            raise CapacityError(f"The sandbox has {MAX_CONTEXTS} contexts already.", "Delete one.")
        assert record.rootfs
        directory = posixpath.normpath(posixpath.join(record.rootfs.workdir, cwd or ""))
        if record.e2b and not cwd and (directory, record.rootfs.user) == (WORKSPACE_DIRECTORY, None):
            directory = "~"  # Where its commands start, and its files go.
        self._registry.update(
            entry, contexts=(*record.contexts, ContextRecord(context_id, language, directory))
        )

    def change(self, entry: Entry, context_id: str, **changes: Any) -> None:
        contexts = tuple(
            msgspec.structs.replace(context, **changes) if context.id == context_id else context
            for context in entry.record.contexts
        )
        if contexts != entry.record.contexts and not entry.is_over:
            self._registry.update(entry, contexts=contexts)

    def forget(self, entry: Entry, context_id: str) -> None:
        if not entry.is_over:
            others = tuple(context for context in entry.record.contexts if context.id != context_id)
            self._registry.update(entry, contexts=others)

    async def kill(self, entry: Entry, context: ContextRecord) -> None:
        """With all that its cells have started."""
        if context.process:
            with contextlib.suppress(ProcessNotFoundError):
                await ProcessLink(self._fleet, entry.id, context.process).signal(signal.SIGKILL)

    async def running(
        self, entry: Entry, context_id: str, preload: tuple[str, ...] = ()
    ) -> tuple[ProcessLink, int]:
        """Its kernel, started if need be, and where its output has got to. The caller holds the lock."""
        context = self.find(entry, context_id)
        if context.process:
            link, process = ProcessLink(self._fleet, entry.id, context.process), None
            with contextlib.suppress(ProcessNotFoundError):
                process = await link.ask("describe", wait=False)
            # A pool's kernel was started before the sandbox had variables of its own.
            fits = context.has_state or context.settings == self._settings(entry)
            if process and process.exit_code is None and fits:
                return link, process.output_bytes
            await self.kill(entry, context)
            loss = fate_of(process) if context.has_state else context.loss
            self.change(entry, context_id, process=None, has_state=False, loss=loss)
        try:
            link = await self._start(entry, context, preload)
        except CrannogError:
            await self.kill(entry, self.find(entry, context_id))
            if not context.settings:  # It has never worked.
                self.forget(entry, context_id)
            raise
        return link, (await link.ask("describe", wait=False)).output_bytes

    def _settings(self, entry: Entry) -> str:
        variables = self._grants.variables(entry.record)
        return digest(sorted(pair for pair in variables.items() if _READ_AT_START.fullmatch(pair[0])))

    async def _start(self, entry: Entry, context: ContextRecord, preload: tuple[str, ...]) -> ProcessLink:
        async with self.lock(entry, ""):
            python = await self._kits.provide(entry)
        self.find(entry, context.id)  # It may have been deleted meanwhile.
        link = ProcessLink(self._fleet, entry.id, f"kernel-{secrets.token_hex(6)}")
        variables = self._grants.variables(entry.record)
        self.change(entry, context.id, process=link.process_id, settings=self._settings(entry))
        command = [python.program, "-IS", f"{python.kit}/bridge.py", context.language]
        how = {"cwd": context.cwd, "stdin": True, "background": True, "unlisted": True}
        await link.ask("start", command=command, variables=variables, **how)
        exchange = Exchange(link)
        async for _ in exchange.run(CodeSpec("", timeout=_START_SECONDS), variables, 0, preload):
            pass
        if exchange.ending:
            return link
        if link.ending and link.ending.exit_code == NO_SUCH_LANGUAGE:
            raise UnsupportedError(
                f"The sandbox has no Jupyter kernel for {context.language}.",
                "Install one there, or use python.",
            )
        errors = link.errors.decode(errors="replace").strip()[-_SHOWN_ERRORS:]
        fate = fate_of(link.ending) if link.ending else "did not answer"
        raise CommandError(f"The kernel {fate} as it started" + (f": {errors}" if errors else "."))
