"""PID 1 of the virtual machine. It starts the guest, and does for it what takes power over the kernel."""

from __future__ import annotations

import _socket
import os
import select
import sys
import time

from crannog.guest import linux
from crannog.guest.overlay import mount
from crannog.model import wire
from crannog.providers.microvm.layout import FILES_TAG, MODULES

GROUPS = "/sys/fs/cgroup"

_INODES_PER_SECOND = 50_000  # More than the file server can be asked for.


def main() -> None:
    for kind, target in (("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("cgroup2", GROUPS)):
        mount(kind, target, 0)
    for name in sorted(os.listdir(f"/{MODULES}")):
        module = os.open(f"/{MODULES}/{name}", os.O_RDONLY)
        linux.syscall("finit_module", module, b"", 0)
        os.close(module)
    linux.syscall("mount", FILES_TAG.encode(), b"/files", b"virtiofs", 0)
    plan = wire.parse(os.fsencode(linux.read_file("/files/plan")))
    from crannog.providers.microvm import inside  # It looks at /proc as it loads.

    inside.prepare_machine(plan)
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    # A namespace keeps the kernel's threads, and this process, out of the sandbox's sight.
    if linux.clone3(linux.CLONE_NEWPID | linux.CLONE_NEWNS) == 0:
        try:
            inside.become_guest(plan, theirs).run()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(1)
    theirs.close()
    _serve(ours, plan["open_files"])


def _serve(guest: _socket.socket, open_files: int) -> None:
    """Until the guest ends. The kernel then panics, which ends QEMU."""
    while True:
        if not select.select([guest], [], [], _forget_inodes(open_files))[0]:
            continue
        if not (message := guest.recv(256)):
            return
        request = wire.parse(message)
        if request["op"] == "suspend":
            _suspend()
        else:
            time.clock_settime(time.CLOCK_REALTIME, request["time"])
            linux.write_file(f"{GROUPS}/work/cgroup.freeze", "0")
        guest.send(b"!")


def _suspend() -> None:
    """What was written through a shared mapping is not on the host until now."""
    linux.write_file(f"{GROUPS}/work/cgroup.freeze", "1")
    while "frozen 1" not in linux.read_file(f"{GROUPS}/work/cgroup.events"):
        time.sleep(0.001)
    os.sync()


def _forget_inodes(open_files: int) -> float:
    """The file server holds a descriptor for each cached inode. Returns when to look again."""
    allocated = int(linux.read_file("/proc/sys/fs/inode-nr").split()[0])
    if allocated > open_files // 2:
        linux.write_file("/proc/sys/vm/drop_caches", "2")
    return max(open_files - allocated, open_files / 4) / _INODES_PER_SECOND


if __name__ == "__main__":
    main()
