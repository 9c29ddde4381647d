"""Crannog beside Docker, through both public SDKs."""

import argparse
import asyncio
import io
import os
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from benchmarks.docker_peer import docker_peer
from benchmarks.table import compare, faster, row, under, within
from benchmarks.timing import ECHO, LARGE, answered, async_answered, expect, first_result
from crannog import AsyncSandbox, PoolConfig, Profile, Sandbox, SandboxManager
from tests.rigs.debian import debian_rootfs
from tests.support import temporary_home

LONG_REST = 6  # Past the time for which a guest keeps a child waiting.
SMALL = os.urandom(1024)


def beside_docker(name, times, ours, theirs, **timing):
    compare(name, ours, "Docker", theirs, faster(times), **timing)


def tar_of(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        entry = tarfile.TarInfo("file")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def start_container(peer):
    return peer.client.containers.run(peer.image, ["sleep", "infinity"], detach=True, network_mode="none")


def docker_start(peer):
    def dockers_first_result():
        container = start_container(peer)
        expect(container.exec_run(ECHO).output, b"hi\n")
        return container

    return dockers_first_result, lambda container: container.remove(force=True)


def pools(home, peer):
    Profile.create("built", setup="head -c 200M /dev/urandom >built", client=home.client)
    with SandboxManager({"built": PoolConfig(4, 16)}, client=home.client) as manager:
        manager.warm_up()
        ours = lambda: answered(manager.acquire()), Sandbox.delete
        beside_docker("Acquire from a pool to first result", 50, ours, docker_start(peer))
        expect(manager.metrics()["built"].hit_rate, 1)


def starts(home, peer):
    docker = docker_start(peer)
    beside_docker("Create to first result", 20, first_result(home.client), docker)
    ours = first_result(home.client, image=debian_rootfs())
    beside_docker("The same, from a directory image", 2, ours, docker, rounds=7)


def commands(home, peer):
    sandbox, container = home.create(), start_container(peer)
    echo = lambda: sandbox.exec(ECHO), lambda: container.exec_run(ECHO)
    beside_docker("Exec", 20, *echo, rounds=30)
    beside_docker(f"Exec after {LONG_REST} s of rest", 2, *echo, rounds=3, gap=LONG_REST / 2)
    ours = [Path(sys.executable).with_name("crannog"), "exec", sandbox.id, "--", "true"]
    beside_docker(
        "`crannog exec` as a whole process",
        1,
        lambda: subprocess.run(ours, env=home.env, check=True),
        lambda: subprocess.run([*peer.cli, "exec", container.id, "true"], check=True),
    )
    sandbox.delete()


def files(home, peer):
    for label, content, goal, rounds in (("1 KB", SMALL, 20, 20), ("100 MB", LARGE, 2, 7)):
        with home.create() as sandbox:
            transfer(sandbox, start_container(peer), label, content, goal, rounds)


def transfer(sandbox, container, label, content, goal, rounds):
    """Docker is spared the packing and unpacking of its tar streams."""
    archive = tar_of(content)
    ours = lambda: sandbox.files.write("/tmp/file", content), lambda _: sandbox.files.remove("/tmp/file")
    theirs = lambda: container.put_archive("/tmp", archive), lambda _: container.exec_run("rm /tmp/file")
    beside_docker(f"{label} in", goal, ours, theirs, rounds=rounds)
    sandbox.files.write("/tmp/file", content)
    container.put_archive("/tmp", archive)
    read = lambda: sandbox.files.read_bytes("/tmp/file"), lambda found: expect(found, content)
    beside_docker(
        f"{label} out", goal, read, lambda: b"".join(container.get_archive("/tmp/file")[0]), rounds=rounds
    )
    if content is LARGE:
        cat = ["cat", "/tmp/file"]
        ours = lambda: sandbox.exec(cat), lambda result: expect(result.stdout_bytes, content)
        beside_docker(f"{label} of stdout", goal, ours, lambda: container.exec_run(cat), rounds=rounds)


def sleep(home, peer):
    """Docker's pause needs the v1 freezer on a hybrid host, so Docker is timed without it."""
    sandbox, container = home.create(), start_container(peer)
    sides = lambda: (sandbox.pause(), sandbox.exec(ECHO)), lambda: container.exec_run(ECHO)
    beside_docker("Pause, wake and exec (Docker: exec alone)", 10, *sides)

    sandbox.files.write("/tmp/file", LARGE)
    container.put_archive("/tmp", tar_of(LARGE))
    ours = sandbox.snapshot, lambda snapshot: snapshot.delete()
    theirs = lambda: container.commit(pause=False), lambda image: peer.client.images.remove(image.id)
    beside_docker("Snapshot of 100 MB", 3, ours, theirs, rounds=5, gap=1)

    times = []
    for _ in range(3):
        time.sleep(3)
        start = time.perf_counter()
        forks = sandbox.fork(100)
        times.append(time.perf_counter() - start)
        for fork in forks:
            expect(fork.files.stat("/tmp/file").size, len(LARGE))
            fork.delete()
    row("100 forks of that ready", statistics.median(times) * 1000, goal=under(2000))

    sandbox.exec("head -c 1G /dev/zero > big; mkdir many; cd many; seq 20000 | xargs touch")
    home.client.on_restart = lambda _: None
    sandbox.hibernate()
    wake = lambda: sandbox.exec(ECHO), lambda _: sandbox.hibernate()
    compare("Wake with 1.1 GB, to first result", wake, "a create", first_result(home.client), within(1.5))
    sandbox.delete()


def available_memory():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024


def crowd(home, _peer):
    async def answer():
        return await async_answered(await AsyncSandbox.create(client=home.client))

    async def burst():
        start = time.perf_counter()
        sandboxes = await asyncio.gather(*(answer() for _ in range(100)))
        took = time.perf_counter() - start
        await asyncio.gather(*(sandbox.delete() for sandbox in sandboxes))
        await asyncio.sleep(3)
        return took

    home.create().delete()
    took = statistics.median(asyncio.run(burst()) for _ in range(3))
    row("100 created at once all answer", took * 1000, goal=under(1500))
    time.sleep(LONG_REST)
    before = available_memory()
    sandboxes = [home.create() for _ in range(1000)]
    for sandbox in sandboxes:
        answered(sandbox)
    time.sleep(LONG_REST)
    each = (before - available_memory()) / 1000 / 2**20
    row("Host memory for each of 1,000 idle", each, goal=under(3, "MB"), unit="MB")
    for sandbox in sandboxes:
        sandbox.delete()


PARTS = {part.__name__: part for part in (starts, pools, commands, files, sleep, crowd)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    chosen = parser.parse_args().parts or PARTS
    with docker_peer(debian_rootfs()) as peer, temporary_home() as home:
        home.start()
        for name in chosen:
            PARTS[name](home, peer)


if __name__ == "__main__":
    main()
