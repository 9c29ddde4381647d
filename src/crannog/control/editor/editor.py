"""The web editor's work on files, under an access."""

import asyncio
import hashlib
import weakref

import msgspec

from crannog.control.editor.accesses import Accesses
from crannog.control.guests.guests import Guests
from crannog.control.guests.onlooker import Onlooker
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.dashboard import FileText, Saved
from crannog.model.errors import ConflictError, PathNotFoundError
from crannog.model.files import FileInfo
from crannog.providers.guest_client import in_pieces

MAX_FILE = 4 << 20


class _Listing(msgspec.Struct):
    items: list[FileInfo]


class Editor:
    def __init__(self, registry: Registry, accesses: Accesses, guests: Guests, onlooker: Onlooker) -> None:
        self._registry = registry
        self._accesses = accesses
        self._guests = guests
        self._onlooker = onlooker
        self._saving: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def enter(self, principal: Principal, reference: str, access_id: str) -> Entry:
        """Either kind keeps the sandbox awake. Only `write` wakes it, which sets its programs going."""
        if self._accesses.require(principal, reference, access_id, ("inspect", "write")) == "write":
            await self._guests.wake(principal, reference)
        entry = await self._onlooker.find_running(principal, reference)
        self._registry.note_use(entry)
        return entry

    async def list_directory(self, entry: Entry, path: str) -> list[FileInfo]:
        return (await self._onlooker.ask(entry, "list", {"path": path}, _Listing)).items

    async def read(self, entry: Entry, path: str) -> FileText:
        content = await self._onlooker.read(entry, path, MAX_FILE)
        if len(content) > MAX_FILE:
            info = await self._onlooker.ask(entry, "stat", {"path": path}, FileInfo)
            return FileText(max(info.size, len(content)), problem="too_large")
        try:
            text = None if b"\0" in content else content.decode()
        except UnicodeDecodeError:  # Saving it as text would damage it.
            text = None
        if text is None:
            return FileText(len(content), problem="binary")
        return FileText(len(content), text, _version(content))

    async def save(
        self, principal: Principal, entry: Entry, path: str, version: str | None, content: bytes
    ) -> Saved:
        """Editors take turns. The sandbox's own programs know no lock, so a millisecond is left to them."""
        async with self._saving.setdefault(entry.id, asyncio.Lock()):
            try:
                present = _version(await self._onlooker.read(entry, path, MAX_FILE))
            except PathNotFoundError:
                present = None
            if present not in (version, _version(content)):
                fate = "has changed since it was opened" if version else "exists already"
                raise ConflictError(f"{path} {fate if present else 'was deleted'}.", "Nothing was saved.")
            await self._guests.call(principal, entry.id, "write", {"path": path}, object, in_pieces(content))
        return Saved(_version(content))


def _version(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
