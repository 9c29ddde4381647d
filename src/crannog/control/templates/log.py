"""The log of a build, in lines that say which of the template's steps wrote them."""

from collections import deque
from collections.abc import Callable

from crannog.store.templates import Level, LogLine

BASE_STEP = "base"
LAST_STEP = "finalize"

_MAX_OUTPUT = 1 << 20
_MAX_LINE = 2000
_LINE_COST = 100  # What a line takes in memory, besides its text.
_LAST_LINES = 20


class BuildLog:
    """Past its limit it takes only the steps' headings, and keeps the latest output for a failure."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.lines: list[LogLine] = []
        self.latest: deque[LogLine] = deque(maxlen=_LAST_LINES)
        self.step = BASE_STEP
        self.headings: dict[int, tuple[str, str]] = {}  # By index in the setup: the step, and its text.
        self._clock = clock
        self._rest = b""
        self._room = _MAX_OUTPUT

    def say(self, text: str, level: Level = "info") -> None:
        self.add_output(b"\n")
        self.latest.append(line := LogLine(self._clock(), level, self.step, text[:_MAX_LINE]))
        self.lines.append(line)

    def begin_step(self, index: int) -> None:
        self.add_output(b"\n")
        if index in self.headings:
            self.step, text = self.headings[index]
            self.say(f"[{self.step}] {text}")

    def add_output(self, data: bytes) -> None:
        if self._room <= 0:
            data = data[-_MAX_LINE:]
        *whole, rest = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        self._rest = rest[:_MAX_LINE]
        for text in filter(None, whole if self._room > 0 else whole[-_LAST_LINES:]):
            line = LogLine(self._clock(), "info", self.step, text[:_MAX_LINE].decode(errors="replace"))
            self.latest.append(line)
            if self._room > 0:
                self._room -= len(line.text) + _LINE_COST
                self.lines.append(line)
                if self._room <= 0:
                    self.lines.append(LogLine(line.at, "warn", self.step, "Further output is left out."))
