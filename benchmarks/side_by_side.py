"""Crannog beside Docker, through both public SDKs, taking turns, with a quiet gap before every call."""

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
from crannog import AsyncSandbox, PoolConfig, Profile, SandboxManager
from tests.rigs.debian import debian_rootfs
from tests.support import temporary_home

GAP = 0.25
LONG_REST = 6  # Past the time for which a guest keeps a child waiting.
SMALL, LARGE = os.urandom(1024), os.urandom(100 << 20)
ECHO = ["echo", "hi"]


def medians(ours, theirs, rounds=30, gap=GAP):
    """Each side is a function, or a pair of one to time and one to clean up after it."""
    samples = [[], []]
    for _ in range(rounds):
        for side, times in zip((ours, theirs), samples, strict=True):
            work, clean = side if isinstance(side, tuple) else (side, None)
            time.sleep(gap)
            start = time.perf_counter()
            result = work()
            times.append((time.perf_counter() - start) * 1000)
            if clean:
                clean(result)
            del result
    return map(statistics.median, samples)


def compare(name, goal, *sides, **options):
    mine, docker = medians(*sides, **options)
    print(f"| {name} | {mine:.1f} ms | {docker:.0f} ms | {docker / mine:.1f}x | {goal} |", flush=True)


def expect(found, wanted):
    if found != wanted:
        raise SystemExit("An operation gave a wrong result.")


