"""The process that every sandbox is forked from.

It has one thread, the guest already imported, and nothing in its memory that a sandbox may not
know: each plan goes to the new child in a file, which the child alone reads. It does as little as it
can, because each page that it writes is one that earlier guests no longer share with it.
"""

from __future__ import annotations

import _socket
import ctypes
import gc
import json
import os
import resource
import select
import signal
import sys

from crannog.guest import linux
from crannog.model import wire
from crannog.providers.native import cgroups, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from crannog.model.wire import Json

_MAX_REQUEST = 1 << 16


class ForkServer:
    def __init__(self, control: _socket.socket, settings: Json) -> None:
        self._control = control
        self._id_map: str = settings["id_map"]
        self._hierarchies = cgroups.prepare(settings["cgroup"], settings["memory"], settings["pids"])
        self._idmaps: dict[tuple[str, ...], int] = {}
        self._unmapped: dict[int, int] = {}  # A socket to each child that needs id maps, and its pid.

    def serve(self) -> None:
        self._control.send(json.dumps([vars(hierarchy) for hierarchy in self._hierarchies]).encode())
        while True:
            waiting = select.poll()  # select stops at descriptor 1023, which a burst of creates can pass.
            for descriptor in (*self._unmapped, self._control.fileno()):
                waiting.register(descriptor, select.POLLIN)
            for ready, _ in waiting.poll():
                if ready in self._unmapped:
                    self._map_ids(ready)
                elif not self._take_request():
                    return

    def _take_request(self) -> bool:
        message, ancillary, _, _ = self._control.recvmsg(_MAX_REQUEST, _socket.CMSG_SPACE(12))
        if not message:
            return False
        descriptors = memoryview(ancillary[0][2]).cast("i").tolist()
        try:
            self._fork(wire.parse(message), *descriptors)
        except OSError as error:
            _report(descriptors[0], error)
        for descriptor in descriptors:
            os.close(descriptor)
        return True

    def _fork(self, request: Json, daemon: int, plan: int, cgroup: int | None = None) -> None:
        spawn.filter_for(request)
        idmaps = [self._idmap(*maps) if maps else 0 for maps in request["idmaps"]]
        ours, theirs = _socket.socketpair()
        pid = linux.clone3(spawn.NAMESPACES, cgroup)
        if pid == 0:
            _run_child(request, plan, idmaps, theirs.fileno(), daemon)
        theirs.close()
        self._unmapped[ours.detach()] = pid

    def _map_ids(self, child: int) -> None:
        pid = self._unmapped.pop(child)
        try:
            if os.read(child, 1):
                _write_maps(pid, self._id_map, self._id_map)
                os.write(child, b"!")
        except OSError:
            pass  # The child sees the socket close, and reports it.
        os.close(child)

    def _idmap(self, uid_map: str, gid_map: str) -> int:
        """A user namespace that exists only to tell a mount how to show owners."""
        if (uid_map, gid_map) not in self._idmaps:
            reading, writing = os.pipe()
            try:
                pid = linux.clone3(linux.CLONE_NEWUSER)
                if pid == 0:
                    linux.close_all_except(reading)
                    os._exit(len(os.read(reading, 1)))
                _write_maps(pid, uid_map, gid_map)
                self._idmaps[uid_map, gid_map] = os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
            finally:
                os.close(reading)
                os.close(writing)
        return self._idmaps[uid_map, gid_map]


def _write_maps(pid: int, uid_map: str, gid_map: str) -> None:
    linux.write_file(f"/proc/{pid}/uid_map", uid_map)
    linux.write_file(f"/proc/{pid}/gid_map", gid_map)


def _run_child(request: Json, plan_file: int, idmaps: list[int], parent: int, daemon: int) -> NoReturn:
    try:
        os.write(daemon, os.readlink(b"/proc/self"))
        plan = request | wire.parse(os.pread(plan_file, os.fstat(plan_file).st_size, 0))
        linux.close_all_except(parent, daemon, *idmaps)
        if "engine" in plan:
            from crannog.providers.cell.spawn import become_keeper  # Native guests are spared its memory.

            become_keeper(plan, parent, daemon).run()
        else:
            spawn.become_guest(plan, idmaps, parent, daemon).run()
    except OSError as error:
        _report(daemon, error)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _report(daemon: int, error: OSError) -> None:
    try:  # noqa: SIM105
        os.write(daemon, json.dumps({"errno": error.errno, "step": str(error.filename or "")}).encode())
    except OSError:
        pass


def _take_neutral_name() -> None:
    """Any process in a sandbox can read /proc/1/cmdline, which would show paths of the host."""
    start, end = (int(field) for field in linux.process_status(os.getpid())[45:47])
    name = b"crannog-guest"
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
    linux.syscall("prctl", linux.PR_SET_NAME, name)


def main(arguments: list[str]) -> None:
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, int(arguments[0]))
    linux.close_all_except(control.fileno())
    server = ForkServer(control, json.loads(arguments[1]))
    _take_neutral_name()
    os.umask(0o022)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Whatever the caller's shell ignored or blocked would be passed down to every workload.
    for number in set(range(1, signal.NSIG)) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        linux.syscall("rt_sigaction", number, bytes(32), None, 8)  # libc hides two that posix_spawn ignores.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection would write to every object, and so unshare the guests' memory.
    gc.collect()
    gc.freeze()
    server.serve()
