"""Clearing away sandboxes that do not run, in two steps, so that a person can see what would go."""

import asyncio
import itertools
from collections.abc import Callable, Iterator

from crannog.control.editor.quiet_git import with_quiet_git
from crannog.control.guests.onlooker import Onlooker
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.sandboxes.sandboxes import describe, matches
from crannog.model.dashboard import CleanupPlan, CleanupResult, Spared
from crannog.model.errors import CrannogError, SandboxNotFoundError
from crannog.model.sandbox import Inactive, SandboxFilter
from crannog.store.records import SandboxRecord

_INACTIVE = ("paused", "failed", "destroyed")
_AT_ONCE = 8
_MAX_REPORT = 1 << 14
_UNKNOWN = "could not be checked"
_NO_CHECKPOINT = "Its session has no checkpoint of its present files, and would lose that work."
_USED = "It has been used since it was listed."

# Its arguments are the host directories, which lose nothing and are passed over.
_FIND_UNSAVED_WORK = r"""
{ find / -xdev -maxdepth 8 \( -name node_modules -o -name .cache "$@" \) -prune -o -name .git -prune -print ||
    echo "some files/.git"; } 2>/dev/null |
while IFS= read -r marker; do
    tree=${marker%/.git}
    ask() { quiet_git "${tree:-/}" "$@" 2>/dev/null; }
    changes=$(ask status --porcelain --untracked-files=normal --ignore-submodules=dirty) ||
        { echo "$tree: could not be checked"; continue; }
    [ -z "$changes$(ask rev-parse -q --verify refs/stash)" ] || echo "$tree: uncommitted changes"
    [ -z "$(ask rev-list -1 --branches --not --remotes)$(ask rev-list -1 HEAD --not --remotes --tags)" ] ||
        echo "$tree: unpushed commits"
done
"""


class Pruning:
    def __init__(self, registry: Registry, lifecycle: Lifecycle, fleet: Fleet, onlooker: Onlooker) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._onlooker = onlooker
        self.is_spared: Callable[[Entry], bool] = lambda _entry: False
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._findings: dict[str, tuple[float, tuple[str, ...]]] = {}  # With when it was paused.
        lifecycle.on_destroyed.append(lambda entry: self._findings.pop(entry.id, None))

    async def candidates(
        self, principal: Principal, wanted: SandboxFilter, after: str = "", at_most: int | None = None
    ) -> list[Inactive]:
        entries = (each for each in self._inactive(principal, wanted, after) if not self.is_spared(each))
        return await self._examine(principal, list(itertools.islice(entries, at_most)), check=True)

    async def plan(self, principal: Principal, wanted: SandboxFilter, *, check: bool) -> CleanupPlan:
        entries = list(self._inactive(principal, wanted))
        spared = [
            Spared(each.id, each.record.name, _NO_CHECKPOINT) for each in entries if self.is_spared(each)
        ]
        doomed = [each for each in entries if not self.is_spared(each)]
        return CleanupPlan(await self._examine(principal, doomed, check=check), spared)

    async def destroy(self, principal: Principal, reference: str, token: str) -> bool:
        """Only if it is still as inactive as when `token` was given."""
        entry = self._registry.find(principal, reference, "manage")
        if entry.record.status == "destroyed":
            self._lifecycle.forget(entry)
            return True
        return await self._lifecycle.apply(
            entry, lambda: None if self._objection(entry, token) else "destroy"
        )

    async def destroy_all(
        self, principal: Principal, tokens: dict[str, str], announce: Callable[[SandboxRecord], None]
    ) -> CleanupResult:
        """Their rows go too, or they would count as inactive again. One's failure spares only that one."""
        result, turns = CleanupResult([], []), asyncio.Semaphore(_AT_ONCE)

        async def remove(reference: str, token: str) -> None:
            name, objection = reference, None
            try:
                async with turns:
                    entry = self._registry.find(principal, reference, "manage")
                    name, objection = entry.record.name, await self._remove(entry, token, announce)
            except SandboxNotFoundError:
                pass  # It has dropped off the list by itself.
            except CrannogError as error:
                objection = error.message
            if objection:
                result.spared.append(Spared(reference, name, objection))
            else:
                result.destroyed.append(reference)

        await asyncio.gather(*map(remove, tokens, tokens.values()))
        return result

    def _inactive(self, principal: Principal, wanted: SandboxFilter, after: str = "") -> Iterator[Entry]:
        return (
            entry
            for entry in self._registry.in_workspace(principal.workspace, after)
            if entry.record.status in _INACTIVE
            and matches(entry.record, principal, wanted)
            and principal.may("manage", entry.record)
        )

    async def _examine(self, principal: Principal, entries: list[Entry], *, check: bool) -> list[Inactive]:
        async def examine(entry: Entry) -> Inactive:
            info, token = describe(entry), _token(entry)
            unsaved = await self._unsaved_work(entry) if check and info.status == "paused" else ()
            if unsaved and not principal.may("open", entry.record):  # Its paths are its owner's to see.
                unsaved = (_UNKNOWN,) if unsaved == (_UNKNOWN,) else ("has unsaved work",)
            return Inactive(info, unsaved, token)

        return (
            await asyncio.gather(*map(examine, entries))
            if check
            else [await examine(each) for each in entries]
        )

    async def _remove(
        self, entry: Entry, token: str, announce: Callable[[SandboxRecord], None]
    ) -> str | None:
        """Or says why not."""
        if await self._lifecycle.apply(entry, lambda: None if self._objection(entry, token) else "destroy"):
            announce(entry.record)
        if entry.record.status != "destroyed":
            return self._objection(entry, token) or _USED
        self._lifecycle.forget(entry)
        return None

    def _objection(self, entry: Entry, token: str) -> str | None:
        if entry.record.status not in _INACTIVE or _token(entry) != token:
            return _USED
        return _NO_CHECKPOINT if self.is_spared(entry) else None

    async def _unsaved_work(self, entry: Entry) -> tuple[str, ...]:
        """What was found holds for as long as the sandbox sleeps."""
        paused_at, found = self._findings.get(entry.id, (None, ()))
        if paused_at == entry.record.changed_at:
            return found
        # A caller who leaves must not cut a visit short and leave it thawed, nor free its turn.
        await self._turns.acquire()
        visit = self._lifecycle.in_background(self._look_for_work(entry))
        visit.add_done_callback(lambda _: self._turns.release())
        return await asyncio.shield(visit)

    async def _look_for_work(self, entry: Entry) -> tuple[str, ...]:
        # Behind another kernel, the host's /usr looks like part of the sandbox's own file system.
        of_host = ["/usr"] if entry.record.rootfs and entry.record.rootfs.distribution else []
        of_host += [mount.target for mount in entry.record.spec.mounts]
        shared = [word for path in of_host for word in ("-o", "-path", path)]
        command, root = with_quiet_git(_FIND_UNSAVED_WORK, *shared), self._fleet.of(entry.record).root
        try:
            async with self._lifecycle.visited(entry):
                output = await self._onlooker.run(entry, command, _MAX_REPORT, root)
                found = tuple(output.data.decode(errors="replace").splitlines())
                if output.exit_code != 0:
                    return (*found, _UNKNOWN)
                if entry.record.status == "paused":
                    self._findings[entry.id] = entry.record.changed_at, found
                return found
        except (OSError, CrannogError):
            return (_UNKNOWN,)


def _token(entry: Entry) -> str:
    """Any run changes it, and any use, even one that is still waiting for the sandbox to wake."""
    return f"{entry.record.generation}-{entry.record.used_at}-{entry.record.running_seconds}"
