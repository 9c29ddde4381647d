"""Crannog through E2B's clients: beside Docker, and beside its own SDK, which shows what the adapter adds."""

import json
import os

import e2b
import e2b_code_interpreter

from benchmarks.docker_peer import docker_peer
from benchmarks.side_by_side import compare, docker_start, expect, first_result, medians, start_container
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
    compare("Create to first result", "10x", ours, docker_start(peer))
    with SandboxManager({"base": PoolConfig(4, 16)}, client=home.client) as manager:
        manager.warm_up()
        compare("The same, from a pool", "", ours, docker_start(peer))
    own = lambda: first_result(home), lambda sandbox: sandbox.delete()
    through_e2b, direct = medians(ours, own)
    print(
        f"| Create to first result, beside Crannog's SDK | {through_e2b:.1f} ms | SDK: {direct:.1f} ms | | |"
    )


def commands(peer):
    container, shell = start_container(peer), ["bash", "-l", "-c", "echo hi"]
    with e2b.Sandbox.create() as sandbox:
        compare("A command", "", lambda: sandbox.commands.run("echo hi"), lambda: container.exec_run(shell))


def interpreter():
    with e2b_code_interpreter.Sandbox.create(timeout=900, request_timeout=900) as sandbox:
        sandbox.run_code("1+1")
        run = lambda: sandbox.run_code("1+1"), lambda execution: expect(execution.text, "2")
        took, _ = medians(run, run)
    print(f"| A warm `run_code` of `1+1` | {took:.1f} ms | | | 10 ms |")


def main():
    print("| Through E2B's client | Crannog | Docker | Ratio | Goal |\n|---|---|---|---|---|")
    with temporary_home() as home:
        os.environ.pop("E2B_DEBUG", None)
        os.environ |= json.loads(home.start().cli("e2b", "env", "--json").stdout)
        with docker_peer(debian_rootfs()) as peer:
            starts(home, peer)
            commands(peer)
        interpreter()


if __name__ == "__main__":
    main()
