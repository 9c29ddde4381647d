"""Packs what the kernel starts with: the guest on its own interpreter, the modules, and its filter."""

import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from crannog.providers.microvm.layout import FILES, FILTER, KIT, MODULES
from crannog.providers.native.mounts import STAGE
from crannog.providers.native.seccomp.bpf import compile_filter
from crannog.providers.native.seccomp.rules import rules


class _Entry(NamedTuple):
    mode: int
    content: bytes = b""
    changed: int = 0
    device: tuple[int, int] = (0, 0)


_DIRECTORY = _Entry(stat.S_IFDIR | 0o755)


def pack(kit: dict[str, str], modules: dict[str, bytes], views: Path) -> Iterator[bytes]:
    """A cpio archive of the `newc` kind. It is not compressed, which would only slow each boot."""
    program = compile_filter(
        rules(guard_set_id=False, guard_disk=False, lock_affinity=False, supervised=False)
    )
    entries = {
        "/dev/console": _Entry(stat.S_IFCHR | 0o600, device=(5, 1)),
        FILTER: _Entry(stat.S_IFREG, program),
        **{
            f"{MODULES}/{index:02}-{name}": _Entry(stat.S_IFREG, modules[name])
            for index, name in enumerate(modules)
        },
        **{f"{KIT}/{target}": _copy(Path(source).resolve()) for target, source in kit.items()},
        **{f"/views/dev/{path.name}": _copy(path) for path in (views / "dev").iterdir()},
        **dict.fromkeys((MODULES, FILES, f"/{STAGE}", "/views/empty", "/proc", "/sys"), _DIRECTORY),
    }
    entries |= {str(parent): _DIRECTORY for name in entries for parent in Path(name).parents[:-1]}
    for name in sorted(entries):
        yield _record(name[1:], entries[name])
    yield _record("TRAILER!!!", _Entry(0))


def _copy(path: Path) -> _Entry:
    """With its time, by which Python knows that bytecode is current."""
    if path.is_symlink():
        return _Entry(stat.S_IFLNK | 0o777, os.fsencode(path.readlink()))
    if path.is_dir():
        return _DIRECTORY
    return _Entry(stat.S_IFREG | 0o755, _loaded_part(path.read_bytes()), int(path.stat().st_mtime))


def _record(name: str, entry: _Entry) -> bytes:
    path, size = os.fsencode(name) + b"\0", len(entry.content)
    fields = (0, entry.mode, 0, 0, 1, entry.changed, size, 0, 0, *entry.device, len(path), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + path
    return header + bytes(-len(header) % 4) + entry.content + bytes(-size % 4)


def _loaded_part(content: bytes) -> bytes:
    """Debugging symbols can be most of a library, and would stay in every machine's memory."""
    if not content.startswith(b"\x7fELF\x02\x01"):
        return content
    (table,), (size, count) = struct.unpack_from("<Q", content, 32), struct.unpack_from("<HH", content, 54)
    segments = [struct.unpack_from("<8xQ16xQ", content, table + index * size) for index in range(count)]
    return content[: max(offset + length for offset, length in segments)]
