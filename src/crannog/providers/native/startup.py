"""The daemon's side of starting a sandbox: its directories, cgroups and plan, and the note that it leaves."""

import asyncio
import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

import msgspec

from crannog.guest.linux import birth_of
from crannog.model.errors import SandboxFailedError
from crannog.model.settings import Settings
from crannog.providers.base import Launch
from crannog.providers.cell.driver import Driver
from crannog.providers.cell.engine import ROOT
from crannog.providers.native import quota
from crannog.providers.native.cgroups import SandboxGroups, groups_that_java_seeks
from crannog.providers.native.forkserver_client import ForkServerProcess
from crannog.providers.native.ids import Ids
from crannog.providers.native.instance import RUN_DIRECTORY
from crannog.providers.native.meminfo import meminfo
from crannog.providers.native.refusals import explain_failure
from crannog.providers.native.views import Views

_TTY_GROUP = 5
_LAST_WORDS = 2000


class Startup:
    def __init__(self, settings: Settings, ids: Ids) -> None:
        self._settings = settings
        self._home = str(settings.home)
        self._ids = ids
        self._views = Views(settings.home)
        self._covered_groups = groups_that_java_seeks()
        self.hard_disk_limit = quota.enforces_quotas(settings.home)

    def _make_directories(self, launch: Launch) -> None:
        directory = f"{self._home}/sandboxes/{launch.id}"
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory, 0o711)
        if self.hard_disk_limit:
            quota.set_quota(Path(directory), launch.limits.disk)
        for name in ("upper", "work", "output"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(f"{directory}/{name}")
        with open(f"{directory}/meminfo", "w") as file:
            file.write(meminfo(launch.limits.memory, 0))

    async def run(
        self,
        launch: Launch,
        shared: list[dict[str, Any]],
        fork_server: ForkServerProcess,
        driver: Driver | None,
        extras: dict[str, Any],
    ) -> dict[str, Any]:
        """Returns the note. The child waits for its draft, so a crash leaves none that cannot be found."""
        groups = SandboxGroups(fork_server.hierarchies, launch.id)
        note = self._note(launch, groups)
        plan = note | self._details(launch, shared, groups, note["shares"])
        held = note
        if driver:
            watched = driver.watched_memory(launch.limits)
            note |= {"provider": launch.provider, "root": ROOT, "watched_memory": watched}
            plan |= {
                "engine": driver.engine,
                "patience": driver.patience,
                **await driver.plan(launch),
                **extras,
            }
            held = msgspec.structs.asdict(driver.allowance(launch.limits))
            note["allowance"] = held["memory"]
        request = {
            "idmaps": [
                self._ids.idmaps_for(os.stat(mount["source"]), launch.rootfs.sharer) for mount in shared
            ],
            "filter": {
                "guard_set_id": note["shares"],
                "guard_disk": note["shares"] or not self.hard_disk_limit,
                "lock_affinity": "cpu" not in groups.work,
            },
        }
        log = Path(self._home, note["directory"], "guest.log")
        owner = note["root_id"] if self._ids.is_root else -1
        groups.create(2, held, owner)
        with await fork_server.fork(request, plan, groups.birthplace) as child:
            self._make_directories(launch)  # While the child makes its namespaces.
            groups.create(1, held, owner)
            pid = await _hear(child, log)
            note |= {"pid": pid, "birth": birth_of(pid)}
            draft = f"{self._home}/{RUN_DIRECTORY}/.{launch.id}"
            with open(draft, "wb") as file:
                file.write(json.dumps(note).encode())
            with contextlib.suppress(BrokenPipeError):  # It has failed already, and says why.
                child.send(b"!")
            await _hear(child, log)
            # Only now may the watchdog see it: before the pivot, its root was the host's.
            os.rename(draft, f"{self._home}/{RUN_DIRECTORY}/{launch.id}")
            if driver:  # Restored memory runs before its guest is ready, so the watch begins first.
                await _hear(child, log)
        return note

    def _note(self, launch: Launch, groups: SandboxGroups) -> dict[str, Any]:
        return msgspec.structs.asdict(launch.limits) | {
            "directory": f"sandboxes/{launch.id}",
            "root_id": self._ids.outside(0),
            "many_ids": self._ids.many,
            "hard_disk_limit": self.hard_disk_limit,
            "shares": any(not mount.read_only for mount in launch.mounts),
            "cgroups": groups.paths,
            "work": groups.work,
            "unified": groups.unified,
        }

    def _details(
        self, launch: Launch, shared: list[dict[str, Any]], groups: SandboxGroups, shares: bool
    ) -> dict[str, Any]:
        affinity = self._views.choose_cpus(launch.limits.cpus)
        return {
            "env": launch.env,
            "user": launch.rootfs.user if self._ids.many else None,
            "workdir": launch.rootfs.workdir,
            "layers": launch.rootfs.layers,
            "binds": msgspec.to_builtins(launch.rootfs.binds),
            "shared": shared,
            "views": self._views.of_size(f"sandboxes/{launch.id}", affinity) | groups.views,
            "affinity": affinity,
            "tty_id": self._ids.outside(_TTY_GROUP),
            "disk_reserve": self._settings.disk_reserve if shares or not self.hard_disk_limit else 0,
            "covered_groups": self._covered_groups if groups.legacy else [],
            "legacy_groups": groups.legacy,
            "events": groups.events,
            "delegated": groups.delegated,
        }


async def _hear(child: socket.socket, log: Path) -> int:
    """A number says that it has come so far; anything else is how it failed."""
    try:
        word = await asyncio.get_running_loop().sock_recv(child, 1 << 16)
    except ConnectionResetError:  # It ended without reading ours. What it said is still there.
        word = child.recv(1 << 16)
    if not word:
        raise SandboxFailedError(f"The sandbox ended while it was starting. {_last_words(log)}".strip())
    if not word.isdigit():
        raise explain_failure(json.loads(word))
    return int(word)


def _last_words(log: Path) -> str:
    """Only its end is read, since the sandbox decides its size."""
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_WORDS, 0))
        return file.read(_LAST_WORDS).decode(errors="replace").strip()
    return ""
