"""Packs what the kernel starts with: the guest on its own interpreter, the modules, and its filter."""

import os
import stat
import struct
from collections.abc import Iterator

from crannog.providers.microvm.layout import FILTER, MODULES
from crannog.providers.native.seccomp.bpf import compile_filter
from crannog.providers.native.seccomp.rules import rules

INIT = (
    "rdinit=/kit/loader -- --library-path /kit/libraries /kit/bin/python -I -S -B -Xutf8 -m crannog.providers.microvm.init"
)


def pack(kit: dict[str, str], modules: dict[str, bytes]) -> Iterator[bytes]:
    """A cpio archive of the `newc` kind. It is not compressed, which would only slow each boot."""
    kit = {f"kit/{target}": source for target, source in kit.items()}
    files = {target: _loaded_part(_read(source)) for target, source in kit.items()}
    files |= {f"{MODULES}/{index:02}-{name}": modules[name] for index, name in enumerate(modules)}
    options = dict.fromkeys(("guard_set_id", "guard_disk", "lock_affinity", "supervised"), False)
    files[FILTER] = compile_filter(rules(**options))
    directories = {MODULES, "dev", "proc", "sys", "files"}
    for name in files:
        while name := os.path.dirname(name):
            directories.add(name)
    for name in sorted(directories):
        yield _entry(name, stat.S_IFDIR | 0o755)
    yield _entry("dev/console", stat.S_IFCHR | 0o600, device=(5, 1))
    for name, content in files.items():
        yield _entry(name, stat.S_IFREG | 0o755, content, int(os.stat(kit[name]).st_mtime) if name in kit else 0)
    yield _entry("TRAILER!!!", 0)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _entry(name: str, mode: int, content: bytes = b"", changed: int = 0, device: tuple[int, int] = (0, 0)) -> bytes:
    path = os.fsencode(name) + b"\0"
    fields = (0, mode, 0, 0, 1, changed, len(content), 0, 0, *device, len(path), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + path
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)


def _loaded_part(content: bytes) -> bytes:
    """Debugging symbols can be most of a library, and would stay in every machine's memory."""
    if not content.startswith(b"\x7fELF\x02\x01"):
        return content
    (table,), (size, count) = struct.unpack_from("<Q", content, 32), struct.unpack_from("<HH", content, 54)
    segments = [struct.unpack_from("<8xQ16xQ", content, table + index * size) for index in range(count)]
    return content[: max(offset + length for offset, length in segments)]
