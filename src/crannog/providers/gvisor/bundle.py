"""What runsc is told about a sandbox. None of it is secret, or differs between a sandbox and its clones."""

from __future__ import annotations

from crannog.providers.cell import engine
from crannog.providers.gvisor.door import KIT, OUTPUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

CELL_KIT = "/sandbox/kit"

# These hold in gVisor's kernel, not in the host's. Workloads lose those after SYS_CHROOT.
_CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID
    SYS_CHROOT NET_ADMIN NET_RAW SYS_ADMIN SYS_PTRACE SYS_RESOURCE"""


def specification(argv: list[str], memory: int, open_files: int) -> Json:
    capabilities = [f"CAP_{name}" for name in _CAPABILITIES.split()]
    return {
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "root": {"path": engine.ROOT},
        "process": {
            "args": argv,
            "cwd": "/",
            "env": ["HOME=/"],  # Or runsc looks for it in the image.
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": open_files, "hard": open_files}],
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            # Half, so that a full /dev/shm still leaves room for the command that empties it.
            _mount("/dev/shm", "tmpfs", "tmpfs", "mode=1777", f"size={memory // 2}"),
            _mount(KIT, "bind", CELL_KIT, "ro"),
            _mount(OUTPUT, "bind", engine.OUTPUT, "rw"),
            # runsc covers an empty /tmp with memory, unless it is named. It skips an unknown type.
            _mount("/tmp", "skipped", "none"),
        ],
        "linux": {"namespaces": []},
    }


def _mount(destination: str, kind: str, source: str, *options: str) -> Json:
    return {"destination": destination, "type": kind, "source": source, "options": options}
