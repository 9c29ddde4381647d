"""Runs QEMU and its file server in a cell, and carries connections to the guest."""

from __future__ import annotations

import _socket
import contextlib
import json
import os
import resource
import stat

from crannog.guest import linux
from crannog.guest.accounts import DEFAULT_UID
from crannog.guest.connection import Connection
from crannog.guest.loop import READ
from crannog.guest.tunnel import Tunnel
from crannog.model.addresses import SANDBOX_ADDRESS
from crannog.providers.cell import engine
from crannog.providers.microvm import network, qemu
from crannog.providers.microvm.layout import GUEST_PORT, KEEPER_ADDRESS, PLAN, READY
from crannog.providers.native import netlink
from crannog.providers.native.mounts import MS_NOEXEC, MS_NOSUID, STAGE, Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.providers.cell.keeper import Keeper

PR_SET_SECUREBITS, PR_SET_NO_NEW_PRIVS, SECBIT_NO_SETUID_FIXUP = 28, 38, 0x4

_SERVED = os.path.dirname(engine.ROOT)
_MACHINE = "/machine"  # QEMU's root.
_FILES_SOCKET = "/tmp/files.sock"
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
_FIRMWARE = ("/usr/share/qemu", "/usr/share/seabios", "/usr/local/share/qemu")
_LONGEST_LOG = 1 << 16
_LAST_CAPABILITY = linux.last_capability()
# Over the sandbox's own ids only. It gives up the last two as it starts.
_FILE_SERVER_CAPABILITIES = (
    *(linux.CAP_CHOWN, linux.CAP_DAC_OVERRIDE, linux.CAP_FOWNER, linux.CAP_FSETID, linux.CAP_SETFCAP),
    *(linux.CAP_SETGID, linux.CAP_SETUID, linux.CAP_SETPCAP, linux.CAP_SYS_CHROOT),
)


class Engine(engine.Engine):
    def open_network(self) -> list[int]:
        self._tap = network.open_tap()
        return netlink.redirect_arrivals(KEEPER_ADDRESS)

    def furnish(self, root: Root) -> None:
        machine, owner = self.plan["machine"], self.plan["root_id"]
        for path in (*_LIBRARIES, machine["file_server"]):
            _show(root, path, path, owner)
        for path in (*_LIBRARIES, *_FIRMWARE, machine["qemu"]):
            _show(root, path, _MACHINE + path, owner)
        for path in (qemu.KERNEL, qemu.INITRAMFS):
            _show(root, machine["boot"] + path, _MACHINE + path, owner)
        root.make_directory(f"{_MACHINE}/dev", owner)
        root.mount("tmpfs", f"{_MACHINE}/dev", MS_NOSUID | MS_NOEXEC, "mode=755,size=4k")
        for device in machine["devices"]:
            if os.geteuid():  # The user's own right to it must do.
                root.make_file(_MACHINE + device, owner)
                root.bind(device, _MACHINE + device, MS_NOSUID | MS_NOEXEC)
            else:
                os.mknod(node := STAGE + _MACHINE + device, stat.S_IFCHR | 0o600, os.stat(device).st_rdev)
                os.chown(node, owner + DEFAULT_UID, -1)

    def start(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._console = b""
        self._is_ready = False
        self._write_plan()
        listener, client = (_socket.socket(_socket.AF_UNIX) for _ in range(2))
        listener.bind(_FILES_SOCKET.encode())
        listener.listen(1)
        client.connect(_FILES_SOCKET.encode())
        os.unlink(_FILES_SOCKET)
        serving, files = listener.detach(), client.detach()
        console, log = os.pipe()
        machine = self.plan["machine"]
        keeper.spawn(
            qemu.file_server_argv(machine["file_server"], _SERVED, serving),
            {},
            prepare=lambda: self._become_file_server(log, serving),
        )
        keeper.spawn(
            qemu.qemu_argv(machine, self._tap, files), {}, prepare=lambda: self._become_qemu(log, files)
        )
        for descriptor in (serving, files, log, self._tap):
            os.close(descriptor)
        keeper.loop.watch(console, READ, lambda _: self._hear(console))

    def carry(self, connection: Connection) -> None:
        try:
            guest = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        except OSError:
            return connection.close()
        guest.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        guest.connect_ex((SANDBOX_ADDRESS.encode(), GUEST_PORT))
        Tunnel(connection.loop, connection.detach(), guest)
        return None

    def _write_plan(self) -> None:
        plan = {name: self.plan[name] for name in ("env", "user", "workdir", "memory", "pids", "disk")}
        plan["open_files"] = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # More than the file server can be asked for.
        plan["inodes_per_second"] = 8_000 if self.plan["machine"]["emulated"] else 100_000
        with open(f"{_SERVED}/{PLAN}", "wb") as file:
            file.write(json.dumps(plan).encode())

    def _become_file_server(self, log: int, serving: int) -> None:
        os.setgroups([])
        # It would forget a user's other groups, and the machine's kernel has checked each access already.
        linux.syscall("prctl", PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
        self._confine(log, (serving,), _FILE_SERVER_CAPABILITIES)

    def _become_qemu(self, log: int, files: int) -> None:
        os.chroot(_MACHINE)
        os.chdir("/")
        self._confine(log, (self._tap, files), ())
        os.setresgid(DEFAULT_UID, DEFAULT_UID, DEFAULT_UID)
        os.setresuid(DEFAULT_UID, DEFAULT_UID, DEFAULT_UID)

    def _confine(self, log: int, kept: tuple[int, ...], capabilities: tuple[int, ...]) -> None:
        for standard in (1, 2):
            os.dup2(log, standard)
        linux.close_all_except(*kept)
        for descriptor in kept:
            os.set_inheritable(descriptor, True)
        linux.bound_capabilities(sum(1 << number for number in capabilities), _LAST_CAPABILITY)
        linux.syscall("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)

    def _hear(self, console: int) -> None:
        """The machine may write without end, so only the start is kept."""
        if not (text := os.read(console, _LONGEST_LOG)):
            return self._keeper.loop.forget(console)
        self._console += (kept := text[: _LONGEST_LOG - len(self._console)])
        with contextlib.suppress(OSError):
            os.write(2, kept)
        if not self._is_ready and READY in self._console:
            self._is_ready = True
            self._keeper.ready()
        return None


def _show(root: Root, source: str, target: str, owner: int) -> None:
    """Read-only, if the host has it."""
    if os.path.isdir(source):
        root.make_directory(target, owner)
    elif os.path.exists(source):
        if os.path.exists(STAGE + target):  # It lies among the libraries.
            return
        root.make_file(target, owner)
    else:
        return
    root.bind(source, target)
