"""Checks what is asked of a new sandbox, and completes it from its profile."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from crannog.control.agents.catalog import Agents
from crannog.control.grants.grants import Grants, has_own_rules_only, widenings
from crannog.control.images.images import Images
from crannog.control.names import check_name, new_id
from crannog.control.nodes.base import RUNNER, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.nodes.placement import Placement
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.sandboxes import clones
from crannog.control.sandboxes.isolation import Requirement
from crannog.control.snapshots.snapshots import Snapshots
from crannog.gateway.rules import check_policy
from crannog.images.library import ImageLibrary
from crannog.model.agents import Outfit
from crannog.model.commands import check_environment
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.providers import AUTO
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import ENVFILE_LABEL, Mount, SandboxSpec
from crannog.model.sizes import DEFAULT_SIZE, limits_of
from crannog.store.records import Role, SandboxRecord, SnapshotRecord

T = TypeVar("T")

FROM_PROFILE = ("profile_version", "recipe", "image", "limits", "services", "idle_timeout")
_TERM = ("ttl", "ttl_is_default", "on_timeout")


class Blueprints:
    def __init__(
        self,
        profiles: Profiles,
        agents: Agents,
        grants: Grants,
        snapshots: Snapshots,
        fleet: Fleet,
        placement: Placement,
        check_mounts: Callable[[tuple[Mount, ...]], tuple[Mount, ...]],
        images: Images,
        library: ImageLibrary,
        default_ttl: float,
        clock: Callable[[], float],
    ) -> None:
        self._profiles = profiles
        self._agents = agents
        self._grants = grants
        self._snapshots = snapshots
        self._fleet = fleet
        self._placement = placement
        self._check_mounts = check_mounts
        self._images = images
        self._library = library
        self._default_ttl = default_ttl
        self._clock = clock

    def checked(
        self,
        principal: Principal,
        spec: SandboxSpec,
        outfit: Outfit | None = None,
        *,
        is_session: bool = False,
    ) -> SandboxRecord:
        """The record of a sandbox that does not exist yet. `outfit` is its agent, if that is settled."""
        if not outfit:
            spec, outfit = self._agents.outfit(principal, spec)
        profile = self._profiles.find(principal, spec.profile)
        if spec.name:
            check_name(spec.name)
        check_environment(spec.env)
        check_policy(spec.network)
        self._grants.check(principal, spec, profile.spec)
        if spec.mounts and principal.key:
            raise InvalidRequestError(
                "A sandbox on a server cannot share a directory.",
                "`crannog --cloud cp` copies files in and out.",
            )
        spec = msgspec.structs.replace(spec, mounts=self._check_mounts(spec.mounts))
        record = self.draft(principal, spec, profile, self._fleet.default)
        record.bounded, record.outfit = self._grants.bound(principal, record, spec.network), outfit
        if record.on_timeout == "delete" and not record.ttl:
            raise InvalidRequestError(
                "on_timeout is `delete`, but there is no ttl to time out.", "Give a ttl."
            )
        if spec.snapshot and spec.image:
            raise InvalidRequestError("A sandbox starts from an image or from a snapshot, not from both.")
        snapshot = self._snapshots.find(principal, spec.snapshot) if spec.snapshot else None
        if snapshot:
            record.spec, record.image = msgspec.structs.replace(spec, snapshot=snapshot.name), snapshot.image
        else:
            self._images.check(principal, record.image)
        near = self._fleet.origin_of(snapshot) if snapshot else None
        wanted = spec.provider or profile.spec.provider
        if spec.files_only and not snapshot:
            raise InvalidRequestError("files_only is for a sandbox that starts from a snapshot.")
        if snapshot and not spec.files_only:
            wanted = self._with_processes(record, snapshot, wanted) or wanted
        node = self._placement.place(record, wanted, near, is_session=is_session)
        if outfit and ENVFILE_LABEL not in spec.used_by:  # A file stores its secrets once the sandbox exists.
            self._grants.require_key(record, outfit)
        if snapshot:
            if snapshot.from_runner and snapshot.node != node.id and wanted in (None, AUTO):
                raise UnsupportedError(
                    f"The snapshot {snapshot.name} is from a runner that `auto` cannot take for this.",
                    "Name a provider. Any other than that runner gets a copy of its files.",
                )
            if node.id == self._fleet.local.id:
                self._library.check_distribution(snapshot.rootfs.distribution)
            files = snapshot.files_on(node.id)
            is_there = files and node.kind != RUNNER  # A runner is asked first.
            record.rootfs, record.copy_of = files or snapshot.rootfs, None if is_there else snapshot.id
        return record

    def _with_processes(
        self, record: SandboxRecord, snapshot: SnapshotRecord, wanted: str | None
    ) -> str | None:
        """Gives it those that the snapshot holds, if any, and returns the provider that they need."""
        record.processes_lost, node = snapshot.processes_lost, self._fleet.origin_of(snapshot)
        if not (memory := snapshot.memory):
            return None
        if node.name != snapshot.provider or node not in self._fleet.known_to(record.workspace):
            record.processes_lost = f"They are on a provider that is gone, {snapshot.provider}."
            return None
        clones.check_start(record, snapshot, memory, wanted)
        clones.take_over(record, memory)
        # A runner may open private ranges, so it is never named on the caller's behalf.
        return node.name if node.kind != RUNNER or wanted == node.name else AUTO

    def fork_of(self, principal: Principal, parent: SandboxRecord, rootfs: RootFileSystem) -> SandboxRecord:
        """It is as its parent is now, whatever has become of their profile."""
        mounts = tuple(mount for mount in parent.spec.mounts if mount.read_only)
        spec = msgspec.structs.replace(
            parent.spec,
            name=None,
            key=None,
            snapshot=None,
            files_only=False,
            mounts=mounts,
            own_rules_only=has_own_rules_only(parent),
        )
        record = self.draft(
            principal, spec, self._profiles.find(principal, parent.profile), node := self._fleet.of(parent)
        )
        inherited = {
            field: getattr(parent, field) for field in (*FROM_PROFILE, *_TERM, "outfit", "may_go_private")
        }
        if not principal.has("policy.manage"):  # What was allowed to one sandbox is not theirs to multiply.
            record.bounded = widenings(spec.network)
        else:
            record.bounded = parent.bounded
        contexts = tuple(context.in_a_fork() for context in parent.contexts)
        record = msgspec.structs.replace(record, rootfs=rootfs, contexts=contexts, **inherited)
        self._placement.put(record, node)
        # A runner may have changed its provider.
        Requirement(parent.isolation, f"sandbox {parent.name}").insist(node.name, node.isolation)
        return record

    def draft(
        self, principal: Principal, spec: SandboxSpec, profile: Profile, node: Node, role: Role = "user"
    ) -> SandboxRecord:
        sandbox_id, now, defaults = new_id("sb"), self._clock(), profile.spec
        ttl = _given(spec.ttl, defaults.ttl) if role == "user" else 0
        return SandboxRecord(
            id=sandbox_id,
            workspace=principal.workspace,
            owner=principal.member,
            node=node.id,
            name=spec.name or sandbox_id,
            request_id=None,
            spec=spec,
            role=role,
            profile=profile.name,
            profile_version=profile.version,
            recipe=profile.recipe,
            provider=node.name,
            image=spec.image or defaults.image,
            limits=limits_of(spec.size or defaults.size or DEFAULT_SIZE),
            services=() if role == "builder" else defaults.services,
            idle_timeout=_given(spec.idle_timeout, defaults.idle_timeout),
            created_at=now,
            changed_at=now,
            used_at=now,
            active_at=now,
            ttl=self._default_ttl if ttl is None else ttl,
            ttl_is_default=ttl is None,
            on_timeout=spec.on_timeout or (defaults.on_timeout if ttl else None) or "stop",
        )


def _given(own: T | None, otherwise: T | None) -> T | None:
    return otherwise if own is None else own
