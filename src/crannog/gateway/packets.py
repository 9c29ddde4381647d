"""One message to a packet of the control socket. A large one travels in a file, by its descriptor."""

import os
import socket
from collections.abc import Sequence

from crannog.guest.linux import memfd_create
from crannog.model.whole_file import write_all

_MAX_PACKET_BYTES = 32 * 1024
_MAX_DESCRIPTORS = 3
_IN_FILE = b"\xc1"  # No MessagePack starts so.


def send(control: socket.socket, message: bytes, fds: Sequence[int] = ()) -> None:
    """Whole or not at all. Raises BlockingIOError if the socket is full."""
    if len(message) <= _MAX_PACKET_BYTES:
        socket.send_fds(control, [message], fds)
        return
    with open(memfd_create(), "wb") as file:
        write_all(file.fileno(), message)
        socket.send_fds(control, [_IN_FILE], [file.fileno(), *fds])


def receive(control: socket.socket) -> tuple[bytes, list[int]]:
    """Raises BlockingIOError if none waits, and ConnectionError at the end."""
    packet, fds, _, _ = socket.recv_fds(control, _MAX_PACKET_BYTES, _MAX_DESCRIPTORS)
    if packet == _IN_FILE and fds:
        with open(fds.pop(0), "rb") as file:
            return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0), fds
    if packet in (b"", _IN_FILE):
        raise ConnectionResetError("the other end has gone, or a message was lost")
    return packet, fds
