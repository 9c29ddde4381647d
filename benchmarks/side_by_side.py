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
from crannog import AsyncSandbox
from tests.rigs.debian import debian_rootfs
from tests.support import temporary_home

GAP = 0.1
LONG_REST = 6  # Past the time for which a guest keeps a child waiting.
SMALL, LARGE = os.urandom(1024), os.urandom(100 << 20)
ECHO = ["echo", "hi"]


def compare(name, goal, ours, theirs, rounds=30, gap=GAP):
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
    mine, docker = map(statistics.median, samples)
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


def starts(home, peer):
    def first_result(image=None):
        sandbox = home.create(image)
        expect(sandbox.exec(ECHO).stdout, "hi\n")
        return sandbox

    def dockers_first_result():
        container = start_container(peer)
        expect(container.exec_run(ECHO).output, b"hi\n")
        return container

    docker = dockers_first_result, lambda container: container.remove(force=True)
    first_result().delete()
    compare("Create to first result", "20x", (first_result, lambda sandbox: sandbox.delete()), docker)
    rootfs = debian_rootfs()
    first_result(rootfs).delete()
    ours = lambda: first_result(rootfs), lambda sandbox: sandbox.delete()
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
    compare(
        f"{label} in",
        goal,
        (
            lambda: sandbox.files.write("/tmp/new", content),
            lambda _: sandbox.exec("rm -f /tmp/file; mv /tmp/new /tmp/file"),
        ),
        (
            lambda: container.put_archive("/tmp", archive),
            lambda _: container.exec_run("mv /tmp/file /tmp/old") and container.exec_run("rm /tmp/old"),
        ),
        rounds,
    )
    container.put_archive("/tmp", archive)
    read = lambda: sandbox.files.read_bytes("/tmp/file"), lambda found: expect(found, content)
    compare(f"{label} out", goal, read, lambda: b"".join(container.get_archive("/tmp/file")[0]), rounds)
    if content is LARGE:
        cat = ["cat", "/tmp/file"]
        ours = lambda: sandbox.exec(cat), lambda result: expect(result.stdout_bytes, content)
        compare(f"{label} of stdout", goal, ours, lambda: container.exec_run(cat), rounds)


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
    print(
        f"| 100 created at once all answer | {statistics.median(asyncio.run(burst()) for _ in range(5)):.2f} s | | | 1.5 s |"
    )
    time.sleep(LONG_REST)
    before = available_memory()
    sandboxes = [home.create() for _ in range(1000)]
    for sandbox in sandboxes:
        expect(sandbox.exec(ECHO).stdout, "hi\n")
    time.sleep(LONG_REST)
    print(
        f"| Host memory for each of 1,000 idle | {(before - available_memory()) / 1000 / 2**20:.2f} MB | | | 3 MB |"
    )
    for sandbox in sandboxes:
        sandbox.delete()


PARTS = {part.__name__: part for part in (starts, commands, files, crowd)}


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