def tar_of(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        entry = tarfile.TarInfo("file")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def start_container(peer):
    return peer.client.containers.run(peer.image, ["sleep", "infinity"], detach=True, network_mode="none")


def first_result(home, image=None):
    sandbox = home.create(image)
    expect(sandbox.exec(ECHO).stdout, "hi\n")
    return sandbox


def docker_start(peer):
    def dockers_first_result():
        container = start_container(peer)
        expect(container.exec_run(ECHO).output, b"hi\n")
        return container

    return dockers_first_result, lambda container: container.remove(force=True)


def pools(home, peer):
    def compare_pool(title, profile):
        def acquired():
            sandbox = manager.acquire()
            expect(sandbox.exec(ECHO).stdout, "hi\n")
            return sandbox

        with SandboxManager({profile: PoolConfig(4, 16)}, client=home.client) as manager:
            manager.warm_up()
            compare(title, "50x", (acquired, lambda sandbox: sandbox.delete()), docker_start(peer))
            expect(manager.metrics()[profile].hit_rate, 1)

    compare_pool("Acquire from a pool to first result", "default")
    Profile.create("slow", setup="sleep 30; head -c 200M /dev/urandom >built", client=home.client)
    compare_pool("The same, with a setup of 30 s", "slow")


def starts(home, peer):
    docker = docker_start(peer)
    first_result(home).delete()
    compare(
        "Create to first result",
        "20x",
        (lambda: first_result(home), lambda sandbox: sandbox.delete()),
        docker,
    )
    rootfs = debian_rootfs()
    first_result(home, rootfs).delete()
    ours = lambda: first_result(home, rootfs), lambda sandbox: sandbox.delete()
    compare("The same, from a directory image", "", ours, docker, rounds=10)


def commands(home, peer):
    sandbox, container = home.create(), start_container(peer)
    echo = lambda: sandbox.exec(ECHO), lambda: container.exec_run(ECHO)
    compare("Exec", "20x", *echo, rounds=60)
    compare(
        "Exec of a shell line",
        "",
        lambda: sandbox.exec("echo hi"),
        lambda: container.exec_run(["bash", "-c", "echo hi"]),
    )
    compare(f"Exec after {LONG_REST} s of rest", "", *echo, rounds=7, gap=LONG_REST / 2)
    ours = [Path(sys.executable).with_name("crannog"), "exec", sandbox.id, "--", "true"]
    compare(
        "`exec` as a whole process",
        "1x",
        lambda: subprocess.run(ours, env=home.env, check=True),
        lambda: subprocess.run([*peer.cli, "exec", container.id, "true"], check=True),
    )
    sandbox.delete()


def files(home, peer):
    for label, content, goal, rounds in (("1 KB", SMALL, "20x", 30), ("100 MB", LARGE, "2x", 7)):
        with home.create() as sandbox:
            transfer(sandbox, start_container(peer), label, content, goal, rounds)


def transfer(sandbox, container, label, content, goal, rounds):
    """Docker is spared the packing and unpacking of its tar streams."""
    archive = tar_of(content)
    ours = lambda: sandbox.files.write("/tmp/file", content), lambda _: sandbox.files.remove("/tmp/file")
    theirs = lambda: container.put_archive("/tmp", archive), lambda _: container.exec_run("rm /tmp/file")
    compare(f"{label} in", goal, ours, theirs, rounds)
    sandbox.files.write("/tmp/file", content)
    container.put_archive("/tmp", archive)
    read = lambda: sandbox.files.read_bytes("/tmp/file"), lambda found: expect(found, content)
    compare(f"{label} out", goal, read, lambda: b"".join(container.get_archive("/tmp/file")[0]), rounds)
    if content is LARGE:
        cat = ["cat", "/tmp/file"]
        ours = lambda: sandbox.exec(cat), lambda result: expect(result.stdout_bytes, content)
        compare(f"{label} of stdout", goal, ours, lambda: container.exec_run(cat), rounds)


def sleep(home, peer):
    """Docker's pause needs the v1 freezer on a hybrid host, so Docker is timed without it."""
    sandbox, container = home.create(), start_container(peer)
    sides = lambda: (sandbox.pause(), sandbox.exec(ECHO)), lambda: container.exec_run(ECHO)
    compare("Pause, wake and exec (Docker: exec alone)", "10x", *sides)

    sandbox.files.write("/tmp/file", LARGE)
    container.put_archive("/tmp", tar_of(LARGE))
    ours = sandbox.snapshot, lambda snapshot: snapshot.delete()
    theirs = lambda: container.commit(pause=False), lambda image: peer.client.images.remove(image.id)
    compare("Snapshot of 100 MB", "3x", ours, theirs, rounds=7, gap=1)

    times = []
    for _ in range(5):
        time.sleep(3)
        start = time.perf_counter()
        forks = sandbox.fork(100)
        times.append(time.perf_counter() - start)
        for fork in forks:
            expect(fork.files.stat("/tmp/file").size, len(LARGE))
            fork.delete()
    print(f"| 100 forks of that ready | {statistics.median(times):.2f} s | | | 2 s |")

    sandbox.exec("head -c 1G /dev/zero > big; mkdir many; cd many; seq 20000 | xargs touch")
    home.client.on_restart = lambda _: None
    sandbox.hibernate()
    wake = lambda: sandbox.exec(ECHO), lambda _: sandbox.hibernate()
    create = lambda: first_result(home), lambda created: created.delete()
    woken, created = medians(wake, create, rounds=20, gap=0.3)
    print(f"| Wake with 1.1 GB, to first result | {woken:.1f} ms | | {woken / created:.2f} creates | 1.5 |")
    sandbox.delete()


def available_memory():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024


def crowd(home, _peer):
    async def answer():
        sandbox = await AsyncSandbox.create(client=home.client)
        expect((await sandbox.exec(ECHO)).stdout, "hi\n")
        return sandbox

    async def burst():
        start = time.perf_counter()
        sandboxes = await asyncio.gather(*(answer() for _ in range(100)))
        took = time.perf_counter() - start
        await asyncio.gather(*(sandbox.delete() for sandbox in sandboxes))
        await asyncio.sleep(3)
        return took

    home.create().delete()
    took = statistics.median(asyncio.run(burst()) for _ in range(5))
    print(f"| 100 created at once all answer | {took:.2f} s | | | 1.5 s |")
    time.sleep(LONG_REST)
    before = available_memory()
    sandboxes = [home.create() for _ in range(1000)]
    for sandbox in sandboxes:
        expect(sandbox.exec(ECHO).stdout, "hi\n")
    time.sleep(LONG_REST)
    each = (before - available_memory()) / 1000 / 2**20
    print(f"| Host memory for each of 1,000 idle | {each:.2f} MB | | | 3 MB |")
    for sandbox in sandboxes:
        sandbox.delete()


PARTS = {part.__name__: part for part in (starts, pools, commands, files, sleep, crowd)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    chosen = parser.parse_args().parts or PARTS
    print("| | Crannog | Docker | Ratio | Goal |\n|---|---|---|---|---|")
    with docker_peer(debian_rootfs()) as peer, temporary_home() as home:
        home.start()
        for name in chosen:
            PARTS[name](home, peer)


if __name__ == "__main__":
    main()
