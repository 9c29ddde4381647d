"""The kernel and the initramfs that machines boot from, made once and kept in the home."""

import functools
import hashlib
import os
import shutil
import threading
from pathlib import Path

from crannog.providers.kit import kit_of
from crannog.providers.microvm import initramfs, qemu
from crannog.providers.microvm.kernel import Kernel
from crannog.providers.native.seccomp import rules

_DIRECTORY = "microvm"


class BootFiles:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._lock = threading.Lock()

    def of(self, kernel: Kernel) -> str:
        """Their directory, relative to the home. It is named for all that went into it."""
        with self._lock:
            sources = (str(kernel.image), initramfs.__file__, rules.__file__, *self._kit.values())
            versions = [(path, (status := os.stat(path)).st_mtime_ns, status.st_size) for path in sources]
            name = f"{_DIRECTORY}/{hashlib.sha256(repr(versions).encode()).hexdigest()[:16]}"
            if not (self._home / name).exists():
                self._build(kernel, self._home / name)
            return name

    @functools.cached_property
    def _kit(self) -> dict[str, str]:
        return kit_of("crannog.providers.microvm.inside")

    def _build(self, kernel: Kernel, target: Path) -> None:
        shutil.rmtree(target.parent, ignore_errors=True)  # A running machine has read its own already.
        (draft := target.with_name("draft")).mkdir(parents=True)
        # A copy, since QEMU's user may not be allowed to read the host's.
        contents = {
            qemu.KERNEL: [kernel.image.read_bytes()],
            qemu.INITRAMFS: initramfs.pack(self._kit, kernel.modules(), self._home / "views"),
        }
        for name, pieces in contents.items():
            with open(f"{draft}{name}", "wb") as file:
                file.writelines(pieces)
                os.fchmod(file.fileno(), 0o644)
                file.flush()
                os.fsync(file.fileno())
        draft.rename(target)
