"""A workspace's skills."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import UTC, datetime

import msgspec

from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.control.tools.front_matter import read_front_matter
from crannog.model.errors import InvalidRequestError, NotFoundError, TooLargeError
from crannog.model.skill_archive import check_archive_size, read_archive
from crannog.model.skill_files import MANIFEST, Files, as_tar, checksum_of
from crannog.model.tools import SkillBundle, SkillInfo
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.records import SandboxRecord
from crannog.store.tools import Bundles, SkillRecord

MAX_SKILLS = 1000
UNUSED_SECONDS = 3600

_SWEEP_SECONDS = 600


class Skills:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        # Each gives the workspaces and checksums of bundles that must be kept.
        self.users: list[Callable[[], Iterable[tuple[str, str]]]] = []
        self._catalog = Catalog(store, SkillRecord)
        self._bundles = Bundles(store)
        self._known = {(each.workspace, each.bundle.checksum): each.bundle for each in self._catalog}
        store.on_workspace_dropped.append(lambda _: self._known.clear())
        self._clock = clock
        self._swept_at = clock()
        self._reading = asyncio.Semaphore(2)  # Each holds its files in memory several times over.

    async def store(self, principal: Principal, archive: AsyncIterator[bytes]) -> SkillBundle:
        """Keeps the files for a while, without making them a skill of the workspace."""
        data = bytearray()
        async for chunk in archive:
            data += chunk
            check_archive_size(len(data))
        async with self._reading:
            bundle, content = await asyncio.to_thread(_prepare, bytes(data))
        self._bundles.put(principal.workspace, bundle.checksum, content, self._clock())
        self._known[principal.workspace, bundle.checksum] = bundle
        return bundle

    async def add(self, principal: Principal, archive: AsyncIterator[bytes]) -> SkillInfo:
        """It takes the place of one with the same name."""
        bundle = await self.store(principal, archive)
        is_new = not self._catalog.get(principal.workspace, bundle.name)
        if is_new and len(self._catalog.of(principal.workspace)) >= MAX_SKILLS:
            raise TooLargeError(f"A workspace can have {MAX_SKILLS:,} skills.")
        self._catalog.put(
            record := SkillRecord(**stamp(principal, bundle.name, self._clock()), bundle=bundle)
        )
        return _info(record)

    def select(self, principal: Principal) -> list[SkillInfo]:
        return [_info(record) for record in self._catalog.of(principal.workspace)]

    def delete(self, principal: Principal, name: str) -> None:
        self._catalog.remove(self._find(principal, name))

    def pinned(self, principal: Principal, wanted: Mapping[str, str | None]) -> dict[str, str]:
        """Each name's checksum: the one given, whose bundle must be stored, or else the workspace's."""
        for name, checksum in wanted.items():
            if checksum and (actual := self.describe(principal.workspace, checksum).name) != name:
                raise InvalidRequestError(f"The files given for the skill {name!r} are those of {actual!r}.")
        return {name: given or self._find(principal, name).bundle.checksum for name, given in wanted.items()}

    def of(self, sandbox: SandboxRecord) -> dict[str, str]:
        """The checksums of those that it names, as they are now, and of those of its agent's package."""
        names, toolkit = sandbox.spec.skills, sandbox.outfit and sandbox.outfit.toolkit
        if names is None and not toolkit:
            return {each.name: each.bundle.checksum for each in self._catalog.of(sandbox.workspace)}
        records = filter(None, (self._catalog.get(sandbox.workspace, name) for name in names or ()))
        return {each.name: each.bundle.checksum for each in records} | (toolkit.skills if toolkit else {})

    def describe(self, workspace: str, checksum: str) -> SkillBundle:
        if (workspace, checksum) not in self._known:
            self._known[workspace, checksum] = _summary(read_archive(self.content(workspace, checksum)))
        return self._known[workspace, checksum]

    def content(self, workspace: str, checksum: str) -> bytes:
        if not (content := self._bundles.get(workspace, checksum)):
            raise NotFoundError(f"No skill with the checksum {checksum!r} is stored.", "Upload it again.")
        return content

    def tick(self) -> None:
        """Drops bundles that nothing uses."""
        if (now := self._clock()) - self._swept_at < _SWEEP_SECONDS:
            return
        self._swept_at = now
        used = {(each.workspace, each.bundle.checksum) for each in self._catalog}
        for key in self._bundles.stored_before(now - UNUSED_SECONDS).difference(
            used, *(user() for user in self.users)
        ):
            self._bundles.drop(*key)
            self._known.pop(key, None)

    def _find(self, principal: Principal, name: str) -> SkillRecord:
        if not (record := self._catalog.get(principal.workspace, name)):
            raise NotFoundError(f"There is no skill {name!r}.", "`crannog skill ls` lists them.")
        return record


def _prepare(archive: bytes) -> tuple[SkillBundle, bytes]:
    files = read_archive(archive)
    return _summary(files), as_tar(files)


def _summary(files: Files) -> SkillBundle:
    size = sum(len(file.content) for file in files.values())
    return SkillBundle(*read_front_matter(files[MANIFEST].content), checksum_of(files), len(files), size)


def _info(record: SkillRecord) -> SkillInfo:
    updated_at = datetime.fromtimestamp(record.created_at, UTC)
    return SkillInfo(**msgspec.structs.asdict(record.bundle), owner=record.owner, updated_at=updated_at)
