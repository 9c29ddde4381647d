"""Keeps a sandbox's skills directory as it should be, through the guest's file operations.

Each folder that Crannog put there holds a mark with its name and checksum. The marks are the only lasting
state, so they hold in a sandbox made from a snapshot; a copy under another name is the user's own.
"""

import asyncio
import contextlib
import re
import tarfile
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec

from crannog.control.guests.guests import Guests
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.control.tools.front_matter import NAME
from crannog.control.tools.skills import Skills
from crannog.model import wire
from crannog.model.errors import FileError, PathNotFoundError, UnreachableError
from crannog.model.files import FileInfo
from crannog.model.skill_files import MARK
from crannog.model.tools import SandboxSkill

DEFAULT_DIRECTORY = "~/.agents/skills"

_SECONDS = 300
_MARKED = re.compile(rf"/(?P<name>[a-z0-9-]+)/{re.escape(MARK)}(?P=name)\.(?P<checksum>[0-9a-f]{{64}})\Z")


class _Paths(msgspec.Struct):
    items: list[str]


class _Goal(NamedTuple):
    generation: int
    directory: str
    skills: dict[str, str]


class SkillSync:
    def __init__(self, guests: Guests, skills: Skills) -> None:
        self._guests = guests
        self._skills = skills
        self._reached: dict[str, _Goal] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def forget(self, entry: Entry) -> None:
        self._reached.pop(entry.id, None)
        self._locks.pop(entry.id, None)

    async def catch_up(self, entry: Entry) -> None:
        """It asks the guest nothing unless the skills have changed, or the sandbox has started anew."""
        if self._reached.get(entry.id) != self._goal(entry):
            await self._sync(entry)

    async def describe(self, entry: Entry) -> list[SandboxSkill]:
        """It always looks, so a folder that was deleted comes back."""
        goal, shadowed = await self._sync(entry)
        if not goal.skills:
            return []
        place = (await self._ask(entry, "stat", FileInfo, path=goal.directory)).path
        bundles = (self._skills.describe(entry.record.workspace, each) for each in goal.skills.values())
        return [
            SandboxSkill(
                **msgspec.structs.asdict(each), path=f"{place}/{each.name}", shadowed=each.name in shadowed
            )
            for each in sorted(bundles, key=lambda each: each.name)
        ]

    def _goal(self, entry: Entry) -> _Goal:
        record = entry.record
        directory = (record.outfit and record.outfit.spec.skills_directory) or DEFAULT_DIRECTORY
        return _Goal(record.generation, directory.rstrip("/"), self._skills.of(record))

    async def _sync(self, entry: Entry) -> tuple[_Goal, set[str]]:
        try:
            async with asyncio.timeout(_SECONDS), self._locks[entry.id]:
                self._reached.pop(entry.id, None)
                present = await self._marked(entry, self._goal(entry).directory)
                goal = self._goal(entry)  # That look may have woken it.
                shadowed = await self._change(entry, goal, present) if present != goal.skills else set()
                self._reached[entry.id] = goal
                return goal, shadowed
        except TimeoutError:
            raise UnreachableError(f"The sandbox took more than {_SECONDS} s over its skills.") from None
        except FileError as error:
            raise type(error)(
                f"The skills could not be put in the sandbox: {error.message}", error.hint
            ) from None
        finally:
            if entry.is_over:
                self.forget(entry)

    async def _marked(self, entry: Entry, directory: str) -> dict[str, str]:
        marks = map(_MARKED.search, await self._glob(entry, directory, f"*/{MARK}*"))
        return {mark["name"]: mark["checksum"] for mark in marks if mark and NAME.fullmatch(mark["name"])}

    async def _change(self, entry: Entry, goal: _Goal, present: dict[str, str]) -> set[str]:
        """A folder comes and goes by a rename, so an agent never finds half of one."""
        taken = {path.rpartition("/")[2] for path in await self._glob(entry, goal.directory, "*")}
        shadowed = (taken - present.keys()) & goal.skills.keys()
        names = {name for name, _ in present.items() ^ goal.skills.items()} - shadowed
        staging = f"{goal.directory}{MARK}staging"
        await self._clear(entry, staging)
        for name in sorted(names):
            place, fresh = f"{goal.directory}/{name}", f"{staging}/new/{name}"
            if checksum := goal.skills.get(name):
                content = self._skills.content(entry.record.workspace, checksum)
                await self._ask(
                    entry, "upload", object, _with_mark(name, checksum, content), path=fresh, name=""
                )
            if name in present:
                await self._ask(entry, "move", object, path=place, to=f"{staging}/old/{name}")
            if checksum:
                await self._ask(entry, "move", object, path=fresh, to=place)
        await self._clear(entry, staging)
        return shadowed

    async def _clear(self, entry: Entry, path: str) -> None:
        with contextlib.suppress(PathNotFoundError):
            await self._ask(entry, "remove", object, path=path, recursive=True)

    async def _glob(self, entry: Entry, directory: str, pattern: str) -> list[str]:
        try:
            found: _Paths = await self._ask(entry, "glob", _Paths, path=directory, pattern=pattern)
        except PathNotFoundError:
            return []
        return found.items

    async def _ask(
        self,
        entry: Entry,
        operation: str,
        kind: Any,
        upload: AsyncIterator[bytes] | None = None,
        **given: Any,
    ) -> Any:
        owner = Principal(entry.record.workspace, entry.record.owner)
        return await self._guests.call(owner, entry.id, operation, given, kind, upload)


async def _with_mark(name: str, checksum: str, content: bytes) -> AsyncIterator[bytes]:
    yield tarfile.TarInfo(f"{MARK}{name}.{checksum}").tobuf(tarfile.GNU_FORMAT)
    for start in range(0, len(content), wire.CHUNK):
        yield content[start : start + wire.CHUNK]
