"""A terminal's signals, which older releases of gVisor do not send: for Ctrl+C and its like, and a resize.

Only a member of a terminal's session may ask which group is in the foreground. So each has an attendant.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import signal
import termios

from crannog.guest import linux

_KEYS = {termios.VINTR: signal.SIGINT, termios.VQUIT: signal.SIGQUIT, termios.VSUSP: signal.SIGTSTP}


def attend() -> None:
    """In the leader of a new session, whose standard input is its terminal."""
    orders = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    orders.bind(_address(os.getpid()))
    if middle := os.fork():  # Twice, so that the command has no child that it did not make.
        os.waitpid(middle, 0)
        return
    try:
        os.setpgid(0, 0)
        if not os.fork():
            linux.close_all_except(orders.fileno())
            while number := orders.recv(1)[0]:
                with contextlib.suppress(OSError):
                    os.killpg(os.tcgetpgrp(0), number)
    finally:
        os._exit(0)


def tell(leader: int, number: int) -> None:
    """Signals the foreground of its terminal. 0 dismisses the attendant."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
    with contextlib.suppress(OSError):
        socket.sendto(bytes([number]), _address(leader))
    socket.close()


def type_in(leader: int, master: int, data: bytes) -> int:
    """As `os.write`, but a key that stands for a signal becomes that."""
    if master >= 0 and (attributes := termios.tcgetattr(master))[3] & termios.ISIG:
        keys = {attributes[6][key]: number for key, number in _KEYS.items() if attributes[6][key] != b"\0"}
        if data[:1] in keys:
            tell(leader, keys[data[:1]])
            return 1
        data = data[: min((data.index(key) for key in keys if key in data), default=len(data))]
    return os.write(master, data)


def _address(leader: int) -> bytes:
    return b"\0crannog-terminal-%d" % leader
