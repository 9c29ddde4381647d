"""The control layer as a whole: its start, its clock and its end."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator

import msgspec

from crannog.control.parts import Parts
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.gateway.sources import PackageSources
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError
from crannog.model.providers import CLOUD, ON_A_MACHINE
from crannog.model.sandbox import SandboxSpec
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.store.blobs import BLOBS, DirectoryBlobs
from crannog.store.database import Store
from crannog.store.records import UNWATCHED

_LOG_SECONDS = 5
_SWEPT_IN_A_TICK = 250
_MOST_TICKS_SKIPPED = 9

logger = logging.getLogger(__name__)


class Control(Parts):
    def __init__(
        self,
        settings: Settings,
        sources: PackageSources,
        clock: Callable[[], float] = time.time,
        store: Store | None = None,
    ) -> None:
        super().__init__(settings, sources, clock, store)
        self._settings = settings
        self._sources = sources
        self._clock = clock
        self.in_background = self._lifecycle.in_background
        self.serving = settings.serving
        self.make_durable = self._store.sync
        self.confirm_lead = self._store.confirm
        self.check_host = self._provider.diagnose
        self._logged_at = 0.0
        self._ticks_to_skip = 0
        self._heartbeat = settings.home / "heartbeat"
        self._syncing: asyncio.Task[None] | None = None
        self._flushing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        if self._storage:
            await DirectoryBlobs(self._settings.home / BLOBS).move_to(self._blobs)
        await self._recovery.begin(self._heartbeat.stat().st_mtime if self._heartbeat.exists() else 0)
        self.secrets.recover()
        self.snapshots.recover()
        self.restore_points.recover()
        self.images.recover()
        self.templates.recover()
        self.ports.reopen()
        self.upkeep.recover()

    async def tick(self) -> None:
        """Called every so often. Each chore goes ahead even if one before it failed, as on a full disk."""
        self.confirm_lead()
        if not self._syncing or self._syncing.done():
            self._syncing = self.in_background(self._sync())
        _do_each(
            self._beat,
            self._sweep,
            self.pools.tick,
            self.images.tick,
            *([self._storage.tick] if self._storage else []),
            self.audit.tick,
            self.skills.tick,
            self.templates.tick,
            self._registry.flush,
        )
        if not self._flushing or self._flushing.done():
            self._flushing = self.in_background(self._flush_store())
        for node in self._fleet:
            with _logging_failure():
                await node.tend()

    async def wind_down(self, *, purge: bool) -> None:
        """Hibernates every sandbox, or with `purge` deletes them and all snapshots and images."""
        await self._stop_making()
        await self.upkeep.interrupt_all(forget=purge)
        for entry in self._registry:
            if entry.creation:
                entry.creation.cancel()
            if entry.record.holder:  # A stop of the daemon promises to keep what it hibernates.
                self._registry.note(entry, holder=UNWATCHED)
        end = self._lifecycle.destroy if purge else self._lifecycle.hibernate
        users = [
            entry
            for entry in (self._registry if purge else self._registry.active())
            if entry.record.role == "user" and (purge or self._fleet.of(entry.record).online.is_set())
        ]
        for outcome in await asyncio.gather(*map(end, users), return_exceptions=True):
            if outcome:
                logger.error("A sandbox did not stop: %s", outcome)
        if purge:
            self.snapshots.forget_all()
            if self._storage:
                await self._storage.empty()
            self.restore_points.forget_all()
            self.images.forget_all()
            await self.network_log.forget_all()
            for tree in [*self._settings.home.glob("layers/*"), *self._settings.home.glob("sandboxes/*")]:
                self._provider.discard(tree)

    async def close(self) -> None:
        self.ports.close()
        await self._stop_making()
        await self.keeper.settle()
        await asyncio.gather(*filter(None, (self._syncing, self._flushing)))
        self._logged_at = 0
        await self._sync()
        self._egress.close()
        for node in reversed(list(self._fleet)):  # This machine's gateway serves others too.
            await node.close()
        with _logging_failure():
            self._registry.flush()
        self._store.close()

    @contextlib.asynccontextmanager
    async def changing(self, principal: Principal) -> AsyncIterator[None]:
        """For a block that changes what a workspace's sandboxes are granted or made from."""
        try:
            yield
        finally:
            workspace = principal.workspace
            entries = [entry for entry in self._registry.active() if entry.record.workspace == workspace]
            revised = self._egress.revise(entries)
            ended = [
                self.in_background(self._end(each)) for each in filter(self._lifecycle.is_too_weak, entries)
            ]
            ended += [
                self.in_background(self._lifecycle.abandon(each, refusal))
                for each in entries
                if (refusal := self._lifecycle.refusal_of_start(each))
            ]
            self.pools.reconsider(workspace)
            await revised
            await asyncio.shield(asyncio.gather(*ended))

    async def _end(self, entry: Entry) -> None:
        """A user's sandbox keeps its files."""
        with _logging_failure():
            await (self._lifecycle.stop_anywhere if entry.record.role == "user" else self._lifecycle.destroy)(
                entry
            )

    async def delete_profile(self, principal: Principal, name: str) -> None:
        async with self.changing(principal):
            users = self.sandboxes.using_profile(principal, name)
            users += self.agents.using_profile(principal.workspace, name)
            users += self.sessions.using(principal.workspace, "profile", name)
            self.profiles.delete(principal, name, users)
        await self._builds.forget(principal.workspace, name)
        self.pools.reset_figures(principal.workspace, name)

    def room(self) -> dict[str, int]:
        return {"memory": self._admission.available_memory(), "disk": self._admission.available_disk()}

    def _sweep(self) -> None:
        """It looks at every active sandbox while all calls wait, so a crowd is swept less often."""
        self._ticks_to_skip -= 1
        if self._ticks_to_skip >= 0 and not self.keeper.is_short_of_memory():
            return
        self._ticks_to_skip = min(len(self._registry.active()) // _SWEPT_IN_A_TICK, _MOST_TICKS_SKIPPED)
        _do_each(self.upkeep.tick, self.keeper.tick, self._forget_holders, self.ports.reopen)

    def _forget_holders(self) -> None:
        self.holders.keep_only(
            self.pool_settings.holders() | {entry.record.holder for entry in self._registry.active()}
        )

    async def _flush_store(self) -> None:
        with _logging_failure():
            await self._store.sync_aside()

    def _beat(self) -> None:
        """After a crash, this says how long the sandboxes that died with it had run."""
        self._heartbeat.touch()
        os.utime(self._heartbeat, (self._clock(),) * 2)

    async def _sync(self) -> None:
        with _logging_failure():
            await self.snapshots.sync()
        with _logging_failure():
            await self.uploads.sweep()
        if time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            with _logging_failure():
                await self.network_log.collect()

    async def _stop_making(self) -> None:
        """Pools' members and setups under way hold nobody's work."""
        self._lifecycle.closing = True
        if self._storage:
            await self._storage.close()
        await self._copies.close()
        await self.upkeep.close()
        self.pools.close()
        await self.template_builds.close()
        await self._builds.close()
        await self.images.close()
        hidden = [entry for entry in self._registry.active() if entry.record.role != "user"]
        await asyncio.gather(*map(self._lifecycle.destroy, hidden), return_exceptions=True)

    async def diagnose(self, principal: Principal) -> list[Check]:
        checks = await self._provider.diagnose()
        for name in self._settings.machine_providers:
            checks += self._checks_of(name)
        memory, disk = self.room().values()
        if shortage := self._admission.shortage():
            checks.append(Check("room", "failed", shortage, "Remove sandboxes, or free some."))
        else:
            checks.append(
                Check("room", "ok", f"{format_bytes(memory)} of memory and {format_bytes(disk)} of disk free")
            )
        count = len(self._sources.endpoints)
        if count:
            checks.append(Check("package sources", "ok", f"{count} learnt from the host's pip, npm and apt"))
        else:
            fix = "Install pip or npm on the host and restart Crannog, or use --allow-network."
            checks.append(
                Check("package sources", "warning", "none learnt, so installs will be blocked", fix)
            )
        if principal.has("sandbox.use") and all(check.status != "failed" for check in checks):
            checks.append(await self._try_a_sandbox(principal, CLOUD, "sandbox"))
            required = self.profiles.required(
                principal.workspace, self.profiles.get(principal.workspace, "default")
            )
            for info in self.placement.select(principal):
                is_other = info.name != self._fleet.own(required.least).name
                if (
                    is_other
                    and info.kind in ON_A_MACHINE
                    and info.usable
                    and required.is_met_by(info.isolation)
                ):
                    checks.append(await self._try_a_sandbox(principal, info.name, f"sandbox on {info.name}"))
        return checks

    def _checks_of(self, provider: str) -> list[Check]:
        """A host need not have a provider that nobody has listed."""
        return [
            msgspec.structs.replace(check, status="warning")
            if check.status == "failed" and not self._settings.providers
            else check
            for check in self._provider.offer(provider).checks
        ]

    async def _try_a_sandbox(self, principal: Principal, provider: str, name: str) -> Check:
        """The only sure test of overlay, nftables and seccomp is to use them."""
        spec = SandboxSpec(
            "host", provider=provider, name=f"diagnose-{time.monotonic_ns():x}", profile="default", wait=0
        )
        try:
            await self.sandboxes.create(principal, spec, None)
        except CrannogError as error:
            return Check(name, "failed", error.message, error.hint)
        finally:
            with contextlib.suppress(CrannogError):
                entry = self._registry.find(principal, spec.name or "")
                await self._lifecycle.destroy(entry)
                self._registry.forget(entry)
        return Check(name, "ok", "one started, with all its confinement")


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (CrannogError, OSError) as error:
        logger.error("%s", error)
    except Exception:
        logger.exception("A chore failed")


def _do_each(*chores: Callable[[], object]) -> None:
    for chore in chores:
        with _logging_failure():
            chore()
