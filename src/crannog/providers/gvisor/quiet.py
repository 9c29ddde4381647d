"""Brings the sandbox to a state that gVisor can save. If it meets anything else, it ends the sandbox."""

from __future__ import annotations

import _socket
import contextlib
import os
import signal

from crannog.guest import census, linux
from crannog.providers.gvisor.loop import SavableLoop

_TCP_CLOSE = 7
_MAPPED = "0000000000000000FFFF0000"
_DELETED = " (deleted)"
_IN_MEMORY = ("/dev/", "/memfd:", "/SYSV", "/[aio]")


def files_in_use() -> dict[str, int]:
    """Each path that a workload has open, mapped or as its directory, with one such process."""
    found: dict[str, int] = {}
    for pid in census.statuses():
        paths = [*_descriptors(pid).values()]
        with contextlib.suppress(OSError):
            paths.append(os.readlink(f"/proc/{pid}/cwd"))
        with contextlib.suppress(OSError):
            paths += [line.split(None, 5)[-1] for line in linux.read_file(f"/proc/{pid}/maps").splitlines()]
        found |= {path: pid for path in paths if path.startswith("/")}
    return found


def deleted_among(files: dict[str, int]) -> str | None:
    """Says which, if any, is a file of the disk that has lost its name."""
    for path, pid in files.items():
        if path.endswith(_DELETED) and not path.startswith(_IN_MEMORY) and not os.path.lexists(path):
            return (
                f"process {pid} uses the deleted {path.removesuffix(_DELETED)}, which this runsc cannot save"
            )
    return None


def polled_socket() -> str | None:
    """Says which process, if any, may have a TCP socket in an epoll set. gVisor does not list those."""
    sockets = {f"socket:[{row[9]}]" for table in ("tcp", "tcp6") for row in _rows(table)}
    for pid in census.statuses():
        held = set(_descriptors(pid).values())
        if held & sockets and "anon_inode:[eventpoll]" in held:
            name = linux.read_file(f"/proc/{pid}/comm").strip()
            return f"process {pid} ({name}) uses epoll with TCP, which this runsc cannot save"
    return None


def outside_socket() -> str | None:
    """Says which, if any, uses an address that a restored kernel does not have at first."""
    for table in ("tcp", "tcp6", "udp"):
        for row in _rows(table):
            if table != "udp" and int(row[3], 16) == _TCP_CLOSE:
                continue
            for digits, _, port in (end.partition(":") for end in row[1:3]):
                address = bytes.fromhex(digits[-8:])[::-1]
                if digits[:-8] in ("", _MAPPED) and address[0] not in (0, 127):
                    return f"a {table[:3].upper()} socket uses {_socket.inet_ntoa(address)}:{int(port, 16)}"
    return None


def cut_connections(loop: SavableLoop, kept: tuple[int, ...]) -> bool:
    """Lets go of the descriptors that were passed in from the host. True once no process has any.

    Each of the guest's becomes a socket whose peer has gone, so that its owner tidies up in the usual way.
    """
    for descriptor, target in _descriptors(1).items():
        if target.startswith("host:") and descriptor not in kept:
            orphan, peer = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
            peer.close()
            loop.replace(descriptor, orphan.fileno())
            orphan.close()
    holders = list(filter(holds_connection, census.statuses()))
    for pid in holders:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return not holders


def holds_connection(pid: int) -> bool:
    return any(target.startswith("host:") for target in _descriptors(pid).values())


def _rows(table: str) -> list[list[str]]:
    return [line.split() for line in linux.read_file(f"/proc/net/{table}").splitlines()[1:]]


def _descriptors(pid: int) -> dict[int, str]:
    found = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return found
