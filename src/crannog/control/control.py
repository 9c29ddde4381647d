"""Puts the control layer together, and keeps its clock ticking."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from crannog.control.admission import Admission
from crannog.control.egress import Egress
from crannog.control.guests import Guests
from crannog.control.lifecycle import Lifecycle
from crannog.control.principal import Principal
from crannog.control.registry import Registry
from crannog.control.sandboxes import Sandboxes
from crannog.gateway.sources import PackageSources
from crannog.images.library import ImageLibrary
from crannog.images.runtime import write_runtime
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError
from crannog.model.sandbox import SandboxSpec
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.providers.native.provider import NativeProvider
from crannog.store.database import Store

LINGER_SECONDS = 60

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
        self._admission = Admission(settings)
        self._egress = Egress(provider, sources.endpoints)
        self._images = ImageLibrary(settings.home, provider)
        self._lifecycle = Lifecycle(self._registry, provider, self._images, self._egress, self._admission)
        self.sandboxes = Sandboxes(
            self._registry, self._lifecycle, provider, self._images, self._egress, clock
        )
        self.guests = Guests(self._registry, self._lifecycle, provider, self._admission)

    async def open(self) -> None:
        write_runtime(
            self._settings.home, self._sources.ca_bundle, self._sources.pip_conf, self._sources.npmrc
        )
        await self._egress.open()
        await self._lifecycle.recover()

    async def tick(self) -> None:
        """Called about once a second."""
        try:
            for entry in self._registry:
                if (
                    entry.record.status == "destroyed"
                    and self._clock() - entry.record.changed_at > LINGER_SECONDS
                ):
                    self._registry.forget(entry)
            self._store.sync()
            await self._provider.tend()
        except CrannogError as error:
            logger.error("%s", error)

    async def wind_down(self, *, purge: bool) -> None:
        """Hibernates every sandbox, or with `purge` deletes them and all images."""
        self._lifecycle.closing = True
        for entry in self._registry:
            if entry.creation:
                entry.creation.cancel()
        end = self._lifecycle.destroy if purge else self._lifecycle.hibernate
        for outcome in await asyncio.gather(*map(end, self._registry), return_exceptions=True):
            if outcome:
                logger.error("A sandbox did not stop", exc_info=outcome)
        if purge:
            for tree in [*self._settings.home.glob("layers/*"), *self._settings.home.glob("sandboxes/*")]:
                self._provider.discard(tree)

    async def close(self) -> None:
        await self._egress.close()
        await self._provider.close()
        self._store.close()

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
