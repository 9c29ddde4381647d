"""Run only in the virtual machine: it must really offer what the other tests are sent there to meet."""

import os
from pathlib import Path


def test_the_limits_are_hard_and_sandboxes_live_in_a_scope_of_their_own(home, sandbox, offers):
    assert all(offers[name] for name in ("users", "cpu limit", "memory limit", "pids limit"))
    assert offers["disk limit"] == (os.geteuid() == 0)
    guest, daemon = (
        Path(f"/proc/{pid}/cgroup").read_text() for pid in (home.note(sandbox)["pid"], home.daemon_pid())
    )
    assert ".scope/crannog-" in guest
    assert guest.partition(".scope")[0] not in daemon
    assert sandbox.exec("cat /proc/self/cgroup /sys/fs/cgroup/memory.max").stdout.split() == [
        "0::/",
        str(4 << 30),
    ]
