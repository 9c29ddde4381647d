"""Puts the control layer together, and keeps its clock ticking."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator

from crannog.control.admission import Admission
from crannog.control.egress import Egress
from crannog.control.guests import Guests
from crannog.control.images import Images
from crannog.control.keeper import Keeper
from crannog.control.lifecycle import Lifecycle
from crannog.control.ports import Ports
from crannog.control.principal import Principal
from crannog.control.pruning import Pruning
from crannog.control.registry import Registry
from crannog.control.sandboxes import Sandboxes
from crannog.control.sleep import Sleep
from crannog.control.snapshot_files import SnapshotFiles
from crannog.control.snapshots import Snapshots
from crannog.control.usage import Usage
from crannog.gateway.sources import PackageSources
from crannog.images.library import ImageLibrary
from crannog.images.runtime import write_runtime
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError
from crannog.model.network import Denial
from crannog.model.sandbox import SandboxSpec
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.providers.native.provider import NativeProvider
from crannog.store.database import Store
from crannog.store.records import UNWATCHED
from crannog.store.vault import Vault

logger = logging.getLogger(__name__)


class Control:
    def __init__(
        self, settings: Settings, sources: PackageSources, clock: Callable[[], float] = time.time
    ) -> None:
        self._settings = settings
        self._sources = sources
        self._clock = clock
        self._store = Store(settings.home / "store.db")
        self._registry = Registry(self._store, clock)
        self._provider = provider = NativeProvider(settings)
        self._admission = Admission(settings, provider)
        self._egress = Egress(provider, sources.endpoints)
        registry, admission, library = self._registry, self._admission, ImageLibrary(settings.home, provider)
        vault = Vault(settings.home / "secrets.key")
        self.images = images = Images(self._store, vault, library, admission, settings, clock)
        self._lifecycle = lifecycle = Lifecycle(
            registry, provider, images, self._egress, admission, settings.stop_grace
        )
        self.keeper = Keeper(registry, lifecycle, admission, settings, clock)
        self.snapshots = Snapshots(self._store, registry, lifecycle, provider, library, admission, clock)
        images.users.append(self.snapshots.layers_in_use)
        self.snapshot_files = SnapshotFiles(self.snapshots, provider, library, admission, settings)
        self.sandboxes = Sandboxes(
            registry,
            lifecycle,
            self.keeper,
            self.snapshots,
            provider,
            images,
            library,
            settings.default_ttl,
            clock,
        )
        self.sleep = Sleep(registry, lifecycle, self.keeper, clock)
        self.guests = Guests(registry, lifecycle, provider, admission)
        self.ports = Ports(registry, lifecycle, self.keeper, provider)
        self.pruning = Pruning(registry, lifecycle, provider, "root" if library.many_ids else None)
        self.usage = Usage(self._store, registry, provider, settings.prices, clock)
        self.in_background = lifecycle.in_background
        self._heartbeat = settings.home / "heartbeat"
        self._syncing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        home, sources = self._settings.home, self._sources
        write_runtime(home, sources.ca_bundle, sources.pip_conf, sources.npmrc)
        await self._egress.open()
        await self._lifecycle.recover(self._heartbeat.stat().st_mtime if self._heartbeat.exists() else 0)
        self.snapshots.recover()
        self.images.recover()
        self.ports.reopen()

    async def tick(self) -> None:
        """Called every so often. Each chore goes ahead even if one before it failed, as on a full disk."""
        if not self._syncing or self._syncing.done():
            self._syncing = self.in_background(self._sync())
        for chore in (
            self._beat,
            self.keeper.tick,
            self.images.tick,
            self.ports.reopen,
            self._registry.flush,
            self._store.sync,
        ):
            with _logging_failure():
                chore()
        with _logging_failure():
            await self._provider.tend()

    async def wind_down(self, *, purge: bool) -> None:
        """Hibernates every sandbox, or with `purge` deletes them and all snapshots and images."""
        self._lifecycle.closing = True
        for entry in self._registry:
            if entry.creation:
                entry.creation.cancel()
            if entry.record.holder:  # A stop of the daemon promises to keep what it hibernates.
                self._registry.note(entry, holder=UNWATCHED)
        end = self._lifecycle.destroy if purge else self._lifecycle.hibernate
        for outcome in await asyncio.gather(*map(end, self._registry), return_exceptions=True):
            if outcome:
                logger.error("A sandbox did not stop: %s", outcome)
        if purge:
            self.snapshots.forget_all()
            self.images.forget_all()
            for tree in [*self._settings.home.glob("layers/*"), *self._settings.home.glob("sandboxes/*")]:
                self._provider.discard(tree)

    async def close(self) -> None:
        self.ports.close()
        await self.keeper.settle()
        if self._syncing:
            await self._syncing
        await self._sync()
        await self._egress.close()
        await self._provider.close()
        with _logging_failure():
            self._registry.flush()
        self._store.close()

    async def denials(self, principal: Principal, reference: str) -> list[Denial]:
        return await self._egress.denials(self._registry.find(principal, reference))

    def _beat(self) -> None:
        """After a crash, this says how long the sandboxes that died with it had run."""
        self._heartbeat.touch()
        os.utime(self._heartbeat, (self._clock(),) * 2)

    async def _sync(self) -> None:
        with _logging_failure():
            await self.snapshots.sync()

    async def diagnose(self, principal: Principal) -> list[Check]:
        checks = await self._provider.diagnose()
        memory, disk = self._admission.available_memory(), self._admission.available_disk()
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
            fix = "Install pip or npm on the host and run `crannog daemon stop`, or use --allow-network."
            checks.append(
                Check("package sources", "warning", "none learnt, so installs will be blocked", fix)
            )
        if all(check.status != "failed" for check in checks):
            checks.append(await self._try_a_sandbox(principal))
        return checks

    async def _try_a_sandbox(self, principal: Principal) -> Check:
        """The only sure test of overlay, nftables and seccomp is to use them."""
        spec = SandboxSpec(name=f"diagnose-{time.monotonic_ns():x}", wait=0)
        try:
            await self.sandboxes.create(principal, spec, None)
        except CrannogError as error:
            return Check("sandbox", "failed", error.message, error.hint)
        finally:
            with contextlib.suppress(CrannogError):
                entry = self._registry.find(principal, spec.name or "")
                await self._lifecycle.destroy(entry)
                self._registry.forget(entry)
        return Check(
            "sandbox", "ok", "one started, with its namespaces, overlay, nftables redirect and seccomp"
        )


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (CrannogError, OSError) as error:
        logger.error("%s", error)
    except Exception:
        logger.exception("A chore failed")
