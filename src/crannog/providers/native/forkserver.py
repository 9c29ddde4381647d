"""The process that every sandbox is forked from.

It has one thread, the guest already imported, and nothing in its memory that a sandbox may not
know: each plan goes to the new child through a socket, and the child alone reads its variables.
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
import struct
import sys

from crannog.guest import linux
from crannog.model import wire
from crannog.providers.native import cgroups, spawn
from crannog.providers.native.instance import draft_instance, publish_instance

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
        self._unmapped: dict[int, Json] = {}  # A socket to each child that needs id maps, and its note.

    def serve(self) -> None:
        self._control.send(json.dumps([vars(hierarchy) for hierarchy in self._hierarchies]).encode())
        while True:
            for ready in select.select([self._control.fileno(), *self._unmapped], [], [])[0]:
                if ready in self._unmapped:
                    self._map_ids(ready)
                elif not self._take_request():
                    return

    def _take_request(self) -> bool:
        message, ancillary, _, _ = self._control.recvmsg(_MAX_REQUEST, _socket.CMSG_SPACE(8))
        if not message:
            return False
        reply, details = struct.unpack("2i", ancillary[0][2])
        try:
            self._start(wire.parse(message), reply, details)
        except OSError as error:
            _report(reply, error)
        os.close(reply)
        os.close(details)
        return True

    def _start(self, plan: Json, reply: int, details: int) -> None:
        spawn.filter_for(plan)
        idmaps = [self._idmap(*maps) if maps else 0 for maps in plan["idmaps"]]
        groups = cgroups.SandboxGroups(self._hierarchies, plan["id"])
        groups.create(plan)
        ours, theirs = (end.detach() for end in _socket.socketpair())
        birthplace = os.open(groups.birthplace, os.O_PATH) if groups.birthplace else None
        try:
            pid = linux.clone3(spawn.NAMESPACES, birthplace)
            if pid == 0:
                _run_child(plan, groups, idmaps, theirs, reply, details)
            note = {"pid": pid, "birth": linux.birth_of(pid), "cgroups": groups.paths, "work": groups.work}
            self._unmapped[ours] = draft_instance(plan | note | {"unified": groups.unified})
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
            if birthplace is not None:
                os.close(birthplace)

    def _map_ids(self, child: int) -> None:
        """The child has pivoted, and goes no further until there is a note to find it by."""
        note = self._unmapped.pop(child)
        try:
            if os.read(child, 1):
                publish_instance(note)
                _write_maps(note["pid"], self._id_map, self._id_map)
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


def _run_child(
    plan: Json, groups: cgroups.SandboxGroups, idmaps: list[int], parent: int, reply: int, details: int
) -> NoReturn:
    try:
        plan |= wire.parse(os.pread(details, os.fstat(details).st_size, 0))
        linux.close_all_except(parent, reply, *idmaps)
        loop = spawn.become_guest(plan, groups, idmaps, parent, reply)
        os.write(reply, b"{}")
        os.close(reply)
        loop.run()
    except OSError as error:
        _report(reply, error)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _report(reply: int, error: OSError) -> None:
    try:  # noqa: SIM105
        os.write(reply, json.dumps({"errno": error.errno, "step": str(error.filename or "")}).encode())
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
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection would write to every object, and so unshare the guests' memory.
    gc.collect()
    gc.freeze()
    server.serve()
