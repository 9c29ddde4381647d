"""The guest's start in the virtual machine, where it is confined as a native sandbox's is."""

from __future__ import annotations

import _socket
import os
import resource
import sys

from crannog.guest import linux
from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.confinement import GUEST_CAPABILITIES, WORKLOAD_CAPABILITIES, Confinement
from crannog.guest.connection import Connection
from crannog.guest.foreign import settle
from crannog.guest.loop import Loop
from crannog.guest.server import Guest
from crannog.model.addresses import SANDBOX_ADDRESS
from crannog.providers.microvm import network
from crannog.providers.microvm.init import RESUME, SUSPEND, WORK
from crannog.providers.microvm.layout import FILES, FILTER, GUEST_PORT, KEEPER_ADDRESS, READY
from crannog.providers.native import mounts
from crannog.providers.native.seccomp.bpf import load_filter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

MS_MOVE = 0x2000

_OPEN_FILES = 1 << 20


class _Listener(_socket.socket):
    def _accept(self) -> tuple[int, object]:
        """A workload that connected could ask for anything as any user, so it is hung up on."""
        while True:
            descriptor, (address, _) = super()._accept()  # type: ignore[misc]
            if address == KEEPER_ADDRESS:
                return descriptor, address
            os.close(descriptor)


class _MachineGuest(Guest):
    def __init__(self, loop: Loop, commands: Commands, children: Children, init: _socket.socket) -> None:
        super().__init__(loop, _listen(), commands, children, [])
        self._init = init
        self._is_suspended = False
        self._handlers |= dict.fromkeys(("suspend", "resume"), lambda connection, _: connection.finish({}))

    def _dispatch(self, connection: Connection, request: Json) -> None:
        """Any other request ends a suspension, since a daemon may die before it says `resume`."""
        was_suspended, self._is_suspended = self._is_suspended, request["op"] == "suspend"
        if was_suspended or self._is_suspended:
            self._init.send(SUSPEND if self._is_suspended else RESUME)
            self._init.recv(1)
        super()._dispatch(connection, request)


def prepare_machine(plan: Json) -> None:
    network.join_from_inside()
    linux.syscall("sethostname", b"sandbox", 7)
    linux.write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids")
    os.mkdir(WORK)
    linux.write_file(f"{WORK}/memory.max", str(plan["memory"]))
    linux.write_file(f"{WORK}/pids.max", str(plan["pids"]))
    linux.write_file("/proc/sys/kernel/pid_max", str(1 << 22))
    # Or a program would be refused address space that it never fills, which a larger host would give it.
    linux.write_file("/proc/sys/vm/overcommit_memory", "1")
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    # The default follows the machine's memory, and may be below the sandbox's limit.
    resource.setrlimit(resource.RLIMIT_NPROC, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def become_guest(plan: Json, init: _socket.socket) -> Loop:
    os.setsid()
    os.dup2(os.open("/dev/null", os.O_RDWR), 0)
    os.dup2(0, 1)
    with open(FILTER, "rb") as file:
        program = file.read()
    output, work = (os.open(path, os.O_PATH) for path in (f"{FILES}/output", WORK))
    events = [os.open(f"{WORK}/{name}.events", os.O_RDONLY) for name in ("memory", "pids")]
    _enter_root(plan)
    cookie = int.from_bytes(os.urandom(8))
    _confine(program, cookie)

    loop = Loop()
    confinement = Confinement(
        cookie=cookie, many_ids=True, pids=plan["pids"], cgroup=work, tasks=[], events=events
    )
    _MachineGuest(loop, *settle(loop, plan, confinement, output), init)
    os.write(2, READY + b"\n")
    return loop


def _listen() -> _socket.socket:
    listener = _Listener(_socket.AF_INET, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    listener.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    listener.bind((SANDBOX_ADDRESS.encode(), GUEST_PORT))
    listener.listen(4096)
    return listener


def _enter_root(plan: Json) -> None:
    linux.syscall("mount", f"{FILES}/root".encode(), mounts.STAGE.encode(), None, mounts.MS_BIND)
    root = mounts.Root(mounts.STAGE)
    view = {"views": {"/sys/fs/cgroup": WORK}, "tty_id": 5, "root_id": 0, "memory": plan["memory"]}
    mounts.mount_kernel_views(root, view)
    mounts.mount_devices(root, view)
    # The kernel's first root cannot be pivoted away from, only covered.
    os.fchdir(root.descriptor)
    linux.syscall("mount", b".", b"/", None, MS_MOVE)
    os.chroot(".")
    os.close(root.descriptor)


def _confine(program: bytes, cookie: int) -> None:
    linux.bound_capabilities(WORKLOAD_CAPABILITIES, linux.last_capability())
    load_filter(program, cookie, listen=False)
    linux.capset(GUEST_CAPABILITIES)
    sys.meta_path.clear()  # From here on, a module would come from the image.
