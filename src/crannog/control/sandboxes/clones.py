"""Who may copy a sandbox's live processes, and into what.

Their memory holds the variables and readable secrets that they were given, so it stays with its owner.
"""

import msgspec

from crannog.control.lifecycle.saved_processes import cannot_be_saved
from crannog.control.lifecycle.transitions import has_processes
from crannog.control.nodes.base import Node
from crannog.control.principal import Principal
from crannog.model.errors import ConflictError, CrannogError, ForbiddenError, UnsupportedError
from crannog.model.providers import AUTO, CLOUD
from crannog.model.sizes import limits_of
from crannog.store.records import MemoryImage, SandboxRecord, SnapshotRecord

_FILES_ONLY = "With --files-only, or files_only=True, it starts from the files alone."


def obstacle(principal: Principal, record: SandboxRecord, *, is_fork: bool) -> CrannogError | None:
    """What keeps its processes from being copied, on a provider that could."""
    if record.owner != principal.member:
        return ForbiddenError(
            f"Only {record.owner} may copy the memory of {record.name}, which holds secrets."
        )
    if record.session:
        return ConflictError(f"{record.name} belongs to a session, whose agent must not run twice.")
    for mount in record.spec.mounts:
        if not (is_fork and mount.read_only):
            return UnsupportedError(
                f"The processes of {record.name} may be using {mount.source} on the host."
            )
    if not has_processes(record):
        return ConflictError(f"The sandbox {record.name} has no processes, since it is not running.")
    return None if record.can_save else cannot_be_saved(record)


def wants_memory(
    principal: Principal, record: SandboxRecord, node: Node, asked: bool | None, *, is_fork: bool
) -> tuple[bool, str | None]:
    """Whether to copy them, and otherwise what the caller should be told. None asks for them if possible."""
    if asked:
        node.require("memory")
    if asked is False or "memory" not in node.capabilities:
        return False, None
    problem = obstacle(principal, record, is_fork=is_fork)
    if problem and asked:
        raise problem
    return not problem, problem.message if problem and has_processes(record) else None


def take_over(record: SandboxRecord, memory: MemoryImage) -> None:
    """Makes a new sandbox's record fit the processes that it is to start with."""
    record.memory_from, record.limits = memory.layer, memory.limits
    record.contexts, record.services = memory.contexts, memory.services
    record.has_restarts = memory.has_restarts


def check_start(
    record: SandboxRecord, snapshot: SnapshotRecord, memory: MemoryImage, wanted: str | None
) -> None:
    fitting = (None, AUTO, snapshot.provider, None if snapshot.from_runner else CLOUD)
    spec, holds = record.spec, f"The snapshot {snapshot.name} holds processes"
    if record.owner != snapshot.owner:
        raise ForbiddenError(f"{holds}, and with them the secrets of {snapshot.owner}.", _FILES_ONLY)
    for differs, need in (
        (wanted not in fitting, f"the provider {snapshot.provider}"),
        (spec.size and _amounts(limits_of(spec.size)) != _amounts(memory.limits), "the size that they had"),
        (spec.mounts, "a sandbox with no host directory"),
    ):
        if differs:
            raise UnsupportedError(f"{holds}, which need {need}.", _FILES_ONLY)


def _amounts(limits: msgspec.Struct) -> msgspec.Struct:
    return msgspec.structs.replace(limits, name="")
