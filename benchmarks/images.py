"""Pulls beside Docker's, from one registry on loopback, and creates from a small and a large image."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.docker_peer import docker_peer
from benchmarks.side_by_side import beside_docker
from benchmarks.table import compare, within
from benchmarks.timing import first_result
from crannog import Image
from crannog.model.units import format_bytes
from tests.rigs.debian import debian_rootfs
from tests.rigs.host import run_tool
from tests.rigs.oci import busybox, image
from tests.rigs.ordinary_user import setns
from tests.rigs.registry import docker_registry
from tests.support import eventually, temporary_home

CRANNOG = Path(sys.executable).with_name("crannog")
COPIES = 4  # Of Debian, each in a layer of its own, on top of Debian.


def debian_layer(prefix="."):
    argv = ["tar", "-c", "--numeric-owner", f"--transform=s,^\\.,{prefix},S", "-C", debian_rootfs(), "."]
    return subprocess.check_output(argv)


def pull(home, peer, label, name, rounds):
    """Both as whole commands, onto a disk that has nothing of the image and nothing left to write."""

    def forget_ours(_):
        Image.get(name, client=home.client).delete()
        eventually(lambda: not os.listdir(home.path / "layers"))
        os.sync()

    def forget_theirs(_):
        peer.client.images.remove(name)
        os.sync()

    def ours():
        subprocess.run([CRANNOG, "image", "pull", name], env=home.env, check=True, capture_output=True)

    def theirs():
        subprocess.run([*peer.cli, "pull", name], check=True, capture_output=True)

    ours()
    size = format_bytes(Image.get(name, client=home.client).info.size)
    forget_ours(None)
    beside_docker(f"Pull of {label}, {size}", 1, (ours, forget_ours), (theirs, forget_theirs), rounds=rounds)


def main():
    with docker_peer(debian_rootfs()) as peer, tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        peer.client.images.remove(peer.image)  # Or Docker might have a layer already.
        with peer.network.open() as namespace:
            setns(namespace.fileno())
        run_tool("ip", "link", "set", "lo", "up")
        settings = {"DOCKER_CONFIG": scratch}
        with docker_registry(Path(scratch)) as registry, temporary_home("/var/tmp", **settings) as home:
            os.environ.update(settings)
            debian, copies = debian_layer(), [debian_layer(f"./opt/{number}") for number in range(COPIES)]
            small, medium, large = (
                registry.push(image(*layers)) for layers in ([busybox()], [debian], [debian, *copies])
            )
            home.start()
            pull(home, peer, "BusyBox", small, 5)
            pull(home, peer, "Debian in one layer", medium, 3)
            pull(home, peer, f"{COPIES + 1} layers", large, 1)
            slow, quick = (first_result(home.client, image=name) for name in (large, small))
            compare("Create to first result from that", slow, "from BusyBox", quick, within(1.2))


if __name__ == "__main__":
    main()
