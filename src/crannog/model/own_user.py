"""Tells this user's connections on the loopback from those of the machine's other users."""

import os
import socket
import sys


def is_own_user(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Whether the client's end is this user's, or root's as under WSL. Linux only."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (client, server)
    ]
    with open("/proc/net/tcp") as table:
        sockets = [fields for fields in map(str.split, table) if fields[1:3] == ends]
    # A socket that has been closed has no inode, and is listed as root's.
    return any(int(fields[7]) in (os.getuid(), 0) and fields[9] != "0" for fields in sockets)
