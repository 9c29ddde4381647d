"""Pulls beside Docker's, from one registry on loopback, and creates from a small and a large image."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.docker_peer import docker_peer
from benchmarks.side_by_side import compare, first_result, medians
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
    compare(f"Pull {label}, {size}", "1x", (ours, forget_ours), (theirs, forget_theirs), rounds)


def creates(home, label, small, large):
    def side(name):
        return lambda: first_result(home, name), lambda sandbox: sandbox.delete()

    for name in (small, large):
        first_result(home, name).delete()
    time.sleep(1)
    quick, slow = medians(side(small), side(large), rounds=40)
    ratio = f"{slow / quick:.2f} of {quick:.1f} ms"
    print(f"| Create to first result, {label} against BusyBox | {slow:.1f} ms | | {ratio} | 1 |", flush=True)


def main():
    print("| | Crannog | Docker | Ratio | Goal |\n|---|---|---|---|---|")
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
            pull(home, peer, "BusyBox", small, 9)
            pull(home, peer, "Debian in one layer", medium, 5)
            pull(home, peer, f"{COPIES + 1} layers", large, 3)
            creates(home, "Debian", small, medium)
            creates(home, f"{COPIES + 1} layers", small, large)


if __name__ == "__main__":
    main()
