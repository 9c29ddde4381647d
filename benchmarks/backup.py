"""A backup and a restore of a server with one running sandbox of 1 GB, in 20,488 files."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.processes import memory_of
from benchmarks.table import row
from benchmarks.timing import timed
from crannog import Sandbox
from tests.server.support import Caller, Server, running_server
from tests.support import out, temporary_home

FILL = """
for n in 1 2 3 4 5 6 7 8; do head -c 100M /dev/urandom >large-$n; done
mkdir small && head -c 200M /dev/urandom | split -b 10K -a 4 - small/
"""
DIGEST = "find . -type f | sort | xargs cat | cksum"


def longest_wait(call, done):
    waits = [0]
    while not done.wait(0.02):
        waits.append(timed(call))
    return max(waits)


def peak_megabytes(pid):
    return memory_of(pid, "VmHWM") >> 20


def main():
    with tempfile.TemporaryDirectory() as scratch, running_server() as server, temporary_home() as state:
        file, sandbox, done = Path(scratch, "file"), server.admin.create(name="full"), threading.Event()
        out(sandbox, FILL)
        digest, memory = out(sandbox, DIGEST), peak_megabytes(server.process.pid)
        os.sync()
        with ThreadPoolExecutor() as threads:
            call = threads.submit(longest_wait, lambda: server.admin.call("GET", "/v1/me"), done)
            command = threads.submit(longest_wait, lambda: sandbox.exec(["true"]), done)
            try:
                row("Backup of 1 GB in 20,488 files", timed(lambda: server.admin.cli("backup", file)))
            finally:
                done.set()
        row("The longest wait of a command in that sandbox", command.result())
        row("The longest wait of any other call", call.result())
        row("Growth of the server's peak memory", peak_megabytes(server.process.pid) - memory, unit="MB")
        copy, restore = Server(state, []), ("backup", "restore", file, "--state", state.path)
        row("Restore of that backup", timed(lambda: state.cli(*restore, env=copy.client_env)))
        copy.start()
        try:
            assert out(Sandbox.get("full", client=Caller(copy, server.admin.key).client), DIGEST) == digest
        finally:
            copy.stop()


if __name__ == "__main__":
    main()
