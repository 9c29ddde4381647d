"""Builds a sandbox's file system.

Every target is opened beneath the new root with no link followed, because an image, an upper layer
or a host directory may hold a link where a mount should go.
"""

from __future__ import annotations

import contextlib
import os
import struct

from crannog.guest import linux
from crannog.guest.overlay import make_mounts_private, mount, mount_overlay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 0x1, 0x2, 0x4, 0x8
MS_BIND = 0x1000
MOUNT_ATTR_IDMAP = 0x100000  # The other attributes have the values of the flags above.
OPEN_TREE_CLONE, AT_RECURSIVE = 0x1, 0x8000
MOVE_MOUNT_EMPTY_PATHS = 0x4 | 0x40
MNT_DETACH = 2

READ_ONLY = MS_RDONLY | MS_NOSUID | MS_NODEV
_NOTHING_RUNS = MS_NOSUID | MS_NODEV | MS_NOEXEC

STAGE = "views/root"
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
MAX_TERMINALS = 128

_READ_ONLY_PATHS = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
_MASKED_PATHS = (
    "/proc/acpi",
    "/proc/asound",
    "/proc/cmdline",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
)
# Looked up once, on the host, which runs the same kernel.
_READ_ONLY = [path for path in _READ_ONLY_PATHS if os.path.exists(path)]
_MASKS = {path: os.path.isdir(path) for path in _MASKED_PATHS if os.path.exists(path)}


class Root:
    """A root file system that mounts are added to."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)

    def open(self, path: str) -> int:
        try:
            return linux.openat2(
                self.descriptor, path, os.O_PATH, linux.RESOLVE_IN_ROOT | linux.RESOLVE_NO_SYMLINKS
            )
        except OSError as error:
            error.filename = path
            raise

    def make_directory(self, path: str, owner: int) -> None:
        parent, name = os.path.split(path)
        with contextlib.suppress(FileNotFoundError):
            return os.close(self.open(path))
        self.make_directory(parent, owner)
        descriptor = self.open(parent)
        os.mkdir(name, dir_fd=descriptor)
        os.chown(name, owner, owner, dir_fd=descriptor, follow_symlinks=False)
        return os.close(descriptor)

    def make_file(self, path: str, owner: int, content: bytes = b"") -> None:
        """A new one, as where a file is to be bound."""
        parent, name = os.path.split(path)
        self.make_directory(parent, owner)
        descriptor = self.open(parent)
        with open(
            os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=descriptor), "wb"
        ) as file:
            file.write(content)
        os.close(descriptor)

    def mount(self, kind: str, target: str, flags: int, options: str = "") -> None:
        place = self.open(target)
        mount(kind, f"/proc/self/fd/{place}", flags, options)
        os.close(place)

    def attach(self, tree: int, target: str) -> None:
        place = self.open(target)
        linux.syscall("move_mount", tree, b"", place, b"", MOVE_MOUNT_EMPTY_PATHS)
        os.close(place)
        os.close(tree)

    def bind(self, source: str, target: str, attributes: int = READ_ONLY) -> None:
        self.attach(clone_tree(linux.AT_FDCWD, source, attributes), target)

    def clone(self, path: str, attributes: int) -> int:
        place = self.open(path)
        try:
            return clone_tree(place, "", attributes)
        finally:
            os.close(place)

    def guard(self, path: str, read_only: bool) -> None:
        """A mount point cannot be renamed or removed, so binding a path onto itself pins it."""
        self.attach(self.clone(path, MS_RDONLY if read_only else 0), path)


def clone_tree(directory: int, path: str, attributes: int, idmap: int = 0) -> int:
    flags = linux.AT_EMPTY_PATH | AT_RECURSIVE
    try:
        tree = linux.syscall(
            "open_tree", directory, os.fsencode(path), OPEN_TREE_CLONE | os.O_CLOEXEC | flags
        )
    except OSError as error:
        error.filename = path or "open_tree"
        raise
    if attributes:
        settings = struct.pack("4Q", attributes | (MOUNT_ATTR_IDMAP if idmap else 0), 0, 0, idmap)
        linux.syscall("mount_setattr", tree, b"", flags, settings, len(settings))
    return tree


def build_root(plan: Json, idmaps: list[int]) -> Root:
    root = mount_files(plan)
    mount_kernel_views(root, plan)
    mount_devices(root, plan)
    add_binds(root, plan["binds"])
    for shared, idmap in zip(plan["shared"], idmaps, strict=True):
        _share(root, shared, idmap, plan["root_id"])
    return root


def mount_files(plan: Json) -> Root:
    """Runs in a new mount namespace, in Crannog's home: relative paths keep that out of mount options."""
    make_mounts_private()
    directory, owner = plan["directory"], plan["root_id"]
    os.chown(f"{directory}/upper", owner, owner)
    mount_overlay(STAGE, plan["layers"], MS_NODEV, f"upperdir={directory}/upper", f"workdir={directory}/work")
    return Root(STAGE)


