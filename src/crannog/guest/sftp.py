"""An SFTP server, run in a child that has only the user's rights. So an image needs none of its own."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
import time

from crannog.guest import linux
from crannog.guest import sftp_packets as packets
from crannog.guest.files import refuse_own_memory
from crannog.guest.sftp_packets import Attributes, Reply, Request, status, string
from crannog.model import wire
from crannog.model.errors import FileError
from crannog.model.whole_file import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from crannog.guest.confinement import Confinement

_INIT, _EXTENDED = 1, 200
_FIRST_METHOD = 3
_METHODS = (
    "open close read write lstat fstat setstat fsetstat opendir readdir remove mkdir rmdir realpath stat "
    "rename readlink symlink"
)
_EXTENSIONS = {
    b"posix-rename@openssh.com": ("replace", b"1"),
    b"statvfs@openssh.com": ("statvfs", b"2"),
    b"hardlink@openssh.com": ("link", b"1"),
    b"fsync@openssh.com": ("fsync", b"1"),
    b"lsetstat@openssh.com": ("lsetstat", b"1"),
    b"limits@openssh.com": ("limits", b"1"),
}
_ACCESS = (os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_RDWR)
_OPEN_FLAGS = ((4, os.O_APPEND), (8, os.O_CREAT), (16, os.O_TRUNC), (32, os.O_EXCL))
_CODES = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), packets.NO_SUCH_FILE),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), packets.PERMISSION_DENIED),
}
_NAMES_AT_ONCE = 100


def serve(workdir: str, descriptors: list[int], confinement: Confinement) -> bool:
    """A job for a child. After the END frame, the connection carries SFTP."""
    stream = descriptors[0]
    os.set_blocking(stream, True)
    with contextlib.suppress(OSError):  # Absolute paths work even so.
        os.chdir(workdir)
    write_all(stream, wire.message(wire.END, {}))
    server = _Server(confinement)
    with open(stream, "rb", buffering=1 << 16) as source:
        while 5 <= (size := int.from_bytes(source.read(4))) <= packets.MAX_PACKET:
            packet = source.read(size)
            if len(packet) < size:
                break
            write_all(stream, server.answer(Request(packet)))
    return False


class _Server:
    """Each `on_` method takes a request's fields. None stands for success."""

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self._methods = dict(enumerate(_METHODS.split(), _FIRST_METHOD))
        self._handles: dict[bytes, int] = {}
        self._unlisted: dict[int, list[str]] = {}  # What is left to tell of each open directory.

    def answer(self, request: Request) -> bytes:
        kind, number = request.take(1)[0], request.number()
        if kind == _INIT:
            offered = [string(name) + string(version) for name, (_, version) in _EXTENSIONS.items()]
            number, (kind, body) = 3, (packets.VERSION, b"".join(offered))
        else:
            kind, body = self._outcome(kind, request)
        return struct.pack(">IBI", len(body) + 5, kind, number) + body

    def _outcome(self, kind: int, request: Request) -> Reply:
        try:
            if kind == _EXTENDED:
                method, _ = _EXTENSIONS.get(request.text(), (None, b""))
            else:
                method = self._methods.get(kind)
            if not method:
                return status(packets.OP_UNSUPPORTED, "Operation not supported")
            return getattr(self, f"on_{method}")(request) or status(packets.OK)
        except OSError as error:
            return status(_CODES.get(error.errno or 0, packets.FAILURE), error.strerror or "Failure")
        except FileError as error:
            return status(packets.PERMISSION_DENIED, error.message)
        except (ValueError, OverflowError) as error:
            return status(packets.BAD_MESSAGE, str(error))

    def on_open(self, request: Request) -> Reply:
        path, wanted, mode = request.text(), request.number(), Attributes(request).mode
        flags = _ACCESS[wanted & 3] | sum(flag for bit, flag in _OPEN_FLAGS if wanted & bit)
        # The cookie takes this call past the check of set-id bits, so it must carry none.
        mode = (0o666 if mode is None else mode & 0o777) if flags & os.O_CREAT else 0
        return self._hand_out(self._open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode))

    def on_close(self, request: Request) -> None:
        descriptor = self._held(request)
        del self._handles[descriptor.to_bytes(4)]
        self._unlisted.pop(descriptor, None)
        os.close(descriptor)

    def on_read(self, request: Request) -> Reply:
        descriptor, offset, count = self._held(request), request.offset(), request.number()
        data = os.pread(descriptor, min(count, packets.MAX_DATA), offset)
        return (packets.DATA, string(data)) if data or not count else status(packets.EOF)

    def on_write(self, request: Request) -> None:
        descriptor, offset, data = self._held(request), request.offset(), request.data()
        while data:
            count = os.pwrite(descriptor, data, offset)
            data, offset = data[count:], offset + count

    def on_fsync(self, request: Request) -> None:
        os.fsync(self._held(request))

    def on_stat(self, request: Request) -> Reply:
        return packets.ATTRS, packets.attributes(os.stat(request.text()))

    def on_lstat(self, request: Request) -> Reply:
        return packets.ATTRS, packets.attributes(os.lstat(request.text()))

    def on_fstat(self, request: Request) -> Reply:
        return packets.ATTRS, packets.attributes(os.fstat(self._held(request)))

    def on_setstat(self, request: Request) -> None:
        with self._pinned(request.text(), 0) as path:
            _change(path, Attributes(request))

    def on_lsetstat(self, request: Request) -> None:
        with self._pinned(request.text(), os.O_NOFOLLOW) as path:
            _change(path, Attributes(request))

    def on_fsetstat(self, request: Request) -> None:
        _change(self._held(request), Attributes(request))

    def on_opendir(self, request: Request) -> Reply:
        return self._hand_out(self._open(request.text(), os.O_RDONLY | os.O_DIRECTORY))

    def on_readdir(self, request: Request) -> Reply:
        directory = self._held(request)
        if directory not in self._unlisted:
            self._unlisted[directory] = [*os.listdir(directory), "..", "."]
        left = self._unlisted[directory]
        entries: list[bytes] = []
        while left and len(entries) < _NAMES_AT_ONCE:
            name = os.fsencode(left.pop())
            with contextlib.suppress(FileNotFoundError):
                entries.append(_entry(name, os.lstat(name, dir_fd=directory)))
        return packets.names(entries) if entries else status(packets.EOF)

    def on_remove(self, request: Request) -> None:
        os.unlink(request.text())

    def on_mkdir(self, request: Request) -> None:
        path, mode = request.text(), Attributes(request).mode
        os.mkdir(path, 0o777 if mode is None else mode & 0o1777)

    def on_rmdir(self, request: Request) -> None:
        os.rmdir(request.text())

    def on_realpath(self, request: Request) -> Reply:
        path = os.path.realpath(request.text() or b".")
        os.stat(os.path.dirname(path))  # Only the last part may be missing.
        return packets.one_name(path)

    def on_rename(self, request: Request) -> None:
        old, new = request.text(), request.text()
        if os.path.lexists(new):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(old, new)

    def on_replace(self, request: Request) -> None:
        os.rename(request.text(), request.text())

    def on_readlink(self, request: Request) -> Reply:
        return packets.one_name(os.readlink(request.text()))

    def on_symlink(self, request: Request) -> None:
        os.symlink(request.text(), request.text())  # OpenSSH's order, which is the reverse of the draft's.

    def on_link(self, request: Request) -> None:
        os.link(request.text(), request.text(), follow_symlinks=False)

    def on_statvfs(self, request: Request) -> Reply:
        found = os.statvfs(request.text())
        flags = found.f_flag & (os.ST_RDONLY | os.ST_NOSUID)
        return packets.EXTENDED_REPLY, struct.pack(">11Q", *found[:8], 0, flags, found.f_namemax)

    def on_limits(self, _request: Request) -> Reply:
        sizes = (packets.MAX_PACKET, packets.MAX_DATA, packets.MAX_DATA)
        return packets.EXTENDED_REPLY, struct.pack(">4Q", *sizes, 0)

    def _open(self, path: bytes, flags: int, mode: int = 0) -> int:
        """No magic link is followed, since this process's /proc/self/exe is a file of the host."""
        descriptor = self._confinement.open(path, flags, linux.RESOLVE_NO_MAGICLINKS, mode)
        try:
            refuse_own_memory(os.readlink(f"/proc/self/fd/{descriptor}"))
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    @contextlib.contextmanager
    def _pinned(self, path: bytes, flags: int) -> Iterator[str]:
        descriptor = self._open(path, os.O_PATH | flags)
        try:
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)

    def _hand_out(self, descriptor: int) -> Reply:
        self._handles[handle := descriptor.to_bytes(4)] = descriptor
        return packets.HANDLE, string(handle)

    def _held(self, request: Request) -> int:
        descriptor = self._handles.get(bytes(request.data()))
        if descriptor is None:
            raise OSError(errno.EBADF, "No such handle")
        return descriptor


def _change(file: str | int, wanted: Attributes) -> None:
    if wanted.size is not None:
        os.truncate(file, wanted.size)
    if wanted.owner:  # Before the mode, from which it would clear the set-id bits.
        os.chown(file, *wanted.owner)
    if wanted.mode is not None:
        os.chmod(file, wanted.mode)
    if wanted.times:
        os.utime(file, wanted.times)


def _entry(name: bytes, found: os.stat_result) -> bytes:
    """Clients show the middle part for `ls -l`."""
    date = time.strftime("%b %e %H:%M", time.gmtime(min(max(found.st_mtime, 0), 1 << 32)))
    line = f"{stat.filemode(found.st_mode)} {found.st_nlink:4} {found.st_uid:<8} {found.st_gid:<8} "
    line += f"{found.st_size:8} {date} "
    return string(name) + string(line.encode() + name) + packets.attributes(found)
