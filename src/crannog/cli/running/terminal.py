"""An interactive session: keys go to the sandbox as they are typed, and Ctrl+\\ detaches."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import shutil
import signal
import termios
import threading
import tty
from collections.abc import Iterator

from crannog.cli.messages import say, say_in_passing
from crannog.cli.running.console import exit_code
from crannog.model.errors import CommandInterruptedError, ConflictError, CrannogError
from crannog.model.whole_file import write_all
from crannog.sdk.sync.api import Api
from crannog.sdk.sync.feed import Feed
from crannog.sdk.sync.streams import Output

RECENT_BYTES = 256 << 10

# Ctrl+\ as a byte, and as terminals send it once a program has asked for kitty's or xterm's key reports.
_DETACH = re.compile(rb"\x1c|\x1b\[92;5(?::1)?u|\x1b\[27;5;92~")
# Questions that a program once asked the terminal. Replayed, their answers would arrive as typing.
_QUERIES = re.compile(
    rb"\x1b\[[>=?]?[\d;]*(?:[cn]|\$p)|\x1b\[(?:\?u|>0?q)|\x1b\][\d;]+\w?;?\?(?:\x07|\x1b\\)"
)
# Shows the cursor, and turns off colours, mouse reports, bracketed paste and key reports.
_RESET = b"\x1b[?25h\x1b[0m\x1b[?1000;1002;1003;1004;1006;2004l\x1b[>4m\x1b[=0u"
_ALTERNATE_SCREEN = re.compile(rb"\x1b\[\?1049([hl])")


class _DetachedError(Exception):
    pass


def size() -> dict[str, int]:
    for descriptor in (1, 0):
        with contextlib.suppress(OSError):
            cols, rows = os.get_terminal_size(descriptor)
            if rows and cols:
                return {"rows": rows, "cols": cols}
    cols, rows = shutil.get_terminal_size()
    return {"rows": rows, "cols": cols}


def variables() -> dict[str, str]:
    """TERM is not passed on, because an image may not know this terminal."""
    return {"COLORTERM": os.environ["COLORTERM"]} if "COLORTERM" in os.environ else {}


def interact(api: Api, sandbox: str, output: Output, *, returning: bool = False) -> int | None:
    """The exit code, or None after a detach."""
    session = _Session(api, output, returning)
    try:
        with _raw_mode(), _handling(session):
            session.show()
    except _DetachedError:
        session.restore_screen()
        write_all(1, b"\r\n")
        say(f"detached; `crannog attach {sandbox}` returns")
        return None
    except CrannogError:
        session.restore_screen()
        raise
    return exit_code(output)


class _Session:
    def __init__(self, api: Api, output: Output, returning: bool) -> None:
        self._api = api
        self._output = output
        self._returning = returning
        self._on_alternate_screen = False
        self._started = threading.Event()
        # Keys, or a size. Another thread sends them, so that Ctrl+\ is read even if the program is stuck.
        self.outgoing: queue.SimpleQueue[bytes | dict[str, int]] = queue.SimpleQueue()
        output.on_start = self._started.set

    def show(self) -> None:
        if self._returning:  # A change of size is what makes a full-screen program paint again.
            self.outgoing.put(size() | {"rows": size()["rows"] + 1})
            self.outgoing.put(size())
        for work in (self._read_keys, self._send):
            threading.Thread(target=work, daemon=True).start()
        for _, data in self._output:
            if self._returning and self._output.offset <= self._output.backlog_end:
                data = _QUERIES.sub(b"", data)
            if switches := _ALTERNATE_SCREEN.findall(data):
                self._on_alternate_screen = switches[-1] == b"h"
            write_all(1, data)

    def restore_screen(self) -> None:
        write_all(1, _RESET + (b"\x1b[?1049l" if self._on_alternate_screen else b""))

    def _read_keys(self) -> None:
        with contextlib.suppress(OSError):
            while keys := os.read(0, 1 << 16):
                before, *after = _DETACH.split(keys, 1)
                self.outgoing.put(before)
                if after:
                    break
        self._started.wait()
        for _ in range(50):  # What was typed before Ctrl+\ should still arrive.
            threading.Event().wait(0.01)
            if self.outgoing.empty():
                break
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGQUIT)

    def _send(self) -> None:
        self._started.wait()
        path, held = self._output.path, None
        feed = Feed(self._api, path)
        while True:
            item, held = held or self.outgoing.get(), None
            # What was typed during a round trip or an outage goes in one piece.
            while isinstance(item, bytes) and not held and not self.outgoing.empty():
                following = self.outgoing.get()
                item, held = (item + following, None) if isinstance(following, bytes) else (item, following)
            try:
                if isinstance(item, dict):
                    size = json.dumps(item).encode()
                    self._api.call("POST", f"{path}/resize", size, repeatable=True, patient=True)
                elif item:
                    feed.write(item)
            except (ConflictError, CommandInterruptedError):
                pass  # The output stream tells of an end.
            except CrannogError as error:
                if isinstance(item, bytes):
                    say_in_passing(f"some typing may not have arrived: {error.message}")
            else:
                continue
            feed = Feed(self._api, path)  # The old one no longer knows its offset.


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


@contextlib.contextmanager
def _handling(session: _Session) -> Iterator[None]:
    def detach(*_: object) -> None:
        raise _DetachedError

    earlier = {number: signal.signal(number, detach) for number in (signal.SIGQUIT, signal.SIGTERM)}
    earlier[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, lambda *_: session.outgoing.put(size()))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
