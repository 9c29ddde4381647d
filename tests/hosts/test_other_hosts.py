"""The core suite again, on the hosts that users have: as an ordinary user, and on cgroup v2 under systemd."""

import os
import shlex
import sys

import pytest

from tests.rigs.debian import debian_rootfs
from tests.rigs.ordinary_user import ordinary_user
from tests.rigs.vm import run_in_vm

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
CORE = ["tests/sdk", "tests/cli", "tests/providers", "tests/images", "tests/daemon", "tests/control"]
SNAPSHOTS = "tests/control/test_snapshots.py"
# With one id, only the ownership of files and processes differs from the run with many.
OWNERSHIP = ["tests/sdk/test_files.py", "tests/providers", "tests/images", SNAPSHOTS]
CARRYING = "tests/profiles/test_profiles.py::test_a_piece_of_work_follows_its_profile_and_keeps_its_files"
# Emulation is some twenty times slower, so the machine runs what depends on its kernel and cgroups.
LIMITS = ["tests/hosts/on_cgroup_v2.py", "tests/providers/native/test_limits.py"]
KERNEL_BOUND = [
    *LIMITS,
    "tests/providers/native/test_isolation.py",
    "tests/control/test_sleep.py",
    f"{SNAPSHOTS}::test_everything_about_files_survives_a_snapshot_and_a_trip_through_a_file",
    f"{SNAPSHOTS}::test_a_snapshot_of_a_busy_sandbox_is_of_one_instant",
    f"{SNAPSHOTS}::test_diff_lists_changes_since_the_start_or_a_snapshot",
]


@pytest.mark.parametrize("subordinate_ids", [True, False], ids=["with subordinate ids", "with one id"])
def test_as_an_ordinary_user(subordinate_ids):
    with ordinary_user(subordinate_ids=subordinate_ids) as run:
        image = run.home / "debian"
        wanted = "not slow"
        if subordinate_ids:
            os.spawnlp(os.P_WAIT, "cp", "cp", "-a", debian_rootfs(), image)
            os.spawnlp(os.P_WAIT, "chown", "chown", "-Rh", f"{run.uid}:{run.uid}", image)
            wanted = "not slow or apt_install or pip_and_npm"
        done = run(
            [sys.executable, *PYTEST, *(CORE if subordinate_ids else OWNERSHIP), CARRYING, "-k", wanted],
            env={"DEBIAN_IMAGE": str(image)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("prefix", "tests"),
    [("as-tester env", KERNEL_BOUND), ("env TMPDIR=/mnt/quota", LIMITS)],
    ids=["as an ordinary user", "as root, with project quotas"],
)
def test_on_cgroup_v2_under_systemd(prefix, tests):
    selection = shlex.join([*PYTEST, *tests, "-m", "not slow and not repetitive", "--timeout=600"])
    done = run_in_vm(f"{prefix} python {selection}", timeout=1100)
    assert done.returncode == 0, done.stdout
