"""Clearing away sandboxes that do not run, in two steps, so that a person can see what would go."""

import asyncio
import secrets
from collections.abc import Callable

from crannog.control.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.registry import Entry, Registry
from crannog.control.sandboxes import describe, matches
from crannog.model import wire
from crannog.model.commands import ProcessInfo
from crannog.model.errors import CrannogError
from crannog.model.sandbox import Inactive, SandboxFilter
from crannog.providers.guest_client import GuestCall, GuestGoneError, validated

_INACTIVE = ("paused", "failed", "destroyed")
_SECONDS = 20
_AT_ONCE = 8
_MAX_REPORT = 1 << 14
_UNKNOWN = "could not be checked"

# Its arguments are the host directories, which lose nothing and are passed over.
_FIND_UNSAVED_WORK = r"""
{ find / -xdev -maxdepth 8 \( -name node_modules -o -name .cache "$@" \) -prune -o -name .git -prune -print ||
    echo "some files/.git"; } 2>/dev/null |
while IFS= read -r marker; do
    tree=${marker%/.git}
    ask() { git -c safe.directory='*' --no-optional-locks -C "$tree" "$@" 2>/dev/null; }
    changes=$(ask status --porcelain) || { echo "$tree: could not be checked"; continue; }
    [ -z "$changes$(ask stash list)" ] || echo "$tree: uncommitted changes"
    [ -z "$(ask rev-list -1 --branches --not --remotes)$(ask rev-list -1 HEAD --not --remotes --tags)" ] ||
        echo "$tree: unpushed commits"
done
"""


class Pruning:
    def __init__(self, registry: Registry, lifecycle: Lifecycle, fleet: Fleet) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self.is_spared: Callable[[Entry], bool] = lambda _entry: False
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def candidates(self, principal: Principal, wanted: SandboxFilter) -> list[Inactive]:
        async def examine(entry: Entry) -> Inactive:
            info, token = describe(entry), _token(entry)
            unsaved = await self._unsaved_work(entry) if info.status == "paused" else ()
            if unsaved and not principal.may("open", entry.record):  # Its paths are its owner's to see.
                unsaved = (_UNKNOWN,) if unsaved == (_UNKNOWN,) else ("has unsaved work",)
            return Inactive(info, unsaved, token)

        entries = [
            entry
            for entry in self._registry
            if entry.record.status in _INACTIVE
            and matches(entry.record, principal, wanted)
            and principal.may("manage", entry.record)
            and not self.is_spared(entry)
        ]
        return await asyncio.gather(*map(examine, entries))

    async def destroy(self, principal: Principal, reference: str, token: str) -> bool:
        """Only if it is still as inactive as when `token` was given."""
        entry = self._registry.find(principal, reference, "manage")

        def untouched() -> bool:
            return entry.record.status in _INACTIVE and _token(entry) == token and not self.is_spared(entry)

        was_destroyed = entry.record.status == "destroyed"
        if not was_destroyed and not await self._lifecycle.apply(
            entry, lambda: "destroy" if untouched() else None
        ):
            return False
        if was_destroyed:
            self._lifecycle.forget(entry)
        return True

    async def _unsaved_work(self, entry: Entry) -> tuple[str, ...]:
        shared = [word for mount in entry.record.spec.mounts for word in ("-o", "-path", mount.target)]
        command = ["sh", "-c", _FIND_UNSAVED_WORK, "crannog-prune", *shared]
        request = {
            "id": secrets.token_hex(6),
            "command": command,
            "timeout": _SECONDS,
            "follow": True,
            "unlisted": True,
            "user": self._fleet.of(entry.record).root,
        }
        report = b""
        try:
            async with self._turns, self._lifecycle.visited(entry), asyncio.timeout(2 * _SECONDS):
                with GuestCall(self._fleet.connect(entry.id)) as call:
                    await call.begin("start", request)
                    while True:
                        frames = await call.receive()
                        report = (report + b"".join(data for kind, data in frames if kind == wire.DATA))[
                            :_MAX_REPORT
                        ]
                        if frames[-1][0] >= wire.END:
                            break
            complete = validated(frames[-1][1], ProcessInfo).exit_code == 0
        except (OSError, CrannogError, GuestGoneError):
            complete = False
        return (*report.decode(errors="replace").splitlines(), *([] if complete else [_UNKNOWN]))


def _token(entry: Entry) -> str:
    """Any use changes it, even one that is still waiting for the sandbox to wake."""
    return f"{entry.record.generation}-{entry.record.used_at}"
