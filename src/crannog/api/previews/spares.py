"""Streams to sandboxes' servers that have answered a request, and wait briefly for another."""

import asyncio
import socket

_SECONDS = 1  # Less than common servers keep a connection.
_FOR_EACH_PREVIEW = 8


class Spares:
    def __init__(self) -> None:
        self._by_label: dict[str, dict[socket.socket, asyncio.TimerHandle]] = {}

    def keep(self, label: str, stream: socket.socket) -> None:
        """It takes the descriptor over, so the caller may close `stream` as usual."""
        spares = self._by_label.setdefault(label, {})
        if len(spares) < _FOR_EACH_PREVIEW:
            kept = socket.socket(stream.family, stream.type, stream.proto, stream.detach())
            kept.setblocking(False)
            spares[kept] = asyncio.get_running_loop().call_later(
                _SECONDS, lambda: self._remove(label, kept).close()
            )

    def take(self, label: str) -> socket.socket | None:
        while spares := self._by_label.get(label):
            stream = self._remove(label, next(reversed(spares)))
            try:
                stream.recv(1)  # It has closed, or speaks unasked.
            except BlockingIOError:
                return stream
            except OSError:
                pass
            stream.close()
        return None

    def _remove(self, label: str, stream: socket.socket) -> socket.socket:
        self._by_label[label].pop(stream).cancel()
        if not self._by_label[label]:
            del self._by_label[label]
        return stream
