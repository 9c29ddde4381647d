"""Checks what is asked of a new sandbox, and completes it from its profile."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from crannog.control.agents.catalog import Agents
from crannog.control.grants import Grants, widenings
from crannog.control.images import Images
from crannog.control.names import NODE, check_name, new_id
from crannog.control.principal import Principal
from crannog.control.profiles import Profile, Profiles
from crannog.control.snapshots import Snapshots
from crannog.gateway.rules import check_policy
from crannog.images.library import ImageLibrary
from crannog.model.agents import Outfit
from crannog.model.commands import check_environment
from crannog.model.errors import InvalidRequestError
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxSpec
from crannog.model.sizes import DEFAULT_SIZE, limits_of
from crannog.providers.base import Provider
from crannog.store.records import Role, SandboxRecord

T = TypeVar("T")

FROM_PROFILE = ("profile_version", "recipe", "provider", "image", "limits", "services", "idle_timeout")
_TERM = ("ttl", "ttl_is_default", "on_timeout")


class Blueprints:
    def __init__(
        self,
        profiles: Profiles,
        agents: Agents,
        grants: Grants,
        snapshots: Snapshots,
        provider: Provider,
        images: Images,
        library: ImageLibrary,
        default_ttl: float,
        clock: Callable[[], float],
    ) -> None:
        self._profiles = profiles
        self._agents = agents
        self._grants = grants
        self._snapshots = snapshots
        self._provider = provider
        self._images = images
        self._library = library
        self._default_ttl = default_ttl
        self._clock = clock

    def checked(self, principal: Principal, spec: SandboxSpec, outfit: Outfit | None = None) -> SandboxRecord:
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
        spec = msgspec.structs.replace(spec, mounts=self._provider.check_mounts(spec.mounts))
        record = self.draft(principal, spec, profile)
        record.bounded = self._grants.bound(principal, record, spec.network)
        record.outfit = outfit
        if outfit:
            self._grants.require_key(record, outfit)
        if outfit and outfit.revision:
            self._agents.require_packages(outfit.name, record.provider)
        if record.on_timeout == "delete" and not record.ttl:
            raise InvalidRequestError(
                "on_timeout is `delete`, but there is no ttl to time out.", "Give a ttl."
            )
        if not spec.snapshot:
            self._images.check(principal, record.image)
            return record
        if spec.image:
            raise InvalidRequestError("A sandbox starts from an image or from a snapshot, not from both.")
        snapshot = self._snapshots.find(principal, spec.snapshot)
        self._library.check_distribution(snapshot.rootfs.distribution)
        record.spec = msgspec.structs.replace(spec, snapshot=snapshot.name)
        record.image, record.rootfs = snapshot.image, snapshot.rootfs
        return record

    def fork_of(self, principal: Principal, parent: SandboxRecord, rootfs: RootFileSystem) -> SandboxRecord:
        """It is as its parent is now, whatever has become of their profile."""
        mounts = tuple(mount for mount in parent.spec.mounts if mount.read_only)
        spec = msgspec.structs.replace(parent.spec, name=None, key=None, snapshot=None, mounts=mounts)
        record = self.draft(principal, spec, self._profiles.find(principal, parent.profile))
        inherited = {field: getattr(parent, field) for field in (*FROM_PROFILE, *_TERM, "outfit")}
        if not principal.has("policy.manage"):  # What was allowed to one sandbox is not theirs to multiply.
            record.bounded = widenings(spec.network)
        else:
            record.bounded = parent.bounded
        return msgspec.structs.replace(record, rootfs=rootfs, **inherited)

    def draft(
        self, principal: Principal, spec: SandboxSpec, profile: Profile, role: Role = "user"
    ) -> SandboxRecord:
        sandbox_id, now, defaults = new_id("sb"), self._clock(), profile.spec
        ttl = _given(spec.ttl, defaults.ttl) if role == "user" else 0
        return SandboxRecord(
            id=sandbox_id,
            workspace=principal.workspace,
            owner=principal.member,
            node=NODE,
            name=spec.name or sandbox_id,
            request_id=None,
            spec=spec,
            role=role,
            profile=profile.name,
            profile_version=profile.version,
            recipe=profile.recipe,
            provider=self._profiles.provider_called(spec.provider or defaults.provider),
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