def add_binds(root: Root, binds: list[Json]) -> None:
    for bind in binds:
        kept = {path: root.clone(path, 0) for path in bind["keep"]}
        root.bind(bind["source"], bind["target"])
        for path in bind["hide"]:
            with contextlib.suppress(FileNotFoundError):
                root.bind("views/empty", path)
        for path, tree in kept.items():
            root.attach(tree, path)


def add_devices(root: Root) -> None:
    root.bind("views/dev", "/dev")
    for name in DEVICES:
        _bind_device(f"/dev/{name}", f"/dev/{name}")


def pivot(root: Root) -> None:
    os.fchdir(root.descriptor)
    linux.syscall("pivot_root", b".", b".")
    linux.syscall("umount2", b".", MNT_DETACH)
    os.chdir("/")
    os.close(root.descriptor)


def mount_kernel_views(root: Root, plan: Json) -> None:
    root.mount("proc", "/proc", _NOTHING_RUNS)
    root.mount("sysfs", "/sys", _NOTHING_RUNS | MS_RDONLY)
    for path in _READ_ONLY:
        root.guard(path, read_only=True)
    for path, is_directory in _MASKS.items():
        if is_directory:
            root.bind("views/empty", path)
        else:
            _bind_device("/dev/null", path)
    for group in plan.get("covered_groups", ()):  # The host's, so a view goes on top: only their names show.
        root.bind(group, "/sys/fs/cgroup")
    for target, source in plan["views"].items():
        root.bind(source, target)


def mount_devices(root: Root, plan: Json) -> None:
    add_devices(root)
    terminals = f"newinstance,ptmxmode=0666,mode=0620,gid={plan['tty_id']},max={MAX_TERMINALS}"
    root.mount("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, terminals)
    # Half, so that a full /dev/shm still leaves room for the command that empties it.
    owner = f"uid={plan['root_id']},gid={plan['root_id']}"
    root.mount("tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, f"mode=1777,size={plan['memory'] // 2},{owner}")
    _give_boot_id(root)


def _give_boot_id(root: Root) -> None:
    """Programs tell by it whether the processes that they knew are gone, so each start has its own."""
    digits, draft = os.urandom(16).hex(), f"{STAGE}/dev/shm/boot_id"
    file = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o444)
    os.write(file, f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}\n".encode())
    os.close(file)
    root.attach(root.clone("/dev/shm/boot_id", MS_RDONLY), "/proc/sys/kernel/random/boot_id")
    os.unlink(draft)


def _bind_device(device: str, target: str) -> None:
    """By path, in one call: `target` lies in /proc or /dev, which are the kernel's and ours by now."""
    linux.syscall("mount", device.encode(), f"{STAGE}{target}".encode(), None, MS_BIND)


def _share(root: Root, shared: Json, idmap: int, owner: int) -> None:
    # The path was resolved when it was checked. A link in it now was put there since.
    source = Root("/").open(shared["source"])
    attributes = READ_ONLY if shared["read_only"] else MS_NOSUID | MS_NODEV
    root.make_directory(shared["target"], owner)
    root.attach(clone_tree(source, "", attributes, idmap), shared["target"])
    for path, read_only in shared["guards"]:
        root.guard(f"{shared['target']}/{path}", read_only)
