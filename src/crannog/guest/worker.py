"""Runs one file operation in a child that has only the user's rights.

The guest itself never opens a path that a workload chose, and never waits on a disk.
"""

from __future__ import annotations

import mmap
import os

from crannog.model import wire
from crannog.model.errors import CrannogError, FileError, from_os_error
from crannog.model.whole_file import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Operation = Callable[["Channel", str, wire.Json], object]


_RECEIVE = 1 << 19


class Channel:
    """The worker's blocking end of the connection."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def send(self, data: bytes) -> None:
        header = wire.HEADER.pack(wire.DATA, len(data))
        sent = os.writev(self.descriptor, (header, data))
        if sent < len(header) + len(data):
            write_all(self.descriptor, (header + data)[sent:])

    def event(self, content: object) -> None:
        write_all(self.descriptor, wire.message(wire.EVENT, content))

    def receive(self) -> Iterator[bytes | memoryview]:
        """Each piece is good only until the next is asked for."""
        decoder = wire.Decoder()
        buffer = memoryview(mmap.mmap(-1, _RECEIVE, mmap.MAP_PRIVATE))
        while count := os.readv(self.descriptor, (buffer,)):
            for kind, data in decoder.feed(buffer[:count]):
                if kind == wire.END:
                    return
                yield data
        raise FileError("The upload was cut off.")


def serve(operation: Operation, request: wire.Json, home: str, workdir: str, descriptor: int) -> None:
    os.set_blocking(descriptor, True)
    write_all(descriptor, _outcome(operation, Channel(descriptor), request, home, workdir))


def resolve(path: str, home: str, workdir: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else os.path.join(workdir, path)


def _outcome(operation: Operation, channel: Channel, request: wire.Json, home: str, workdir: str) -> bytes:
    for field in ("path", "to"):
        if field in request:
            request[field] = resolve(request[field], home, workdir)
    request["sources"] = [resolve(path, home, workdir) for path in request.get("sources", ())]
    try:
        return wire.message(wire.END, operation(channel, request["path"], request) or {})
    except CrannogError as error:
        return wire.error_message(error)
    except OSError as error:
        return wire.error_message(from_os_error(error, request["path"]))
    except (RecursionError, OverflowError, ValueError) as error:
        return wire.error_message(FileError(f"{request['path']}: {error}."))
