"""A sandbox's timeout, its pause and its resumption."""

from typing import Annotated

import msgspec
from msgspec import Meta

from crannog.api.calls.route import Raw
from crannog.api.e2b import views
from crannog.api.e2b.errors import refuse_any
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.routes import lifecycle
from crannog.control.e2b.sandboxes import e2b_of
from crannog.control.sandboxes.registry import Entry
from crannog.model import codec
from crannog.model.errors import ConflictError, SandboxNotFoundError
from crannog.model.sandbox import OnTimeout, Seconds
from crannog.store.records import E2bRecord

routes = E2bRoutes()

DEFAULT_SECONDS = 300
Retention = Annotated[int, Meta(ge=1, le=100 * 365 * 86400)]

_AT_ONCE = 1e-6  # To Crannog, 0 is never.


class TimeoutRequest(msgspec.Struct):
    timeout: Seconds


class RefreshRequest(msgspec.Struct):
    duration: Seconds = 15


class PauseRequest(msgspec.Struct):
    memory: bool | None = None


class ConnectRequest(msgspec.Struct, rename="camel"):
    timeout: Seconds = DEFAULT_SECONDS
    memory: bool | None = None
    cpu_count: int | None = None
    memory_mb: int | None = msgspec.field(name="memoryMB", default=None)


class RetentionRequest(msgspec.Struct, rename="camel"):
    paused_retention_seconds: Retention | None


def term_of(e2b: E2bRecord, seconds: float) -> tuple[float, OnTimeout]:
    return seconds or _AT_ONCE, "stop" if e2b.auto_pause else "delete"


@routes.add("POST", "/sandboxes/{sandbox}/timeout", body=TimeoutRequest)
async def set_timeout(call: E2bCall) -> None:
    await _set_term(call, _running(call), call.body.timeout)


@routes.add("POST", "/sandboxes/{sandbox}/refreshes", body=RefreshRequest)
async def refresh_sandbox(call: E2bCall) -> None:
    await _extend(call, _running(call), call.body.duration)


@routes.add("POST", "/sandboxes/{sandbox}/pause", body=PauseRequest)
async def pause_sandbox(call: E2bCall) -> None:
    entry = call.control.e2b.find(call.principal, call.sandbox, "read")
    if call.control.e2b.is_paused(entry.record):
        raise ConflictError("The sandbox is paused already.")
    keeps_memory = call.body.memory is not False
    if call.principal.may("manage", entry.record):  # Else the next call is refused, and audited.
        call.control.e2b.amend(entry, keeps="memory" if keeps_memory else "disk")
    await call.caller.ask(lifecycle.set_term, seconds=_AT_ONCE, on_timeout="stop")
    call.server.open_calls.review()  # Or they would wake it.
    if keeps_memory:
        await call.caller.ask(lifecycle.pause_sandbox)
    else:
        await call.caller.ask(lifecycle.hibernate_sandbox, memory=False)


@routes.add("POST", "/sandboxes/{sandbox}/connect", body=ConnectRequest)
@routes.add("POST", "/v2/sandboxes/{sandbox}/connect", body=ConnectRequest)
async def connect_to_sandbox(call: E2bCall) -> Raw:
    """Whoever may only open it leaves its deadline alone."""
    sandboxes, wanted = call.control.e2b, call.body
    entry = sandboxes.find(call.principal, call.sandbox)
    if entry.record.owner != call.principal.member:
        call.audit("connect_to_sandbox", entry.record)
    if was_paused := sandboxes.is_paused(entry.record):
        await _resume(call, entry)
    if call.principal.may("manage", entry.record):
        await (_set_term if was_paused else _extend)(call, entry, wanted.timeout)
    sandboxes.note_key(call.principal, entry)
    return Raw(codec.encode(views.opened(call, entry.record)), "application/json", 201 if was_paused else 200)


@routes.add("POST", "/sandboxes/{sandbox}/resume", body=ConnectRequest)
async def resume_sandbox(call: E2bCall) -> object:
    if not call.control.e2b.is_paused(call.control.e2b.find(call.principal, call.sandbox).record):
        raise ConflictError("The sandbox is running already.")
    return await connect_to_sandbox(call)


@routes.add("PUT", "/sandboxes/{sandbox}/paused-retention", body=RetentionRequest)
async def set_retention(call: E2bCall) -> None:
    entry = call.control.e2b.find(call.principal, call.sandbox, "manage")
    if call.control.e2b.is_paused(entry.record):  # Its clock starts again.
        await call.caller.ask(lifecycle.set_term, seconds=_AT_ONCE)
    call.control.e2b.amend(entry, retention=call.body.paused_retention_seconds)
    call.audit("set_retention", entry.record, seconds=call.body.paused_retention_seconds)


def _running(call: E2bCall) -> Entry:
    entry = call.control.e2b.find(call.principal, call.sandbox, "read")
    if call.control.e2b.is_paused(entry.record):
        raise SandboxNotFoundError(f"The sandbox {entry.id} was not found running: it is paused.")
    return entry


async def _resume(call: E2bCall, entry: Entry) -> None:
    wanted, record = call.body, entry.record
    refuse_any(
        {
            "resuming with another number of CPUs": wanted.cpu_count not in (None, views.cpu_count(record)),
            "resuming with other memory": wanted.memory_mb not in (None, record.limits.memory >> 20),
        }
    )
    if wanted.memory is False:
        await call.caller.ask(lifecycle.hibernate_sandbox, memory=False)
    await call.control.e2b.resume(entry, lambda: call.caller.ask(lifecycle.wake_sandbox))


async def _set_term(call: E2bCall, entry: Entry, seconds: float) -> None:
    seconds, on_timeout = term_of(e2b_of(entry.record), seconds)
    await call.caller.ask(lifecycle.set_term, seconds=seconds, on_timeout=on_timeout)


async def _extend(call: E2bCall, entry: Entry, seconds: float) -> None:
    if (ends_at := entry.record.expires_at) and ends_at < call.control.e2b.clock() + seconds:
        await _set_term(call, entry, seconds)
