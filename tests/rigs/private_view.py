"""PID 1 of the ordinary user's namespaces: mounts its view of the host, then holds it until stdin closes.

Its argument is JSON: `hide`, directories to cover with empty ones, and `bind`, pairs of source and target.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path


def mount_view(hide: list[str], bind: list[tuple[str, str]]) -> None:
    # Opened first, since most sources are about to be hidden.
    sources = [(os.open(source, os.O_PATH), Path(source).is_dir(), Path(target)) for source, target in bind]
    for directory in hide:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", directory], check=True)
    for descriptor, is_directory, target in sources:
        (target if is_directory else target.parent).mkdir(parents=True, exist_ok=True)
        if not target.exists():
            target.touch()
        argv = ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{descriptor}", target]
        subprocess.run(argv, pass_fds=[descriptor], check=True)


if __name__ == "__main__":
    os.umask(0o022)
    mount_view(**json.loads(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans for us.
    print("ready", flush=True)
    sys.stdin.read()
