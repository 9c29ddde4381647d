"""Creating, finding and deleting sandboxes."""

import asyncio
import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from crannog.control import transitions
from crannog.control.egress import Egress
from crannog.control.lifecycle import Lifecycle
from crannog.control.principal import Principal
from crannog.control.registry import Entry, Registry
from crannog.gateway.rules import check_policy
from crannog.images.library import ImageLibrary
from crannog.model.commands import check_environment
from crannog.model.errors import ConflictError, InvalidRequestError
from crannog.model.network import Denial
from crannog.model.sandbox import SandboxFilter, SandboxInfo, SandboxSpec
from crannog.model.sizes import limits_of
from crannog.providers.base import Provider
from crannog.store.records import SandboxRecord

NODE = "local"
PROFILES = ("default",)

_ID = re.compile(r"sb-[0-9a-f]{12}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


class Sandboxes:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        provider: Provider,
        images: ImageLibrary,
        egress: Egress,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._provider = provider
        self._images = images
        self._egress = egress
        self._clock = clock

    async def create(self, principal: Principal, spec: SandboxSpec, request_id: str | None) -> SandboxInfo:
        """A repeated `request_id`, or the `key` of a sandbox that exists, gives that sandbox."""
        entry = self._registry.holder(principal.workspace, "request_id", request_id)
        if not entry:
            entry = self._registry.holder(principal.workspace, "key", spec.key)
            if not entry or entry.is_over:
                entry = self._registry.add(self._new_record(principal, spec, request_id))
                entry.creation = self._lifecycle.in_background(self._lifecycle.create(entry))
        if (creation := entry.creation) and not creation.done():
            await asyncio.wait([creation])
            if not creation.cancelled():
                creation.result()
        if entry.is_over or entry.record.status == "creating":
            raise transitions.not_usable(entry.record)
        return describe(entry)

    def get(self, principal: Principal, reference: str) -> SandboxInfo:
        return describe(self._registry.find(principal, reference))

    def select(self, principal: Principal, wanted: SandboxFilter) -> list[SandboxInfo]:
        return [
            describe(entry)
            for entry in self._registry
            if entry.record.workspace == principal.workspace and _matches(entry.record, wanted)
        ]

    async def delete(self, principal: Principal, reference: str) -> None:
        await self._lifecycle.destroy(self._registry.find(principal, reference))

    async def denials(self, principal: Principal, reference: str) -> list[Denial]:
        return await self._egress.denials(self._registry.find(principal, reference))

    def _new_record(self, principal: Principal, spec: SandboxSpec, request_id: str | None) -> SandboxRecord:
        for what, asked, known in (
            ("profile", spec.profile, PROFILES),
            ("provider", spec.provider, (self._provider.name,)),
        ):
            if asked not in known:
                raise InvalidRequestError(f"There is no {what} {asked!r}.", f"Use {', '.join(known)}.")
        if spec.name:
            self._check_name(principal, spec.name)
        check_environment(spec.env)
        check_policy(spec.network)
        self._images.check(spec.image)
        sandbox_id, now = f"sb-{secrets.token_hex(6)}", self._clock()
        return SandboxRecord(
            id=sandbox_id,
            workspace=principal.workspace,
            owner=principal.member,
            node=NODE,
            name=spec.name or sandbox_id,
            request_id=request_id,
            spec=msgspec.structs.replace(spec, mounts=self._provider.check_mounts(spec.mounts)),
            limits=limits_of(spec.size),
            created_at=now,
            changed_at=now,
        )

    def _check_name(self, principal: Principal, name: str) -> None:
        if not _NAME.fullmatch(name) or _ID.fullmatch(name):
            raise InvalidRequestError(
                f"{name!r} cannot be a sandbox's name.",
                "Use up to 63 letters, digits, dots, dashes and underscores, with a letter or digit first.",
            )
        holder = self._registry.holder(principal.workspace, "name", name)
        if holder and not holder.is_over:
            raise ConflictError(
                f"There is a sandbox named {name} already.", f"`crannog rm {name}` removes it."
            )


def describe(entry: Entry) -> SandboxInfo:
    record, spec = entry.record, entry.record.spec
    return SandboxInfo(
        id=record.id,
        name=record.name,
        status=record.status,
        kept=record.kept,
        provider=spec.provider,
        profile=spec.profile,
        image=spec.image,
        size=record.limits,
        mounts=spec.mounts,
        network=spec.network,
        key=spec.key,
        used_by=spec.used_by,
        workspace=record.workspace,
        owner=record.owner,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        failure=record.failure,
    )


def _matches(record: SandboxRecord, wanted: SandboxFilter) -> bool:
    labels = record.spec.used_by
    return (
        (not wanted.status or record.status in wanted.status)
        and wanted.profile in (None, record.spec.profile)
        and all(
            labels.get(name) == value if equals else name in labels
            for name, equals, value in (label.partition("=") for label in wanted.label)
        )
    )
