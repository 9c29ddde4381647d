"""PID 1 of the virtual machine. It starts the guest, and does for it what takes power over the kernel."""

from __future__ import annotations

import _socket
import gc
import os
import select
import sys
import time

from crannog.guest import linux
from crannog.guest.overlay import mount
from crannog.model import wire
from crannog.providers.microvm.layout import FILES, FILES_TAG, MODULES, PLAN

_GROUPS = "/sys/fs/cgroup"
WORK = f"{_GROUPS}/work"
SUSPEND, RESUME = b"s", b"r"

_MOST_INODES = 50_000
_LONGEST_NAP = 5
_REFRESH_SECONDS = 60
_TICK = 0.01  # The host's file times may be this far behind its clock.


def main() -> None:
    gc.disable()  # Until the guest has loaded.
    for kind, target in (("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("cgroup2", _GROUPS)):
        mount(kind, target, 0)
    for name in sorted(os.listdir(MODULES)):
        module = os.open(f"{MODULES}/{name}", os.O_RDONLY)
        linux.syscall("finit_module", module, b"", 0)
        os.close(module)
    linux.syscall("mount", FILES_TAG.encode(), FILES.encode(), b"virtiofs", 0)
    with open(f"{FILES}/{PLAN}", "rb") as file:
        plan = wire.parse(file.read())
    from crannog.providers.microvm import inside  # It looks at /proc as it loads.

    inside.prepare_machine(plan)
    _set_clock()
    gc.freeze()
    gc.enable()
    ours, theirs = _socket.socketpair(_socket.AF_UNIX)
    # A namespace keeps the kernel's threads, and this process, out of the sandbox's sight.
    if linux.clone3(linux.CLONE_NEWPID | linux.CLONE_NEWNS) == 0:
        try:
            inside.become_guest(plan, theirs).run()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(1)
    theirs.close()
    _serve(ours, plan["open_files"], plan["inodes_per_second"])


def _serve(guest: _socket.socket, open_files: int, inodes_per_second: int) -> None:
    """Until the guest ends. The kernel then panics, which ends QEMU."""
    others, refreshed_at = _cached_inodes(), time.monotonic()
    while True:
        # The file server holds a descriptor for each inode that this kernel has cached.
        held = _cached_inodes() - others
        # Now and then, too: the host may have changed its /usr, its trusted roots or its clock.
        if held > min(open_files // 2, _MOST_INODES) or time.monotonic() - refreshed_at > _REFRESH_SECONDS:
            linux.write_file("/proc/sys/vm/drop_caches", "2")
            _set_clock()
            refreshed_at = time.monotonic()
        nap = min(max(open_files - held, open_files / 4) / inodes_per_second, _LONGEST_NAP)
        if select.select([guest], [], [], nap)[0]:
            if not (word := guest.recv(1)):
                return
            _suspend() if word == SUSPEND else _resume()
            guest.send(b"!")


def _suspend() -> None:
    """What was written through a shared mapping is not on the host until now."""
    linux.write_file(f"{WORK}/cgroup.freeze", "1")
    while "frozen 1" not in linux.read_file(f"{WORK}/cgroup.events"):
        time.sleep(0.001)
    os.sync()


def _resume() -> None:
    _set_clock()
    linux.write_file(f"{WORK}/cgroup.freeze", "0")


def _set_clock() -> None:
    """By the host's stamp on a touched file. It errs ahead, or new files would seem to be from the future."""
    before = time.time()
    os.utime(f"{FILES}/{PLAN}")
    stamp = os.stat(f"{FILES}/{PLAN}").st_mtime + _TICK
    if not before - 10 * _TICK < stamp < time.time() + _TICK:
        time.clock_settime(time.CLOCK_REALTIME, time.time() + stamp - before)


def _cached_inodes() -> int:
    return int(linux.read_file("/proc/sys/fs/inode-nr").split()[0])
