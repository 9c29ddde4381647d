"""Runs cells, one at a time in each context, and tells when a context has lost its state."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec

from crannog.control.grants.grants import Grants
from crannog.control.guests.guests import Guests
from crannog.control.interpreter.exchange import Exchange, fate_of
from crannog.control.interpreter.kernels import Kernels
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.commands import check_environment
from crannog.model.errors import CommandError, InvalidRequestError, UnsupportedError, cut_off
from crannog.model.interpreter import (
    CodeEnding,
    CodeError,
    CodeEvent,
    CodeSpec,
    ContextInfo,
    ContextSpec,
)
from crannog.store.records import ContextRecord

PYTHON = "python"

_ALIASES = {"py": PYTHON, "python3": PYTHON, "js": "javascript", "ts": "typescript"}


class Interpreter:
    """A language's default context has that language as its id."""

    def __init__(
        self, registry: Registry, lifecycle: Lifecycle, guests: Guests, grants: Grants, kernels: Kernels
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._guests = guests
        self._grants = grants
        self._kernels = kernels

    async def run(
        self, principal: Principal, reference: str, spec: CodeSpec
    ) -> AsyncGenerator[CodeEvent | CodeEnding]:
        """Giving it up interrupts the cell."""
        if spec.context and spec.language:
            raise InvalidRequestError("Give a context or a language, not both.")
        check_environment(spec.env)
        context_id, kernels = spec.context or _language(spec.language), self._kernels
        async with self._using(principal, reference, context_id) as entry:
            if not spec.context or context_id == PYTHON:
                kernels.add(entry, context_id, context_id, None)
            for _ in range(2):  # A kernel can end between the look at it and the cell's start.
                link, offset = await kernels.running(entry, context_id)
                context = kernels.find(entry, context_id)
                if spec.env and context.language != PYTHON:
                    raise UnsupportedError(f"Variables for one call work in python, not {context.language}.")
                exchange = Exchange(link)
                async with contextlib.aclosing(self._carry(entry, context, exchange, spec, offset)) as events:
                    async for event in events:
                        yield event
                if exchange.has_started or not link.ending:
                    break
            else:
                raise CommandError(f"The kernel {fate_of(link.ending)} before it took the code.")
            ending = self._ending(entry, context, exchange)
        yield ending

    def contexts(self, principal: Principal, reference: str) -> list[ContextInfo]:
        return [_described(context) for context in self._registry.find(principal, reference).record.contexts]

    async def create_context(self, principal: Principal, reference: str, spec: ContextSpec) -> ContextInfo:
        context_id = new_id("ctx")
        async with self._using(principal, reference, context_id) as entry:
            self._kernels.add(entry, context_id, _language(spec.language), spec.cwd)
            await self._kernels.running(entry, context_id)
            return _described(self._kernels.find(entry, context_id))

    async def restart_context(self, principal: Principal, reference: str, context_id: str) -> None:
        """It does not wait for a cell that runs."""
        entry = self._registry.find(principal, reference)
        await self._guests.wake(principal, reference)
        if context_id == PYTHON:
            self._kernels.add(entry, PYTHON, PYTHON, None)
        await self._kernels.kill(entry, self._kernels.find(entry, context_id))
        async with self._using(principal, reference, context_id):
            await self._kernels.kill(entry, self._kernels.find(entry, context_id))
            self._kernels.change(entry, context_id, process=None, has_state=False, loss=None)
            await self._kernels.running(entry, context_id)

    async def delete_context(self, principal: Principal, reference: str, context_id: str) -> None:
        entry = self._registry.find(principal, reference)
        await self._guests.wake(principal, reference)
        context = self._kernels.find(entry, context_id)
        self._kernels.forget(entry, context_id)
        await self._kernels.kill(entry, context)

    async def warm(self, member: Entry, profile: Profile) -> None:
        if profile.spec.preload is not None:
            self._kernels.add(member, PYTHON, PYTHON, None)
            await self._kernels.running(member, PYTHON, profile.spec.preload)

    @contextlib.asynccontextmanager
    async def _using(self, principal: Principal, reference: str, context_id: str) -> AsyncIterator[Entry]:
        entry = self._registry.find(principal, reference)
        async with self._kernels.lock(entry, context_id):
            await self._guests.wake(principal, reference)
            entry.cells += 1
            try:
                yield entry
            finally:
                entry.cells -= 1
                if entry.record.status == "running":
                    self._registry.note_use(entry)

    async def _carry(
        self, entry: Entry, context: ContextRecord, exchange: Exchange, spec: CodeSpec, offset: int
    ) -> AsyncGenerator[CodeEvent]:
        if context.loss:  # As output too, which is all that many agents are shown.
            yield CodeEvent("stderr", f"The kernel {context.loss}. Its variables and imports are gone.\n")
        self._kernels.change(entry, context.id, has_state=True, loss=None)
        events = exchange.run(spec, self._grants.variables(entry.record), offset)
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event
        finally:
            if not exchange.ending and not exchange.link.ending:
                self._lifecycle.in_background(exchange.give_up())

    def _ending(self, entry: Entry, context: ContextRecord, exchange: Exchange) -> CodeEnding:
        process = exchange.link.ending
        if not process:
            ending = exchange.ending or CodeEnding(timed_out=True)
            return msgspec.structs.replace(ending, restarted=bool(context.loss))
        if process.reason == "stopped":
            raise cut_off()
        self._kernels.change(entry, context.id, has_state=False)  # This call tells of it.
        value = f"The kernel {fate_of(process)}. Its variables and imports are gone."
        error = CodeError("KernelDied", value, f"KernelDied: {value}")
        return CodeEnding(error, timed_out=exchange.timed_out, restarted=True)


def _language(name: str | None) -> str:
    name = (name or PYTHON).lower()
    return _ALIASES.get(name, name)


def _described(context: ContextRecord) -> ContextInfo:
    return ContextInfo(context.id, context.language, context.cwd)
