"""The guest's start, as PID 1 on gVisor's kernel."""

from __future__ import annotations

import _socket
import gc
import os
import signal
import time

from crannog.guest import census, linux
from crannog.guest.connection import Connection
from crannog.guest.foreign import settle
from crannog.guest.loop import Timer
from crannog.guest.server import Guest
from crannog.guest.sudo_script import BECOME
from crannog.guest.tunnel import dial
from crannog.model import wire
from crannog.providers.gvisor import door, quiet, terminals
from crannog.providers.gvisor.children import SpawningChildren
from crannog.providers.gvisor.confinement import GvisorConfinement, Victims
from crannog.providers.gvisor.loop import SavableLoop
from crannog.providers.gvisor.redirect import Redirect, inward
from crannog.providers.gvisor.sudo import Sudo

_LOOK_AGAIN_SECONDS = 0.005
_QUIET_SECONDS = 5
_LOG = 2


class GvisorGuest(Guest):
    _loop: SavableLoop
    _begun_at: float

    def __init__(self, loop: SavableLoop, socket: _socket.socket, plan: wire.Json) -> None:
        os.chmod(door.OUTPUT, 0o700)
        output = os.open(door.OUTPUT, os.O_RDONLY)
        confinement = GvisorConfinement(plan["pids"])
        commands, children = settle(loop, plan, confinement, output, SpawningChildren)
        linux.set_signal_handler(signal.SIGPIPE, lambda *_: None)  # gVisor does not shield its PID 1.
        super().__init__(loop, None, commands, children, [])
        self._handlers["halt"] = self._halt
        self._handlers["dial"] = lambda call, request: dial(
            call, request | {"address": inward(request["address"])}
        )
        self._kept = (_LOG, socket.fileno())
        self._victims = Victims()
        self._suspension = census.Suspension()
        self._next_look: Timer | None = None
        self._sudo = Sudo(loop, children, confinement.trees)
        self._door = door.Door(
            loop,
            socket,
            {
                door.PLAN: lambda _, descriptor: self.begin(_read_plan(descriptor)),
                door.CALL: self._take_call,
                door.DIAL: lambda *message: self._redirect.connect(*message),
                door.LOOK_UP: lambda *message: self._redirect.answer(*message),
                door.QUIET: lambda content, _: self._quieten(content, time.monotonic() + _QUIET_SECONDS),
                door.RESUME: lambda *_: self._resume(),
            },
            lambda: os._exit(1),
        )
        self._redirect: Redirect = Redirect(loop, self._door)

    def begin(self, plan: wire.Json) -> None:
        """At the start, and after each restore."""
        self._begun_at = time.time()
        self._commands.env = env = plan["env"]
        if "PATH" in env and not os.path.exists(BECOME) and os.path.exists("/usr/bin/sudo"):
            env["PATH"] = f"{door.KIT}/tools:{env['PATH']}"  # The image's own cannot work here.
        self._redirect.install()
        self._resume()
        self._door.send(door.PLAN)

    def _take_call(self, _content: bytes, descriptor: int) -> None:
        if descriptor >= 0:
            os.set_blocking(descriptor, False)
            self._admit(Connection(self._loop, descriptor))

    def _halt(self, connection: Connection, request: wire.Json) -> None:
        """The host cannot tell the processes apart, so it names 0 for the largest."""
        is_stale = request["at"] < self._begun_at  # A restore takes memory of its own for a while.
        if pid := request["pid"] or (not is_stale and self._victims.choose(request["at"])):
            self._commands.halt(connection, request | {"pid": pid})
        else:
            connection.finish({})

    def _quieten(self, unsavable: bytes, deadline: float) -> None:
        """Workloads stay stopped until after the restore, so nothing changes before the checkpoint."""
        self._children.dismiss(kill=True)
        self._suspension.begin()
        obstacle: str | None = "a process does not stop"
        is_still = all(fields[0] in "TtZ" for fields in census.statuses().values())
        commands = [*(process.pid for process in self._commands.running), *self._sudo.running]
        if any(map(quiet.holds_connection, commands)):  # One so new that it has yet to close the guest's.
            self._suspension.end()
        elif is_still:
            files = quiet.files_in_use()
            paths = os.fsencode("\0".join(files))
            if cause := (
                (b"deleted_files" in unsavable and quiet.deleted_among(files))
                or (b"polled_sockets" in unsavable and quiet.polled_socket())
                or (len(paths) >= door.MAX_MESSAGE and "too many files are in use")
                or self._redirect.lingering()
            ):
                return self._door.send(door.REFUSAL + os.fsencode(cause))
            self._redirect.reset_all()
            is_cut = quiet.cut_connections(self._loop, self._kept) and not self._redirect.is_waiting
            if not (obstacle := quiet.outside_socket() if is_cut else "a connection does not end"):
                with self._loop.set_aside():
                    return self._door.send_and_wait(door.QUIET + paths, door.PLAN, door.RESUME)
        if obstacle and time.monotonic() > deadline:
            return self._door.send(door.REFUSAL + obstacle.encode())
        self._next_look = self._loop.later(_LOOK_AGAIN_SECONDS, lambda: self._quieten(unsavable, deadline))
        return None

    def _resume(self) -> None:
        self._loop.cancel(self._next_look)
        self._suspension.end()

    def _reaped(self, pid: int, status: int) -> None:
        self._sudo.reaped(pid, status)
        ended = [each for each in self._commands.running if each.pid == pid and each.is_terminal]
        super()._reaped(pid, status)
        for process in ended:
            terminals.tell(pid, 0)
            # gVisor may never say that a terminal's other end has closed.
            for descriptor in list(process.streams):
                process.end_stream(descriptor)


def _read_plan(descriptor: int) -> wire.Json:
    try:
        return wire.parse(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    finally:
        os.close(descriptor)


def main() -> None:
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, os.dup(0))
    nothing = os.open("/dev/null", os.O_RDWR)
    for number in (0, 1):
        os.dup2(nothing, number)
    os.close(nothing)
    socket.setblocking(True)
    _, ancillary, _, _ = socket.recvmsg(1, _socket.CMSG_LEN(4))
    plan = _read_plan(memoryview(ancillary[0][2]).cast("i")[0])
    loop = SavableLoop()
    GvisorGuest(loop, socket, plan).begin(plan)
    gc.freeze()
    loop.run()
