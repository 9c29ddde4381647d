"""Times a backup and a restore of about 1 GB: `python -m benchmarks.backup`, from the checkout."""

import os
import tempfile
import threading
import time
from pathlib import Path

from crannog import Sandbox
from tests.server.support import Caller, Server, running_server
from tests.support import out, temporary_home

FILL = """
for n in 1 2 3 4 5 6 7 8; do head -c 100M /dev/urandom >large-$n; done
mkdir small && head -c 200M /dev/urandom | split -b 10K -a 4 - small/
"""
DIGEST = "find . -type f | sort | xargs cat | cksum"


def timed(what, work):
    began = time.perf_counter()
    work()
    print(f"{what}: {time.perf_counter() - began:.1f} s")


def longest_wait(call, done):
    longest = 0
    while not done.wait(0.02):
        began = time.perf_counter()
        call()
        longest = max(longest, time.perf_counter() - began)
    return longest


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def main():
    with tempfile.TemporaryDirectory() as scratch, running_server() as server, temporary_home() as state:
        file, sandbox, done = Path(scratch, "file"), server.admin.create(name="full"), threading.Event()
        out(sandbox, FILL)
        digest, memory = out(sandbox, DIGEST), peak_megabytes(server.process.pid)
        os.sync()
        probes = {
            "call": lambda: server.admin.call("GET", "/v1/me"),
            "command": lambda: sandbox.exec(["true"]),
        }
        watchers = [
            threading.Thread(
                target=lambda n=name, c=call: print(f"slowest {n}: {longest_wait(c, done):.3f} s")
            )
            for name, call in probes.items()
        ]
        for watcher in watchers:
            watcher.start()
        timed("backup", lambda: server.admin.cli("backup", file))
        done.set()
        print(f"file: {file.stat().st_size / 1e9:.2f} GB")
        print(f"server's peak memory: {memory} MB before, {peak_megabytes(server.process.pid)} MB after")
        copy = Server(state, [])
        timed(
            "restore",
            lambda: state.cli("backup", "restore", file, "--state", state.path, env=copy.client_env),
        )
        copy.start()
        try:
            assert out(Sandbox.get("full", client=Caller(copy, server.admin.key).client), DIGEST) == digest
        finally:
            copy.stop()


if __name__ == "__main__":
    main()
