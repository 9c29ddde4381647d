"""The guest's start, as PID 1 of the sandbox's container."""

from __future__ import annotations

import _socket
import gc
import json
import os
import signal
import struct
import sys
import time

from crannog.guest import linux
from crannog.guest.confinement import WORKLOAD_CAPABILITIES, ContainerConfinement
from crannog.guest.foreign import settle
from crannog.guest.loop import HANG_UP, Loop
from crannog.guest.server import Guest
from crannog.model import wire
from crannog.providers.kubernetes.layout import DOOR, OUTPUT

MAX_MESSAGE = 1 << 20

_EVENTS = ("memory.events", "pids.events", "memory/memory.oom_control", "pids/pids.events")


def _refuse_other_powers() -> None:
    """An admission webhook may have added some, and the confinement rests on their absence."""
    bounding = int(linux.read_file("/proc/self/status").partition("CapBnd:")[2].split()[0], 16)
    if surplus := bounding & ~WORKLOAD_CAPABILITIES:
        sys.exit(f"The sandbox's container was given capabilities that it must not have: {surplus:#x}.")
    if os.getpid() != 1:
        sys.exit("The sandbox's container shares its processes with another.")


def _meet_warden() -> tuple[_socket.socket, wire.Json, int]:
    """It gets this container's root and mounts, which so outlast the guest, and gives plan and listener."""
    door = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    while door.connect_ex(DOOR):
        time.sleep(0.005)
    facts = {"uid": os.getuid(), "gid": os.getgid(), "cwd": os.getcwd(), "env": _first_environment()}
    root, mounts = os.open("/", os.O_PATH), os.open("/proc/self/ns/mnt", os.O_RDONLY)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("2i", root, mounts))]
    door.sendmsg([json.dumps(facts).encode()], rights)
    os.close(root)
    os.close(mounts)
    plan, ancillary, _, _ = door.recvmsg(MAX_MESSAGE, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
    return door, wire.parse(plan), struct.unpack("i", ancillary[0][2])[0]


def _first_environment() -> dict[str, str]:
    """Python has added to its own copy."""
    pairs = (item.partition("=") for item in linux.read_file("/proc/self/environ").split("\0") if item)
    return {name: value for name, _, value in pairs}


def main() -> None:
    _refuse_other_powers()
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    door, plan, listening = _meet_warden()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.makedirs(OUTPUT, 0o700, exist_ok=True)
    paths = [f"/sys/fs/cgroup/{name}" for name in _EVENTS]
    events = [os.open(path, os.O_RDONLY) for path in paths if os.path.exists(path)]
    loop, confinement = Loop(), ContainerConfinement(plan["pids"], events)
    commands, children = settle(loop, plan, confinement, os.open(OUTPUT, os.O_PATH))
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, listening)
    listener.setblocking(False)
    Guest(loop, listener, commands, children, [])
    door.send(b"!")
    loop.watch(door.fileno(), HANG_UP, lambda _: os._exit(0))  # It ends with the warden.
    gc.freeze()
    loop.run()
