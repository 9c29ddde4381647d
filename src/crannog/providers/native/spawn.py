"""Turns a fresh child of the fork server into a sandbox, and then into its guest.

The order matters. Mounts, network and hostname are set up first, in namespaces that belong to the
fork server's user namespace. Only then does the sandbox get a user namespace of its own, which
therefore has no power over any of the others.
"""

from __future__ import annotations

import _socket
import contextlib
import errno
import os
import resource
import signal
import sys

from crannog.guest import linux
from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.confinement import GUEST_CAPABILITIES, WORKLOAD_CAPABILITIES, Confinement
from crannog.guest.jobs import JOBS
from crannog.guest.loop import READ, Loop
from crannog.guest.server import Guest
from crannog.guest.supervisor import Supervisor
from crannog.guest.syscall_numbers import NUMBERS
from crannog.providers.native import mounts, netlink
from crannog.providers.native.seccomp.bpf import compile_filter, load_filter
from crannog.providers.native.seccomp.rules import rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

HOSTNAME = b"sandbox"
NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWPID

_LAST_CAPABILITY = linux.last_capability()
_SUPERVISED = {NUMBERS[name]: name for name in NUMBERS if "chmod" in name or name == "fallocate"}
# Inotify is counted against the host user as well, so one sandbox gets only a part of it.
_USER_LIMITS = {
    "max_inotify_instances": int(linux.read_file("/proc/sys/fs/inotify/max_user_instances")) // 4,
    "max_inotify_watches": int(linux.read_file("/proc/sys/fs/inotify/max_user_watches")) // 2,
}

_filters: dict[tuple[bool, ...], bytes] = {}


def filter_for(plan: Json, supervised: bool = True) -> bytes:
    """The fork server calls this before it forks, so that each variant is compiled once."""
    options = plan["filter"] | {"supervised": supervised}
    key = tuple(options.values())
    if key not in _filters:
        _filters[key] = compile_filter(rules(**options))
    return _filters[key]


def become_guest(plan: Json, idmaps: list[int], parent: int, daemon: int) -> Loop:
    """`parent` leads to the fork server, which alone can write this process's id maps."""
    leave_host()
    if "memory" not in plan["work"]:  # A segment that no process holds is hidden from the watchdog.
        with contextlib.suppress(PermissionError):
            linux.write_file("/proc/sys/kernel/shmall", str(plan["memory"] // 2 // resource.getpagesize()))
    network = netlink.set_up_network()
    listener, output, tasks = take_place(plan, daemon)
    events = [os.open(path, os.O_RDONLY) for path in plan["events"]]
    user_limits = os.open("/proc/sys/user", os.O_PATH)

    mounts.pivot(mounts.build_root(plan, idmaps))
    work = os.open("/sys/fs/cgroup", os.O_PATH) if plan["delegated"] else None

    enter_user_namespace(plan, parent, user_limits)
    if "pids" not in plan["work"]:
        resource.setrlimit(resource.RLIMIT_NPROC, (plan["pids"], plan["pids"]))
    os.sched_setaffinity(0, plan["affinity"])
    cookie = int.from_bytes(os.urandom(8))
    notifications = _confine(plan, cookie)
    os.write(daemon, b"0")  # Nothing after this can fail, and connections wait for the loop.
    kept = [listener.fileno(), output, *network, *tasks, *events, work, notifications]
    linux.close_all_except(*[descriptor for descriptor in kept if descriptor is not None])

    loop = Loop()
    confinement = Confinement(
        cookie=cookie, many_ids=plan["many_ids"], pids=plan["pids"], cgroup=work, tasks=tasks, events=events
    )
    children = Children(loop, confinement, JOBS, plan["user"], plan["workdir"])
    commands = Commands(loop, confinement, children, plan["env"], output, plan["disk"])
    Guest(loop, listener, commands, children, network)
    if notifications is not None:
        supervisor = Supervisor(notifications, _SUPERVISED, cookie, plan["disk"], plan["disk_reserve"])
        loop.watch(notifications, READ, supervisor.answer)
    return loop


def leave_host() -> None:
    os.setsid()
    linux.syscall("unshare", linux.CLONE_NEWNET | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS)
    linux.syscall("sethostname", HOSTNAME, len(HOSTNAME))


def take_place(plan: Json, daemon: int) -> tuple[_socket.socket, int, list[int]]:
    """Returns the listener, the directory of output, and the files by which children join v1 cgroups."""
    directory = plan["directory"]
    if not os.read(daemon, 1):  # Its word that the directories, the cgroups and the note are there.
        raise OSError(errno.ECANCELED, os.strerror(errno.ECANCELED), "start")
    listener = _listen(f"{directory}/guest.sock")
    os.dup2(os.open(f"{directory}/guest.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600), 2)
    os.chown(f"{directory}/output", plan["root_id"], plan["root_id"])
    # A mount of its own, so that `..` leads nowhere.
    output = mounts.clone_tree(linux.AT_FDCWD, f"{directory}/output", mounts.MS_NOSUID | mounts.MS_NODEV)
    for path in plan["legacy_groups"]:
        linux.write_file(f"{path}/tasks", "0")
    tasks = [os.open(f"{path}/work/tasks", os.O_WRONLY) for path in plan["legacy_groups"]]
    # Under pressure, the host gives up a sandbox's processes before its own.
    linux.write_file("/proc/self/oom_score_adj", "500")
    return listener, output, tasks


def seal() -> None:
    linux.syscall("prctl", linux.PR_SET_DUMPABLE, 0)
    # PID 1 gets no signal from its own namespace for which it has no handler.
    linux.set_signal_handler(signal.SIGPIPE, linux.SIG_DFL)
    # From here on, a module would come from the image.
    sys.meta_path.clear()


def _listen(path: str) -> _socket.socket:
    if os.path.lexists(path):
        os.unlink(path)
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    listener.bind(path)
    listener.listen(4096)
    listener.setblocking(False)
    return listener


def enter_user_namespace(plan: Json, parent: int, user_limits: int, nested: int = 0) -> None:
    linux.syscall("unshare", linux.CLONE_NEWUSER)
    os.write(parent, b"?")
    if os.read(parent, 1) != b"!":
        raise OSError(errno.EPERM, os.strerror(errno.EPERM), "uid_map")
    for name, value in (("max_user_namespaces", nested), *_USER_LIMITS.items()):
        linux.write_file(name, str(value), user_limits)
    if plan["many_ids"]:
        if not plan.get("keeps_groups"):
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)


def _confine(plan: Json, cookie: int) -> int | None:
    linux.bound_capabilities(WORKLOAD_CAPABILITIES, _LAST_CAPABILITY)
    # Loading the filter while privileged spares no_new_privs, which would break sudo.
    notifications = None
    try:
        notifications = load_filter(filter_for(plan), cookie, listen=True)
    except OSError as error:
        if error.errno != errno.EBUSY:  # A filter of the host has the one listener that Linux allows.
            raise
        load_filter(filter_for(plan, supervised=False), cookie, listen=False)
    linux.capset(GUEST_CAPABILITIES)
    seal()
    return notifications
