"""Watches a directory as E2B does: renames and changes of mode are events of their own."""

from __future__ import annotations

import _socket
import contextlib
import os
import select

from crannog.guest import watch
from crannog.guest.entries import Describer, require_directory
from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import CrannogError, TooLargeError
from crannog.model.whole_file import write_all

MAX_UNPOLLED = 10_000
_LAST_READS = 16  # Enough for the kernel's queue, and an end under a writer that never rests.

_TYPES = {
    "create": watch.IN_CREATE | watch.IN_MOVED_TO,
    "write": watch.IN_MODIFY,
    "remove": watch.IN_DELETE,
    "rename": watch.IN_MOVED_FROM,
    "chmod": watch.IN_ATTRIB,
}


class _Changes:
    def __init__(self, path: str, request: wire.Json) -> None:
        require_directory(path)
        self._top = os.path.normpath(path)
        self._with_entries = request["include_entry"]
        self._watcher = watch.Watcher(request["recursive"])
        self.descriptor = self._watcher.descriptor
        found = self._watcher.add(self._top) or [entry.path for entry in os.scandir(self._top)]
        self._existing = set(found)  # The kernel does not say whether a rename replaced something.
        self._draft_moved = False

    def read(self) -> list[wire.Json]:
        changes: list[wire.Json] = []
        describer = Describer() if self._with_entries else None
        for mask, path in self._watcher.read():
            for kind in self._kinds(mask, path):
                changes.append({"type": kind, "name": os.path.relpath(path, self._top)})
                if describer and kind not in ("remove", "rename"):
                    with contextlib.suppress(OSError):
                        changes[-1]["entry"] = describer.describe(path)
        if self._top not in self._watcher.directories.values():
            changes.append({"type": "remove", "name": "."})
        return changes

    def _kinds(self, mask: int, path: str) -> list[str]:
        if mask & watch.IN_Q_OVERFLOW:
            raise TooLargeError("Changes came too fast to be seen.", "Watch again, or a smaller tree.")
        if watch.is_draft(path):
            self._draft_moved |= bool(mask & watch.IN_MOVED_FROM)
            return []
        kinds = [kind for kind, bits in _TYPES.items() if mask & bits]
        if mask & watch.IN_MOVED_TO and self._draft_moved:
            # An upload: what was done to its draft is told of the file that the draft became.
            self._draft_moved = False
            kinds = ["chmod", "write"] if path in self._existing else ["create", "chmod", "write"]
        elif mask & watch.FOUND and os.path.isfile(path):
            kinds.append("write")
        if mask & (watch.IN_DELETE | watch.IN_MOVED_FROM):
            self._existing.discard(path)
        else:
            self._existing.add(path)
        return kinds


def follow(channel: Channel, path: str, request: wire.Json) -> None:
    changes = _Changes(path, request)
    channel.event({"items": []})
    while channel.descriptor not in select.select([changes.descriptor, channel.descriptor], [], [])[0]:
        if found := changes.read():
            channel.event({"items": found})


class Collector:
    """Keeps changes until they are asked for. Each question is a connection, which the guest passes on."""

    def __init__(self) -> None:
        self._changes: _Changes | None = None
        self._kept: list[wire.Json] = []
        self._failure: CrannogError | None = None

    def open(self, _channel: Channel, path: str, request: wire.Json) -> None:
        self._changes = _Changes(path, request)

    def serve(self, descriptor: int) -> None:
        questions = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, descriptor)
        while self._changes or self._failure:
            watched = [self._changes.descriptor] if self._changes else []
            is_asked = descriptor in select.select([descriptor, *watched], [], [])[0]
            self._collect()  # Also before an answer, which so has all that happened before its question.
            if is_asked:
                _, ancillary, _, _ = questions.recvmsg(1, _socket.CMSG_SPACE(4))
                if not ancillary:
                    return
                self._answer(memoryview(ancillary[0][2]).cast("i")[0])

    def _collect(self) -> None:
        for _ in range(_LAST_READS):
            if not self._changes or not select.select([self._changes.descriptor], [], [], 0)[0]:
                return
            try:
                self._kept += self._changes.read()
                if len(self._kept) > MAX_UNPOLLED:
                    raise TooLargeError(
                        f"The watcher ended, with more than {MAX_UNPOLLED:,} events that nobody asked for.",
                        "Watch again, and ask more often.",
                    )
            except CrannogError as error:
                os.close(self._changes.descriptor)
                self._changes, self._failure = None, error

    def _answer(self, connection: int) -> None:
        with contextlib.suppress(OSError):  # The asker has left, and the next gets the events.
            if self._failure and not self._kept:
                write_all(connection, wire.error_message(self._failure))
            else:
                write_all(connection, wire.message(wire.END, {"items": self._kept}))
                self._kept = []
        os.close(connection)
