"""`sudo` without set-id programs: the guest starts the command for a client, in the client's tree.

The client takes the arguments that the script gives to `setpriv`. It lends its streams and directory, passes
signals on, and ends as the command does.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

ADDRESS = b"\0crannog-become"
RELAYED = (1, 2, 3, 10, 12, 15, 28)  # HUP, INT, QUIT, USR1, USR2, TERM and WINCH.


def main() -> None:
    user, argv = sys.argv[2].removeprefix("--reuid="), sys.argv[sys.argv.index("--") + 1 :]
    words = [user, os.getcwd(), str(len(argv)), *argv, ""]
    with open("/proc/self/environ", "rb") as file:  # Python has added to its own copy.
        body = os.fsencode("\0".join(words)) + file.read()
    guest = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    guest.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)  # The kernel says who is asking.
    guest.connect(ADDRESS)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    guest.sendmsg([len(body).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    guest.sendall(body)
    for number in RELAYED:
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, lambda number, _: guest.send(bytes([number])))
    answer = guest.recv(1)
    os._exit(answer[0] if answer else 1)
