"""Control groups, on v2 or on hybrid v1.

    crannog-HOME/            one cap on memory and processes for all sandboxes
        SANDBOX/             the limits, and an allowance for the guest; frozen to pause
            guest/           on v2 only, where a group with children holds no process
            work/            the limits

The guest sits beside the workload, so it survives a workload that runs out, and can say why.
"""

from __future__ import annotations

import contextlib
import errno
import os

from crannog.guest.linux import read_file, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from crannog.model.wire import Json

CONTROLLERS = ("cpu", "memory", "pids")

_PERIOD = 100_000
_GUEST_MEMORY = 128 << 20
_GUEST_PIDS = 16
_HOST_LEAF = "crannog-host"


class Hierarchy:
    """`controllers` is empty for the v2 tree of a hybrid host, which serves only to freeze."""

    def __init__(self, path: str, version: int, controllers: list[str]) -> None:
        self.path, self.version, self.controllers = path, version, controllers


class SandboxGroups:
    """The groups of one sandbox. `views` maps paths inside it to the groups shown there."""

    def __init__(self, hierarchies: list[Hierarchy], name: str) -> None:
        self._hierarchies = hierarchies
        self.paths = [f"{hierarchy.path}/{name}" for hierarchy in hierarchies]
        self.birthplace: str | None = None
        self.unified: str | None = None
        self.legacy: list[str] = []
        self.work: dict[str, str] = {}
        self.views: dict[str, str] = {}
        self.events: list[str] = []
        self.delegated = False
        for hierarchy, path in zip(hierarchies, self.paths, strict=True):
            self._lay_out(hierarchy, path)
        self.events.sort(key=lambda path: path.endswith("pids.events"))

    def create(self, version: int, limits: Json, owner: int) -> None:
        """The guest bears children in its v2 groups as `owner`, though it sees them only read-only."""
        for hierarchy, path in zip(self._hierarchies, self.paths, strict=True):
            if hierarchy.version != version:
                continue
            remove_group(path)
            os.mkdir(path)
            if not hierarchy.controllers:
                continue
            os.mkdir(work := f"{path}/work")
            if version == 2:
                _enable(path, hierarchy.controllers)
                os.mkdir(f"{path}/guest")
                for group in (path, work):
                    os.chown(f"{group}/cgroup.procs", owner, -1)
            _limit(hierarchy, path, limits["memory"] + _GUEST_MEMORY, limits["pids"] + _GUEST_PIDS)
            _limit(hierarchy, work, limits["memory"], limits["pids"], limits["cpus"])

    def _lay_out(self, hierarchy: Hierarchy, path: str) -> None:
        work, unified = f"{path}/work", hierarchy.version == 2
        if unified:
            self.unified, self.delegated = path, bool(hierarchy.controllers)
            self.birthplace = f"{path}/guest" if self.delegated else path
            self.views |= {"/sys/fs/cgroup": work} if self.delegated else {}
        else:
            self.legacy.append(path)
            self.views["/sys/fs/cgroup"] = "views/cgroup"
            self.views |= {f"/sys/fs/cgroup/{controller}": work for controller in hierarchy.controllers}
        self.work |= dict.fromkeys(hierarchy.controllers, work)
        if "memory" in hierarchy.controllers:
            self.events.append(f"{work}/memory.events" if unified else f"{work}/memory.oom_control")
        if "pids" in hierarchy.controllers:
            self.events.append(f"{work}/pids.events")


def prepare(name: str, memory: int, pids: int) -> list[Hierarchy]:
    """Makes the parent group in every hierarchy where this process may, beneath its own group."""
    usable = []
    for own in _own_groups():
        parent = Hierarchy(f"{own.path}/{name}", own.version, own.controllers)
        try:
            if own.version == 2 and own.controllers:
                _delegate(own)
            os.makedirs(parent.path, exist_ok=True)
            if own.version == 2 and own.controllers:
                _enable(parent.path, own.controllers)
            _limit(parent, parent.path, memory, pids)
        except OSError:
            remove_group(parent.path)
        else:
            usable.append(parent)
    return usable


