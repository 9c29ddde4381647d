"""A Kubernetes cluster of one node, in namespaces of its own, with a registry and the shipped manifests.

It has no route to anywhere, and enforces no NetworkPolicy.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from crannog.guest import linux
from crannog.providers.native.cgroups import remove_group
from tests.rigs import oci
from tests.rigs.cache import cached_directory
from tests.rigs.debian import debian_rootfs
from tests.rigs.host import CHECKOUT, DIE_WITH_PARENT, RigError, require_packages, require_root, run_tool
from tests.rigs.kubernetes_node import ADDRESS, write_kubeconfig
from tests.rigs.registry import Registry, docker_registry
from tests.support import eventually

NAMESPACE = "crannog-sandboxes"

_PROGRAMS = ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"]
_LIBRARIES = "usr/local/lib/python{}.{}/dist-packages".format(*sys.version_info)
_LARGE_TOOLS = ("mypy*", "*mypyc*", "ruff*", "libcst*", "obstore*", "psycopg*", "pip", "hypothesis", "*.pth")


class Cluster:
    def __init__(self, directory: Path, registry: Registry) -> None:
        self.directory, self.registry = directory, registry
        debian = (cached_directory("debian-tar", str(debian_rootfs()), _pack_debian) / "tar").read_bytes()
        self.debian = registry.push(oci.image(debian, compression=""), "debian:12")
        self.image = registry.push(oci.image(debian, _crannog_layer(), compression=""), "crannog:test")
        pause = oci.layer(oci.entry("pause", Path(shutil.which("catatonit")).read_bytes(), mode=0o755))
        self.pause = registry.push(oci.image(pause, Entrypoint=["/pause", "-P"]), "pause:1")

    def kubectl(self, *arguments: str | Path) -> str:
        options = (f"--kubeconfig={self.directory}/admin.json", f"--cache-dir={self.directory}/cache")
        return run_tool(_programs() / "kubectl", *options, *arguments)

    def apply(self, *objects: dict) -> None:
        listed = self.directory / "objects.json"
        listed.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        self.kubectl("apply", "-f", listed)

    def pods(self, *options: str, namespace: str = NAMESPACE) -> list[dict]:
        return json.loads(self.kubectl("get", "pods", "-n", namespace, "-o", "json", *options))["items"]

    def kill_container(self, status: dict, signal: str = "KILL") -> None:
        """With all its processes at once, as the kernel does on cgroup v2 when memory runs out."""
        address, name = self.directory / "containerd.sock", status["containerID"].partition("://")[2]
        run_tool("ctr", "-a", address, "-n", "k8s.io", "task", "kill", "-s", signal, name)

    def settings(self, account: str = "crannog") -> dict[str, str]:
        """For a server beside the cluster that has only that ServiceAccount."""
        token = self.kubectl("create", "token", account, "-n", "crannog").strip()
        return {
            "KUBECONFIG": str(write_kubeconfig(self.directory, account, token)),
            "CRANNOG_PROVIDERS": "kubernetes",
            "CRANNOG_KUBERNETES_IMAGE": self.image,
            "CRANNOG_KUBERNETES_DEFAULT_IMAGE": self.debian,
            "CRANNOG_KUBERNETES_OVERCOMMIT": "16",
        }

    def install(self) -> None:
        """As a user would, with an overlay. The server's own pod waits for a volume."""
        shutil.copytree(CHECKOUT / "deploy/kubernetes", self.directory / "overlay/base")
        values = [f"CRANNOG_KUBERNETES_DEFAULT_IMAGE={self.debian}"]
        overlay = {
            "resources": ["base"],
            "images": [{"name": "crannog", "newName": self.image.rpartition(":")[0], "newTag": "test"}],
            "configMapGenerator": [
                {"name": "crannog", "namespace": "crannog", "behavior": "merge", "literals": values}
            ],
        }
        (self.directory / "overlay/kustomization.yaml").write_text(json.dumps(overlay))
        self.kubectl("apply", "-k", self.directory / "overlay")
        eventually(lambda: "default" in self.kubectl("get", "serviceaccounts", "-n", NAMESPACE))


@contextlib.contextmanager
def running_cluster() -> Iterator[Cluster]:
    """Meanwhile this thread, and all that it starts, is in the node's network namespace."""
    require_root("run a kubelet")
    require_packages("containerd", "runc", "containernetworking-plugins", "catatonit", "iproute2", "openssl")
    programs, _ = _programs(), debian_rootfs()  # They need the host's network.
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crannog-cluster-")))
        stack.enter_context(_own_network())
        cluster = Cluster(directory, stack.enter_context(docker_registry(directory)))
        groups = [stack.enter_context(_cgroup(parent / directory.name)) for parent in _own_cgroups()]
        plan = {"directory": directory, "programs": programs, "pause": cluster.pause, "groups": groups}
        unshare = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        node = [sys.executable, "-m", "tests.rigs.kubernetes_node", json.dumps(plan, default=str)]
        process = stack.enter_context(
            subprocess.Popen(
                [*DIE_WITH_PARENT, *unshare, *node],
                cwd=CHECKOUT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        if not process.stdout.readline():
            logs = [f"{log.name}:\n{log.read_text()[-1500:]}" for log in directory.glob("*.log")]
            raise RigError("The cluster did not start.\n" + "\n".join(logs))
        cluster.install()
        yield cluster


def _programs() -> Path:
    def build(prefix: Path) -> None:
        options = ["--quiet", "--yes", "--root-prefix", prefix / "root", "--prefix", prefix / "env"]
        run_tool("micromamba", "create", *options, "-c", "conda-forge", *_PROGRAMS)
        shutil.rmtree(prefix / "root")

    return cached_directory("kubernetes", _PROGRAMS, build) / "env/bin"


def _pack_debian(directory: Path) -> None:
    run_tool("tar", "-cf", directory / "tar", "--numeric-owner", "-C", debian_rootfs(), ".")


def _crannog_layer() -> bytes:
    """This checkout and its dependencies, where Debian's Python finds them."""
    run_tool(sys.executable, "-m", "compileall", "-q", CHECKOUT / "src")
    options = [f"--transform=s,^\\.,{_LIBRARIES},S", *(f"--exclude=./{name}" for name in _LARGE_TOOLS)]
    sources = ["-C", sysconfig.get_path("purelib"), ".", "-C", CHECKOUT / "src", "./crannog"]
    return subprocess.check_output(["tar", "-c", *options, *sources])


@contextlib.contextmanager
def _own_network() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as before:
        linux.syscall("unshare", linux.CLONE_NEWNET)
        try:
            for step in (
                "link set lo up",
                "link add cni0 address 02:00:00:00:00:01 up type bridge",
                f"address add {ADDRESS}/24 dev cni0",
                "address add 10.96.0.1/32 dev lo",  # The API's Service, with no kube-proxy.
            ):
                run_tool("ip", *step.split())
            yield
        finally:
            linux.syscall("setns", before.fileno(), linux.CLONE_NEWNET)


def _own_cgroups() -> Iterator[Path]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount = Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified")
        if not os.path.isdir(mount):
            raise RigError("This rig needs a host with hybrid cgroups.")
        yield mount / path.lstrip("/")


@contextlib.contextmanager
def _cgroup(group: Path) -> Iterator[Path]:
    group.mkdir()
    try:
        for inherited in (group / "cpuset.cpus", group / "cpuset.mems"):
            if inherited.exists():
                inherited.write_text((group.parent / inherited.name).read_text())
        yield group
    finally:
        for folder, _, _ in os.walk(group, topdown=False):
            remove_group(folder)
