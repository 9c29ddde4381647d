"""Runs file operations as E2B's clients expect them: the user owns what is made, and modes stop nothing."""

from __future__ import annotations

import _socket
import os
import struct

from crannog.guest import changes, entries, linux, worker
from crannog.guest.children import Children
from crannog.guest.confinement import WORKLOAD_CAPABILITIES, Confinement
from crannog.guest.connection import Connection
from crannog.guest.loop import HANG_UP
from crannog.model import wire
from crannog.model.errors import NotFoundError, TooLargeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_WATCHERS = 32

_LIGHT: dict[str, worker.Operation] = {
    "describe_entry": entries.describe,
    "make_entry": entries.make_directory,
    "move_entry": entries.move,
    "remove_entry": entries.remove,
    "read_entry": entries.read,
    "write_entry": entries.write,
    "compose_entry": entries.compose,
}
_OPERATIONS = _LIGHT | {"list_entries": entries.list_tree, "watch_entries": changes.follow}


class Overriding:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._watchers: dict[str, _socket.socket] = {}
        self.handlers: dict[str, Callable[[Connection, wire.Json], None]] = {
            **dict.fromkeys(_OPERATIONS, self._hand_over),
            "open_watcher": self._open_watcher,
            "poll_watcher": self._poll_watcher,
            "close_watcher": self._close_watcher,
        }

    def _hand_over(self, connection: Connection, request: wire.Json, *more: int) -> None:
        children = self._children
        account = children.account(request["user"])
        request["path"] = request["path"] or children.starting_directory(account)
        arguments = (request, account.home, account.uid, account.gid)
        children.run(children.mightiest(), "overriding", arguments, [connection.descriptor, *more])
        connection.close()

    def _open_watcher(self, connection: Connection, request: wire.Json) -> None:
        if len(self._watchers) >= MAX_WATCHERS:
            raise TooLargeError(f"The sandbox has its limit of {MAX_WATCHERS} watchers.", "Stop one.")
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            self._hand_over(connection, request, theirs.fileno())
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
        ours.setblocking(False)
        self._watchers[request["id"]] = ours
        connection.loop.watch(ours.fileno(), HANG_UP, lambda _: self._forget(connection, request["id"]))

    def _poll_watcher(self, connection: Connection, request: wire.Json) -> None:
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", connection.descriptor))]
        try:
            self._watcher(request).sendmsg([b"?"], rights)
        except OSError as error:
            raise NotFoundError(f"The watcher does not answer: {error.strerror}.") from None
        connection.close()

    def _close_watcher(self, connection: Connection, request: wire.Json) -> None:
        self._watcher(request)
        self._forget(connection, request["id"])
        connection.finish({})

    def _watcher(self, request: wire.Json) -> _socket.socket:
        if watcher := self._watchers.get(request["id"]):
            return watcher
        raise NotFoundError(f"The sandbox has no watcher {request['id']!r}.")

    def _forget(self, connection: Connection, watcher_id: str) -> None:
        watcher = self._watchers.pop(watcher_id)
        connection.loop.forget(watcher.fileno())
        watcher.close()


def work(
    arguments: tuple[wire.Json, str, int, int], descriptors: list[int], confinement: Confinement
) -> bool:
    """A job for a child. It has no more than the sandbox's root, whom any caller can name."""
    request, home, uid, gid = arguments
    if confinement.many_ids:
        _make_files_as(uid, gid)
    if request["op"] == "open_watcher":
        collector = changes.Collector()
        worker.serve(collector.open, request, home, home, descriptors[0])
        os.close(descriptors[0])
        collector.serve(descriptors[1])
        return False
    worker.serve(_OPERATIONS[request["op"]], request, home, home, descriptors[0])
    if confinement.many_ids:
        _make_files_as(0, 0)
    return request["op"] in _LIGHT


def _make_files_as(uid: int, gid: int) -> None:
    os.setresgid(-1, gid, -1)
    os.setresuid(-1, uid, -1)
    linux.capset(WORKLOAD_CAPABILITIES)  # The real uid is still 0, so they were only put aside.
    linux.syscall("prctl", linux.PR_SET_DUMPABLE, 0)