def release(parent: str) -> None:
    """Undoes `prepare`, as far as nothing else has come to depend on it."""
    remove_group(parent)
    own = os.path.dirname(parent)
    with contextlib.suppress(OSError):
        if [entry.name for entry in os.scandir(own) if entry.is_dir()] == [_HOST_LEAF]:
            enabled = read_file(f"{own}/cgroup.subtree_control").split()
            write_file(f"{own}/cgroup.subtree_control", " ".join(f"-{controller}" for controller in enabled))
            _move_all(f"{own}/{_HOST_LEAF}", own)
            os.rmdir(f"{own}/{_HOST_LEAF}")


def remove_group(path: str) -> None:
    """One that still holds a process stays."""
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(path)):
            if entry.is_dir():
                remove_group(entry.path)
        os.rmdir(path)


def remove_strays(hierarchies: list[Hierarchy], running: Container[str]) -> None:
    for hierarchy in hierarchies:
        for name in os.listdir(hierarchy.path):
            if name.startswith("sb-") and name not in running:
                remove_group(f"{hierarchy.path}/{name}")


def groups_that_java_seeks() -> list[str]:
    """On v1 it heeds no limit unless it finds these mounted too, though it need not read them."""
    found = _own_groups(("cpu", "cpuacct", "cpuset"), os.R_OK)
    return [group.path for group in found if group.version == 1 and "cpu" not in group.controllers]


def _own_groups(controllers: tuple[str, ...] = CONTROLLERS, access: int = os.W_OK) -> list[Hierarchy]:
    memberships = [line.split(":", 2)[1:] for line in read_file("/proc/self/cgroup").splitlines()]
    found: dict[str, Hierarchy] = {}
    for line in read_file("/proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        for names, group in memberships:
            path = (
                os.path.normpath(f"{mount_point}/{os.path.relpath(group, root)}") if "cgroup" in kind else ""
            )
            if names in found or not os.access(path, access):
                continue
            if kind == "cgroup2" and not names:
                path = path.removesuffix(f"/{_HOST_LEAF}")
                offered = read_file(f"{path}/cgroup.controllers").split()
                found[names] = Hierarchy(path, 2, [name for name in controllers if name in offered])
            elif kind == "cgroup" and (
                wanted := [n for n in controllers if n in names.split(",") and n in options]
            ):
                found[names] = Hierarchy(path, 1, wanted)
    return list(found.values())


def _delegate(own: Hierarchy) -> None:
    """A v2 group gives controllers to its children only once its own processes have moved to a leaf."""
    try:
        _enable(own.path, own.controllers)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EOPNOTSUPP):
            raise
        os.makedirs(f"{own.path}/{_HOST_LEAF}", exist_ok=True)
        _move_all(own.path, f"{own.path}/{_HOST_LEAF}")
        _enable(own.path, own.controllers)


def _move_all(source: str, target: str) -> None:
    for _ in range(10):
        for pid in read_file(f"{source}/cgroup.procs").split():
            with contextlib.suppress(ProcessLookupError):
                write_file(f"{target}/cgroup.procs", pid)


def _enable(path: str, controllers: list[str]) -> None:
    write_file(f"{path}/cgroup.subtree_control", " ".join(f"+{controller}" for controller in controllers))


def _limit(hierarchy: Hierarchy, path: str, memory: int, pids: int, cpus: float | None = None) -> None:
    unified = hierarchy.version == 2
    if "memory" in hierarchy.controllers:
        write_file(f"{path}/memory.max" if unified else f"{path}/memory.limit_in_bytes", str(memory))
        with contextlib.suppress(FileNotFoundError):  # Swap is not always accounted.
            if unified:
                write_file(f"{path}/memory.swap.max", "0")
            else:
                write_file(f"{path}/memory.memsw.limit_in_bytes", str(memory))
    if "pids" in hierarchy.controllers:
        write_file(f"{path}/pids.max", str(pids))
    if cpus and "cpu" in hierarchy.controllers:
        quota = int(cpus * _PERIOD)
        try:
            write_file(f"{path}/cpu.max" if unified else f"{path}/cpu.cfs_quota_us", str(quota))
        except OSError as error:
            if unified or error.errno != errno.EINVAL:  # v1 refuses a quota above an ancestor's, which holds.
                raise
