"""A private Docker engine to measure against, which leaves nothing behind on the host."""

import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker

from tests.rigs.host import OWN_MOUNTS_AND_PROCESSES, RigError, require_packages, require_root, run_tool

_IMAGE = "crannog-peer:latest"
_PATIENCE_SECONDS = 60

# Without a network namespace, --bridge=none would delete the bridge of a Docker that the host already runs.
_NAMESPACES = (*OWN_MOUNTS_AND_PROCESSES, "--net", "--cgroup")


@dataclass(frozen=True)
class DockerPeer:
    client: docker.DockerClient
    image: str
    cli: list[str]
    network: Path  # Its namespace, where a registry must be for it to pull from.


@dataclass(frozen=True)
class _Hierarchy:
    mount_point: Path
    own_cgroup: Path
    controllers: frozenset[str]


@contextmanager
def docker_peer(rootfs: Path) -> Iterator[DockerPeer]:
    """Start an engine with `rootfs` as its one image. It has no network, so it can pull no other."""
    require_root("start a Docker engine")
    require_packages("docker.io")
    with ExitStack() as stack:
        # Not /tmp, which may be in memory, where Docker's data would never be.
        state = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="crannog-docker-", dir="/var/tmp"))
        )
        address = f"unix://{state}/docker.sock"
        cgroups = stack.enter_context(_cgroups_beneath_own(state.name))
        engine = stack.enter_context(_engine(state, address, cgroups))
        client = stack.enter_context(closing(_connect(engine, address, state / "log")))
        _import_image(client, rootfs, state / "image.tar")
        cli = _fastest_cli(client, ["--config", f"{state}/cli", "--host", address])
        yield DockerPeer(client, _IMAGE, cli, Path(f"/proc/{engine.pid}/ns/net"))


def _hierarchies() -> Iterator[_Hierarchy]:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {
        frozenset(names.split(",")) - {""}: path for _, names, path in (line.split(":", 2) for line in lines)
    }
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        for controllers, path in own.items():
            if kind == ("cgroup" if controllers else "cgroup2") and controllers <= set(options.split(",")):
                yield _Hierarchy(Path(mount_point), mount_point / Path(path).relative_to(root), controllers)


@contextmanager
def _cgroups_beneath_own(name: str) -> Iterator[dict[Path, Path | None]]:
    """Yield, for the mount point of each hierarchy, a new cgroup, or None if Docker must not see it."""
    cgroups: dict[Path, Path | None] = {}
    with ExitStack() as stack:
        for hierarchy in _hierarchies():
            # A task in the v1 freezer cannot be killed, so a paused container could never be cleaned up.
            if "freezer" in hierarchy.controllers:
                cgroups[hierarchy.mount_point] = None
                continue
            cgroup = cgroups[hierarchy.mount_point] = hierarchy.own_cgroup / name
            cgroup.mkdir()
            stack.callback(_remove_cgroup_tree, cgroup)
            if "cpuset" in hierarchy.controllers:  # A new v1 cpuset is empty, and admits no process.
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / setting).write_text((hierarchy.own_cgroup / setting).read_text())
                (cgroup / "cgroup.clone_children").write_text("1")
        yield cgroups


def _remove_cgroup_tree(cgroup: Path) -> None:
    for directory, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(directory)


@contextmanager
def _engine(state: Path, address: str, cgroups: dict[Path, Path | None]) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving closes the stdin of the engine's PID 1, whose end takes every container and mount with it."""
    # Joined before the cgroup namespace is made, so that they become its root.
    join = [f"echo $$ >{shlex.quote(f'{cgroup}/cgroup.procs')}" for cgroup in cgroups.values() if cgroup]
    outside = "\n".join([*join, 'exec "$@"'])
    argv = ["sh", "-ec", outside, "sh", *_NAMESPACES, "bash", "-ec", _init_script(state, address, cgroups)]
    with (
        (state / "log").open("wb") as log,
        subprocess.Popen(
            argv,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as engine,
    ):
        try:
            yield engine
        finally:
            # Popen's own exit hardly waits after Ctrl+C, and a cgroup in use cannot be removed.
            engine.communicate()


def _init_script(state: Path, address: str, cgroups: dict[Path, Path | None]) -> str:
    # Docker and containerd write to these whatever their options say. They also hold the host's
    # settings, and the socket of its containerd.
    commands = [["mount", "-t", "tmpfs", "tmpfs", path] for path in ("/run", "/opt", "/etc/docker")]
    commands.append(["mkdir", "/run/cgroup"])
    # Each hierarchy is replaced by the new cgroup in it, so Docker can reach nothing above that.
    for mount_point, cgroup in cgroups.items():
        if cgroup is None:
            commands.append(["umount", str(mount_point)])
            continue
        commands += [
            ["mount", "--bind", str(cgroup), "/run/cgroup"],
            ["umount", str(mount_point)],
            ["mount", "--move", "/run/cgroup", str(mount_point)],
            # Under v2, a cgroup with processes of its own cannot hand controllers down.
            ["mkdir", f"{mount_point}/engine"],
            ["sh", "-c", 'echo 1 >"$0"', f"{mount_point}/engine/cgroup.procs"],
        ]
    dockerd = [
        *("dockerd", f"--host={address}", f"--data-root={state}/data", f"--exec-root={state}/exec"),
        *("--bridge=none", "--iptables=false", "--ip-forward=false", "--storage-driver=overlay2"),
        *("--exec-opt=native.cgroupdriver=cgroupfs", "--cgroup-parent=/containers"),
    ]
    return "\n".join([*map(shlex.join, commands), f"{shlex.join(dockerd)} &", "cat <&0 &", "wait -n"])


def _connect(engine: subprocess.Popen[bytes], address: str, log: Path) -> docker.DockerClient:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while engine.poll() is None and time.monotonic() < deadline:
        try:
            # Never from_env() or the default address: those name the host's own engine.
            return docker.DockerClient(base_url=address, version="auto")
        except docker.errors.DockerException:
            time.sleep(0.1)
    raise RigError(f"dockerd did not start:\n{log.read_text(errors='replace')[-4000:]}")


def _import_image(client: docker.DockerClient, rootfs: Path, archive: Path) -> None:
    run_tool("tar", "--create", "--numeric-owner", "--file", archive, "--directory", rootfs, ".")
    # Not by file name: the SDK takes a name that it cannot open for a URL, and has the engine fetch it.
    with archive.open("rb") as stream:
        report = client.api.import_image_from_data(stream, repository=_IMAGE)
    archive.unlink()
    if not client.images.list(_IMAGE):
        raise RigError(f"Docker did not import {rootfs}: {report}")


def _fastest_cli(client: docker.DockerClient, options: list[str]) -> list[str]:
    """Clients differ in start-up time, and Docker should be measured at its best."""
    candidates = (Path(directory, "docker") for directory in [*os.get_exec_path(), "/usr/bin"])
    programs = sorted({str(path.resolve()) for path in candidates if os.access(path, os.X_OK)})
    container = client.containers.create(_IMAGE, ["sleep", "infinity"], network_mode="none")
    container.start()
    seconds: dict[str, list[float]] = {program: [] for program in programs}
    for program in programs * 31:  # They differ by about as much as one run does from the next.
        started = time.perf_counter()
        # A client may have dropped this engine's API version.
        result = subprocess.run([program, *options, "exec", container.id, "true"], capture_output=True)
        seconds[program].append(time.perf_counter() - started if result.returncode == 0 else float("inf"))
    container.remove(force=True)
    return [min(programs, key=lambda program: statistics.median(seconds[program])), *options]
