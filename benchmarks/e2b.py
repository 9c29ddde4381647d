"""Crannog through E2B's client, beside Docker."""

import json
import os

import e2b

from benchmarks.docker_peer import docker_peer
from benchmarks.side_by_side import beside_docker, docker_start, start_container
from benchmarks.timing import expect
from crannog import PoolConfig, SandboxManager
from tests.rigs.debian import debian_rootfs
from tests.support import temporary_home


def e2bs_first_result():
    sandbox = e2b.Sandbox.create()
    expect(sandbox.commands.run("echo hi").stdout, "hi\n")
    return sandbox


def starts(home, peer):
    ours = e2bs_first_result, lambda sandbox: sandbox.kill()
    e2bs_first_result().kill()
    beside_docker("E2B's client: create to first result", 10, ours, docker_start(peer), rounds=15)
    with SandboxManager({"base": PoolConfig(4, 16)}, client=home.client) as manager:
        manager.warm_up()
        beside_docker("The same, from a pool", 10, ours, docker_start(peer), rounds=15)


def commands(peer):
    container, shell = start_container(peer), ["bash", "-l", "-c", "echo hi"]
    with e2b.Sandbox.create() as sandbox:
        beside_docker(
            "E2B's client: a command, in a login shell",
            2,
            lambda: sandbox.commands.run("echo hi"),
            lambda: container.exec_run(shell),
        )


def main():
    with temporary_home() as home:
        os.environ.pop("E2B_DEBUG", None)
        os.environ |= json.loads(home.start().cli("e2b", "env", "--json").stdout)
        with docker_peer(debian_rootfs()) as peer:
            starts(home, peer)
            commands(peer)


if __name__ == "__main__":
    main()
