"""A profile's services in one sandbox: starting them, and waiting until they are ready."""

import asyncio
import time
from typing import Any

from crannog.control.guests.errands import Errands, ending_of
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.sandboxes.registry import Entry
from crannog.model.profiles import Service

_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.25


class Services:
    def __init__(self, errands: Errands) -> None:
        self._errands = errands

    async def start(self, entry: Entry) -> None:
        """In order, each once the one before is ready. One that runs already is left as it is."""
        for service in entry.record.services:
            request = {"command": service.command, "background": True, "each_start": True, **_how(service)}
            await self._errands.ask(entry, "start", {"id": _id_of(service), **request})
            if problem := await self._wait_for(entry, service):
                log = await self._errands.output_of(entry, _id_of(service))
                raise SetupFailure(f"The service {service.name} {problem}", log)

    async def are_running(self, entry: Entry) -> bool:
        return not any([await self._end_of(entry, service) for service in entry.record.services])

    async def _wait_for(self, entry: Entry, service: Service) -> str | None:
        deadline, pause = time.monotonic() + service.timeout, _FIRST_PAUSE_SECONDS
        while not (ending := await self._end_of(entry, service)):
            if await self._is_ready(entry, service, max(deadline - time.monotonic(), 1)):
                return None
            if time.monotonic() > deadline:
                return f"was not ready after {service.timeout:g} s"
            await asyncio.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))
        return ending

    async def _is_ready(self, entry: Entry, service: Service, timeout: float) -> bool:
        if service.port and not await self._errands.is_listening(entry, service.port):
            return False
        return (
            not service.ready
            or not (await self._errands.run(entry, service.ready, timeout, **_how(service))).failure
        )

    async def _end_of(self, entry: Entry, service: Service) -> str | None:
        """A command that exits with 0 has not failed: many put their server in the background."""
        process = await self._errands.ask(entry, "describe", {"id": _id_of(service), "wait": False})
        return ending_of(process) if process else "could not be started"


def _how(service: Service) -> dict[str, Any]:
    return {"user": service.user, "cwd": service.cwd, "env": service.env}


def _id_of(service: Service) -> str:
    return f"service-{service.name}"
