"""What a server and its helpers hold on the machine, taken while no sandbox exists."""

import contextlib
import os
import re
from pathlib import Path

from crannog.guest.linux import birth_of, process_status

_HELPERS = {"fork server": b"crannog-guest", "gateway": b"crannog.gateway", "watchdog": b".watchdog."}
_NAMESPACES = {"net": "net_namespace", "pid": "pid_namespace", "user": "user_namespace"}


def children_of(pid):
    """Each with its birth, since a number may be given out again."""
    found = set()
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                with contextlib.suppress(OSError):
                    found.add((child, birth_of(child)))
    return found


def is_alive(pid, birth):
    with contextlib.suppress(OSError):
        return birth_of(pid) == birth and process_status(pid)[0] != "Z"
    return False


def _command(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def roles(server):
    children = [pid for pid, _ in children_of(server)]
    return {"server": server} | {
        role: pid for role, mark in _HELPERS.items() for pid in children if mark in _command(pid)
    }


def leftovers(target):
    """All that should not be there, by kind."""
    home, own = target.home, roles(target.pid())
    family = {pid for parent in own.values() for pid, _ in children_of(parent)}
    processes = (
        family | set(home.processes()) | {pid for pid, birth in target.orphans if is_alive(pid, birth)}
    )
    tables = [Path(f"/proc/{pid}/mountinfo").read_text() for pid in own.values()]
    patterns = ("sandboxes/*", "run/*", "layers/snap-*", "layers/draft-*", "*/.trash-*")
    found = {
        "processes": [(pid, _command(pid)[-200:]) for pid in processes - set(own.values())],
        "cgroups": [group for group in home.cgroups() if "/sb-" in group],
        "mounts": [line for table in tables for line in table.splitlines() if str(home.path) in line],
        "files": [str(path) for pattern in patterns for path in home.path.glob(pattern)],
    }
    return {kind: things for kind, things in found.items() if things}


def home_entries(home):
    """Two levels, which leaves out what is inside an image."""
    return {str(path.relative_to(home.path)) for pattern in ("*", "*/*") for path in home.path.glob(pattern)}


def descriptors(server):
    return {role: len(os.listdir(f"/proc/{pid}/fd")) for role, pid in roles(server).items()}


def memory(server):
    """In bytes, without what is mapped from files."""
    return {
        role: int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
        for role, pid in roles(server).items()
    }


def kernel_remains():
    """Cgroups and namespaces of the whole machine that the kernel holds, though nothing is in them."""
    remains = {}
    for unified in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        with contextlib.suppress(OSError):
            remains["v2 cgroups"] = int(
                re.search(r"nr_dying_descendants (\d+)", Path(unified, "cgroup.stat").read_text())[1]
            )
    for name, hierarchy, count, _ in map(str.split, Path("/proc/cgroups").read_text().splitlines()[1:]):
        if name in ("cpu", "memory", "pids") and hierarchy != "0":
            remains[f"{name} cgroups"] = int(count) - sum(1 for _ in os.walk(f"/sys/fs/cgroup/{name}"))
    with contextlib.suppress(OSError):
        slabs = dict(line.split()[:2] for line in Path("/proc/slabinfo").read_text().splitlines())
        for kind, slab in _NAMESPACES.items():
            if slab in slabs:
                remains[f"{kind} namespaces"] = int(slabs[slab]) - len(_namespaces_in_use(kind))
    return remains


def _namespaces_in_use(kind):
    found = set()
    for link in Path("/proc").glob(f"[0-9]*/ns/{kind}"):
        with contextlib.suppress(OSError):
            found.add(link.readlink())
    return found
