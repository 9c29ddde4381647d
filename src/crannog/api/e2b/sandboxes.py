"""Creating, forking and killing sandboxes."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from crannog.api.e2b import views
from crannog.api.e2b.errors import refuse_any
from crannog.api.e2b.network import NetworkRequest, policy_for
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.e2b.sources import source_of
from crannog.api.e2b.terms import DEFAULT_SECONDS, Retention, term_of
from crannog.api.routes import sandboxes, snapshots
from crannog.control.e2b.sandboxes import e2b_of
from crannog.model.errors import InvalidRequestError, TooLargeError, UnsupportedError
from crannog.model.sandbox import Kept, Seconds, Word
from crannog.model.sizes import DEFAULT_SIZE, Size, limits_of
from crannog.store.records import E2bRecord

routes = E2bRoutes()

_MAX_METADATA = 64 * 1024


class AutoResume(msgspec.Struct):
    enabled: bool = False


class NewSandbox(msgspec.Struct, rename="camel"):
    """`mcp` needs nothing here: the client starts the template's own gateway."""

    template: Word = msgspec.field(name="templateID")
    timeout: Seconds = DEFAULT_SECONDS
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    cpu_count: Annotated[int, Meta(ge=1, le=1 << 20)] | None = None
    memory_mb: Annotated[int, Meta(ge=1, le=1 << 40)] | None = msgspec.field(name="memoryMB", default=None)
    auto_pause: bool | None = None
    auto_pause_memory: bool | None = None
    auto_resume: AutoResume | None = None
    paused_retention_seconds: Retention | None = None
    internet: bool | None = msgspec.field(name="allow_internet_access", default=None)
    network: NetworkRequest | None = None
    iam: Any = None
    volume_mounts: Any = None


class ForkRequest(msgspec.Struct):
    timeout: Seconds = DEFAULT_SECONDS
    count: Annotated[int, Meta(ge=1, le=100)] = 1


@routes.add("POST", "/sandboxes", body=NewSandbox, status=201)
@routes.add("POST", "/v2/sandboxes", body=NewSandbox, status=201)
async def create_sandbox(call: E2bCall) -> object:
    new: NewSandbox = call.body
    e2b, spec = _record_of(call, new), source_of(call, new.template)
    if new.cpu_count or new.memory_mb:
        spec["size"] = _size(call, new, spec)
    spec["env"] = spec.get("env", {}) | (new.env_vars or {})
    spec["network"], spec["own_rules_only"] = policy_for(e2b.network, new.internet), True
    spec["ttl"], spec["on_timeout"] = term_of(e2b, new.timeout)
    request_id = sandboxes.request_id_of(call)
    caller = call.caller.once(request_id and f"e2b {request_id}")  # So it finds none that /v1 made.
    return await _adopted(call, (await caller.ask(sandboxes.create_sandbox, None, **spec)).id, e2b)


@routes.add("POST", "/sandboxes/{sandbox}/fork", body=ForkRequest, status=201)
async def fork_sandbox(call: E2bCall) -> object:
    parent = e2b_of(call.control.e2b.find(call.principal, call.sandbox, "read").record)
    forks = await call.caller.ask(snapshots.fork_sandbox, count=call.body.count)
    now, (ttl, on_timeout) = call.control.e2b.clock(), term_of(parent, call.body.timeout)
    e2b = msgspec.structs.replace(parent, started_at=now, keeps=parent.auto_pause or "memory")
    term = {"ttl": ttl, "on_timeout": on_timeout, "expires_at": now + ttl, "ttl_is_default": False}
    return [{"sandbox": await _adopted(call, fork.id, e2b, **term)} for fork in forks]


@routes.add("DELETE", "/sandboxes/{sandbox}")
async def kill_sandbox(call: E2bCall) -> None:
    call.control.e2b.find(call.principal, call.sandbox, "read")
    await call.caller.ask(sandboxes.delete_sandbox)


def _record_of(call: E2bCall, new: NewSandbox) -> E2bRecord:
    refuse_any({"volumes": new.volume_mounts, "iam": new.iam})
    metadata = new.metadata or {}
    if sum(len(name) + len(value) + 1 for name, value in metadata.items()) > _MAX_METADATA:
        raise TooLargeError(f"The metadata has more than {_MAX_METADATA:,} characters.")
    keeps: Kept = "disk" if new.auto_pause and new.auto_pause_memory is False else "memory"
    auto_resume = bool(new.auto_resume and new.auto_resume.enabled)
    if auto_resume and keeps == "disk":
        raise InvalidRequestError("A sandbox that pauses without its memory cannot resume by itself.")
    return E2bRecord(
        template=new.template,
        started_at=call.control.e2b.clock(),
        metadata=metadata,
        auto_pause=keeps if new.auto_pause else None,
        auto_resume=auto_resume,
        keeps=keeps,
        retention=new.paused_retention_seconds,
        internet=new.internet,
        network=new.network.checked() if new.network else None,
    )


def _size(call: E2bCall, new: NewSandbox, spec: dict[str, Any]) -> Size:
    profile = call.control.profiles.find(call.principal, spec["profile"])
    usual = limits_of(spec.get("size") or profile.spec.size or DEFAULT_SIZE)
    memory = new.memory_mb << 20 if new.memory_mb else usual.memory
    return Size(new.cpu_count or usual.cpus, memory, usual.disk, usual.pids)


async def _adopted(call: E2bCall, sandbox_id: str, e2b: E2bRecord, **changes: object) -> object:
    try:
        entry = call.control.e2b.adopt(call.principal, sandbox_id, e2b, **changes)
    except UnsupportedError:
        await call.caller.at(sandbox=sandbox_id).ask(sandboxes.delete_sandbox)
        raise
    return views.opened(call, entry.record)
