"""The warden's work on the sandbox's files, each piece in a child that has the sandbox's root as its own.

That root stays usable after the sandbox's container has been killed, for as long as the pod exists.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import json
import marshal
import os
import resource
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from crannog.guest import linux, worker
from crannog.guest.accounts import find_account
from crannog.images.fittings import Fitter
from crannog.images.stock_sources import stock_sources
from crannog.model import wire
from crannog.model.attributes import record_for_export, restore_attributes
from crannog.model.errors import ConflictError, SandboxFailedError, TooLargeError
from crannog.model.pack import pack
from crannog.model.unpack import unpack
from crannog.pod import applying, changes
from crannog.providers.kubernetes.layout import HELPER_MEMORY, KIT, OUTPUT, PRIVATE

GUEST_SOCKET = f"{PRIVATE}/guest.sock"

_BASELINE = f"{PRIVATE}/baseline"
_BEGUN = f"{PRIVATE}/begun"
_INCOMING = "/.crannog-incoming"
_MEMORY = HELPER_MEMORY * 3 // 4  # At the container's limit the kernel would end the warden too.
_SAMPLE_SECONDS = 0.2
_TICK_SECONDS = 0.011  # Of the clock that stamps files.


class Jobs:
    """`door` leads to the guest, and `facts` are what it said of its container."""

    def __init__(self, door: socket.socket, root: int, facts: wire.Json) -> None:
        self._door = door
        self._root = root
        self._facts = facts
        self._turn = asyncio.Lock()
        self._free = self._free_bytes()

    def terms(self) -> wire.Json | None:
        """Those under which the sandbox has begun here, if it has."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return wire.parse(linux.read_file(_BEGUN).encode())
        return None

    def disk_growth(self) -> int:
        """Of the disk that holds the sandbox's files, since the last call."""
        before, self._free = self._free, self._free_bytes()
        return max(before - self._free, 0)

    def _free_bytes(self) -> int:
        disk = os.fstatvfs(self._root)
        return disk.f_bfree * disk.f_frsize

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[socket.socket]:
        """One at a time. The job is asked for, and answers, as with a guest."""
        async with self._turn:
            ended, alive = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            with ended:
                with alive:
                    job = self._start(alive.fileno())
                try:
                    yield job
                finally:
                    job.close()
                    await asyncio.get_running_loop().sock_recv(ended, 1)  # It may outlive its caller.

    def _start(self, alive: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            if os.fork() == 0:
                try:
                    linux.close_all_except(theirs.fileno(), self._door.fileno(), self._root, alive)
                    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
                    sys.setrecursionlimit(1 << 20)
                    size = wire.HEADER.unpack(theirs.recv(wire.HEADER.size, socket.MSG_WAITALL))[1]
                    request = wire.parse(theirs.recv(size, socket.MSG_WAITALL)) | {"path": "/"}
                    worker.serve(self._work, request, "/", "/", theirs.fileno())
                except Exception:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)
        ours.setblocking(False)
        return ours

    def _work(self, channel: worker.Channel, _path: str, request: wire.Json) -> object:
        with contextlib.suppress(MemoryError):  # Its traceback holds the memory that an answer needs.
            return getattr(self, f"_do_{request['op']}")(channel, request)
        raise TooLargeError("The sandbox has more files than its pod can keep track of.", "Remove some.")

    def _enter(self) -> None:
        os.fchdir(self._root)
        os.chroot(".")
        sys.meta_path.clear()  # From here on, a module would come from the image.

    def _do_survey(self, _channel: worker.Channel, _request: wire.Json) -> wire.Json:
        self._enter()
        uid, gid = self._facts["uid"], self._facts["gid"]
        account = find_account(str(uid), many_ids=True)
        user = str(uid) if account.gid == gid else f"{uid}:{gid}"
        return self._facts | {"user": user if uid else None, "sources": stock_sources()}

    def _do_fit(self, _channel: worker.Channel, request: wire.Json) -> None:
        for name, text in request["files"].items():
            with open(f"{KIT}/{name}", "w", encoding="latin-1") as file:
                file.write(text)
        self._enter()
        # A name is an imported snapshot's user, whom the image beneath it need not know.
        user = request["user"] if (request["user"] or "").replace(":", "").isdigit() else None
        fitter = Fitter(int, True, user)
        with contextlib.suppress(OSError):  # If the image lacks it, the runtime has made it, for root.
            os.rmdir(request["workdir"])
        fitter.fit()
        fitter.fit_workdir(request["workdir"])
        # PAM would reset the limit that tags a command's tree, and refuse sudo when it cannot.
        fitter.write("/etc/sudoers.d/crannog-pod", "Defaults !pam_session\n", 0o440)

    def _do_apply(self, channel: worker.Channel, request: wire.Json) -> None:
        self._enter()
        applying.apply(io.BufferedReader(_Upload(channel.receive()), wire.CHUNK))
        if not request["is_own"]:  # A snapshot of a hibernated sandbox has that one's processes.
            applying.remove(OUTPUT)

    def _do_mark(self, _channel: worker.Channel, _request: wire.Json) -> None:
        with open(_BASELINE, "wb") as file:
            self._enter()
            marshal.dump(changes.baseline(), file)
        time.sleep(_TICK_SECONDS)

    def _do_begin(self, _channel: worker.Channel, request: wire.Json) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(GUEST_SOCKET)
            listener.listen(4096)
            socket.send_fds(self._door, [json.dumps(request).encode()], [listener.fileno()])
        if not self._door.recv(1):
            raise SandboxFailedError("The guest ended as it started.")
        with open(_BEGUN, "w") as file:
            json.dump({name: request.get(name) for name in ("disk", "has_files")}, file)

    def _do_capture(self, channel: worker.Channel, request: wire.Json) -> None:
        before = self._enter_with_baseline()
        _send(channel, changes.since(before, () if request["is_own"] else (OUTPUT,)))

    def _do_export(self, channel: worker.Channel, _request: wire.Json) -> None:
        self._enter()
        _send(channel, pack(".", record_for_export, tuple(f".{path}" for path in changes.MOUNTS)))

    def _do_replace(self, channel: worker.Channel, request: wire.Json) -> None:
        """Takes an exported snapshot, and gives the changes that turn this image into it."""
        self._enter()
        before, kept = changes.baseline(), (*changes.MOUNTS, _INCOMING)
        unpack(
            channel.receive(),
            _INCOMING,
            owner=lambda entry: (entry.uid, entry.gid),
            finish=lambda descriptor, entry: restore_attributes(descriptor, entry, 0),
        )
        for name in os.listdir("/"):
            if f"/{name}" not in kept:
                applying.remove(name)
        for name in os.listdir(_INCOMING):
            if f"/{name}" not in kept:
                os.rename(f"{_INCOMING}/{name}", name)
        applying.remove(_INCOMING)
        if not request["many_ids"]:
            Fitter(int, True, request["user"]).fit_sudo()
        _send(channel, changes.since(before, ()))

    def _do_usage(self, _channel: worker.Channel, _request: wire.Json) -> wire.Json:
        before = self._enter_with_baseline()
        spent, began = _cpu_seconds(), time.monotonic()
        time.sleep(_SAMPLE_SECONDS)
        return {
            "cpu_percent": round(100 * (_cpu_seconds() - spent) / (time.monotonic() - began), 1),
            "memory_bytes": int(_counter("memory.current") or _counter("memory/memory.usage_in_bytes") or 0),
            "disk_bytes": changes.size_since(before),
        }

    def _enter_with_baseline(self) -> changes.Baseline:
        if not os.path.exists(_BEGUN):
            raise ConflictError("The sandbox has not begun in this pod.")
        with open(_BASELINE, "rb") as file:
            before: changes.Baseline = marshal.loads(file.read())
        self._enter()
        return before


class _Upload(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes | memoryview]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        piece, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(piece)] = piece
        return len(piece)


def _send(channel: worker.Channel, pieces: Iterator[bytes]) -> None:
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= wire.CHUNK:
            channel.send(bytes(batch))
            batch.clear()
    if batch:
        channel.send(bytes(batch))


def _counter(name: str) -> str:
    with contextlib.suppress(OSError):
        return linux.read_file(f"/sys/fs/cgroup/{name}")
    return ""


def _cpu_seconds() -> float:
    unified = linux.read_counters(_counter("cpu.stat")).get("usage_usec", 0) / 1e6
    return unified or int(_counter("cpuacct/cpuacct.usage") or 0) / 1e9
