"""Stands at a sandbox's socket in place of its guest, as code that had taken the guest over could."""

import contextlib
import itertools
import os
import random
import socket
import socketserver
import threading
import time

from crannog.model import wire


def frame(kind, payload):
    return wire.HEADER.pack(kind, len(payload)) + payload


def claiming(code):
    return [wire.message(wire.ERROR, {"code": code, "message": "Believe me."})]


def slowly(pieces):
    for piece in pieces:
        yield piece
        time.sleep(0.05)


# Each gives the pieces that are sent in answer to any request.
BRIEF = {
    "random bytes": lambda: [random.Random(0).randbytes(100_000)],
    "nothing": list,
    "a huge length": lambda: [wire.HEADER.pack(wire.END, (1 << 32) - 1)],
    "half a frame": lambda: [frame(wire.END, b'{"path": "x"}')[:-3]],
    "wrong types": lambda: [wire.message(wire.END, {"path": 1, "id": [], "items": 3, "branch": 4})],
    "deep nesting": lambda: [frame(wire.END, b"[" * 100_000)],
    "millions of values": lambda: [frame(wire.END, b"[" + b"[]," * 3_000_000 + b"0]")],
    "a long error": lambda: [wire.message(wire.ERROR, {"code": "conflict", "message": "x" * (2 << 20)})],
    "the daemon's own error": lambda: claiming("daemon_outdated"),
    "the server's own error": lambda: claiming("unauthenticated"),
}
ENDLESS = {
    "silence": lambda: slowly(itertools.repeat(b"")),
    "a drip": lambda: slowly(itertools.chain([wire.HEADER.pack(wire.END, 1 << 20)], itertools.repeat(b" "))),
    "empty frames": lambda: itertools.repeat(frame(wire.DATA, b"") * 40_000),
    "tiny frames": lambda: itertools.repeat(frame(wire.DATA, b"x") * 40_000),
}


class MockGuest(socketserver.ThreadingUnixStreamServer):
    def __init__(self, path):
        super().__init__(path, None)
        self.answer = BRIEF["nothing"]
        self.calls = set()
        self.is_closing = False

    def finish_request(self, request, _address):
        self.calls.add(request)
        with contextlib.suppress(OSError):
            request.recv(1 << 16)
            for piece in self.answer():
                request.sendall(piece)
                if self.is_closing:
                    break
        self.calls.discard(request)


@contextlib.contextmanager
def in_place_of_guest(home, sandbox):
    directory = os.open(home.path / "sandboxes" / sandbox.id, os.O_PATH)  # Its path may be too long to bind.
    with MockGuest(draft := f"/proc/self/fd/{directory}/mock.sock") as guest:
        os.rename(draft, draft.replace("mock.sock", "guest.sock"))
        os.close(directory)
        threading.Thread(target=guest.serve_forever, args=(0.05,)).start()
        try:
            yield guest
        finally:
            guest.is_closing = True
            guest.shutdown()
            for call in list(guest.calls):
                with contextlib.suppress(OSError):
                    call.shutdown(socket.SHUT_RDWR)
