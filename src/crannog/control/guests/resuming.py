"""What it takes to carry on with an operation after every stream to its node has broken."""

from collections.abc import AsyncIterator
from typing import Any

from crannog.model import wire
from crannog.model.commands import OutputStart
from crannog.providers.guest_client import validated

_MAX_REPLAY = 8 << 20  # Twice what the SDK sends in one call.


class Bookmark:
    """How far a stream of a process's output has come. A start can be repeated, since it has an id."""

    def __init__(self, operation: str, arguments: dict[str, Any]) -> None:
        self.can_resume = operation in ("start", "start_by_pid", "output")
        self._first = operation, arguments
        self._offset: int | None = None

    def request(self) -> tuple[str, dict[str, Any]]:
        if self._offset is None:
            return self._first
        arguments = self._first[1]
        return "output", {"id": arguments["id"], "offset": self._offset, "follow": arguments["follow"]}

    def advance(self, frames: "list[wire.Frame]") -> "list[wire.Frame]":
        """Those to pass on. A second opening is passed on only if it tells of a gap."""
        passed: list[wire.Frame] = []
        for kind, data in frames if self.can_resume else ():
            if kind == wire.EVENT:
                earlier, self._offset = self._offset, validated(data, OutputStart).offset
                if earlier == self._offset:
                    continue
            elif kind <= wire.STDERR:
                self._offset = (self._offset or 0) + len(data)
            passed.append((kind, data))
        return passed if self.can_resume else frames


class Replay:
    """An upload that can be sent again from its start, unless it is too long."""

    def __init__(self, source: AsyncIterator[bytes]) -> None:
        self._source = source
        self._seen: list[bytes] = []
        self._size = 0

    @property
    def is_whole(self) -> bool:
        return self._size <= _MAX_REPLAY

    async def chunks(self) -> AsyncIterator[bytes]:
        for chunk in self._seen:
            yield chunk
        async for chunk in self._source:
            self._size += len(chunk)
            if self.is_whole:
                self._seen.append(chunk)
            yield chunk
