"""Turns a fresh child of the fork server into a cell, and then into its keeper.

The order is that of a native sandbox: the cell's user namespace comes last, and so has no power over its
mounts or its network.
"""

from __future__ import annotations

import os

from crannog.guest import linux
from crannog.guest.confinement import GUEST_CAPABILITIES, WORKLOAD_CAPABILITIES, Confinement
from crannog.guest.loop import Loop
from crannog.guest.overlay import mount
from crannog.providers.cell.engine import OUTPUT, ROOT, Engine
from crannog.providers.cell.keeper import Keeper
from crannog.providers.native import mounts, spawn
from crannog.providers.native.mounts import MS_NODEV, MS_NOEXEC, MS_NOSUID, Root
from crannog.providers.native.seccomp.bpf import ALLOW, compile_filter, load_filter
from crannog.providers.native.seccomp.rules import rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

_LAST_CAPABILITY = linux.last_capability()


def become_keeper(plan: Json, parent: int, daemon: int) -> Loop:
    engine: Engine = __import__(plan["engine"], fromlist=["Engine"]).Engine(plan)
    spawn.leave_host()
    network = engine.open_network()
    listener, output, tasks = spawn.take_place(plan, daemon)
    while tasks and os.geteuid():  # On v1, an ordinary user cannot move a child that has become another.
        os.write(descriptor := tasks.pop(), b"0")
        os.close(descriptor)
    user_limits = os.open("/proc/sys/user", os.O_PATH)
    work = None
    if plan["delegated"]:  # A mount of its own, so that `..` leads nowhere.
        work = mounts.clone_tree(linux.AT_FDCWD, plan["views"]["/sys/fs/cgroup"], mounts.READ_ONLY)

    root = _build_root(plan, output)
    engine.furnish(root)
    mounts.pivot(root)

    spawn.enter_user_namespace(plan, parent, user_limits, engine.user_namespaces)
    os.close(user_limits)
    os.close(parent)
    os.sched_setaffinity(0, plan["affinity"])
    cookie = int.from_bytes(os.urandom(8))
    table = rules(**plan["filter"], supervised=False)
    load_filter(compile_filter(table | {name: [([], ALLOW)] for name in engine.needs}), cookie, listen=False)
    spawn.seal()
    os.set_inheritable(daemon, False)
    os.write(daemon, b"0")  # The cell is closed. The keeper says so again when the guest is ready.
    loop = Loop()
    confinement = Confinement(
        cookie=cookie, many_ids=plan["many_ids"], pids=plan["pids"], cgroup=work, tasks=tasks, events=[]
    )
    engine.start(Keeper(loop, engine, confinement, listener, network, daemon))
    # Before it hears from the engine, the keeper is left with no more than a native sandbox's guest.
    if engine.needs:
        load_filter(compile_filter(table), cookie, listen=False)
    linux.bound_capabilities(WORKLOAD_CAPABILITIES, _LAST_CAPABILITY)
    linux.capset(GUEST_CAPABILITIES)
    return loop


def _build_root(plan: Json, output: int) -> Root:
    """The sandbox's files go beneath a root that holds nothing else of the host's."""
    files, owner = mounts.mount_files(plan), plan["root_id"]
    mounts.add_binds(files, plan["binds"])
    tree = files.clone("/", 0)
    os.close(files.descriptor)
    mount("tmpfs", mounts.STAGE, MS_NOSUID | MS_NODEV, f"mode=755,size=16m,uid={owner},gid={owner}")
    root = Root(mounts.STAGE)
    for path in (ROOT, OUTPUT, "/proc", "/dev", "/tmp"):
        root.make_directory(path, owner)
    root.attach(tree, ROOT)
    root.attach(output, OUTPUT)
    root.mount("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    mounts.add_devices(root)
    return root
