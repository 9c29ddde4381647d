"""Server-sent events, from pieces that may be cut anywhere."""

_SHORTEST_RETRY, _LONGEST_RETRY = 0.05, 60
_BOM = b"\xef\xbb\xbf"


class EventStream:
    def __init__(self) -> None:
        self.last_id = ""
        self.retry_seconds = 1.0
        self.restart()

    def restart(self) -> None:
        """For a new connection. Half an event of the last one is dropped."""
        self._line, self._data, self._id = bytearray(), bytearray(), self.last_id
        self._after_return = False

    @property
    def held(self) -> int:
        return len(self._line) + len(self._data)

    def feed(self, piece: bytes) -> list[bytes]:
        """The data of each event that it completes."""
        text = piece.removeprefix(b"\n") if self._after_return else piece
        self._after_return = piece.endswith(b"\r")
        *whole, rest = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        events = []
        for end in whole:
            line, self._line = bytes(self._line + end), bytearray()
            if line:
                self._take(line.removeprefix(_BOM))
                continue
            events.append(bytes(self._data[:-1]))
            self._data, self.last_id = bytearray(), self._id
        self._line += rest
        return [data for data in events if data]

    def _take(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"id":
            self._id = value.decode("latin-1")
        elif field == b"retry" and value.isdigit():
            self.retry_seconds = min(max(int(value[:9]) / 1000, _SHORTEST_RETRY), _LONGEST_RETRY)
