"""What depends on the kernel and its cgroups again, on an emulated machine with cgroup v2 and systemd."""

import shlex

import pytest

from tests.rigs.vm import run_in_vm

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2100)]

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
SLEEP = "tests/control/test_sleep.py"
SNAPSHOTS = "tests/control/test_snapshots.py"
# Emulation is some twenty times slower, so the machine runs what depends on its kernel and cgroups.
LIMITS = ["tests/hosts/on_cgroup_v2.py", "tests/providers/native/test_limits.py"]
ISOLATION = "tests/providers/native/test_isolation.py"
AS_ROOT = "limits_are_hard or disk_limit or running_out_of_memory or processes_are_capped"
BRIEFLY = (
    "limits_are_hard or running_out_of_memory or processes_are_capped or seccomp_refuses or every_namespace"
    " or pause_takes_no_cpu or hibernation_keeps_every_file"
)
KERNEL_BOUND = [
    *LIMITS,
    ISOLATION,
    f"{SLEEP}::test_a_pause_takes_no_cpu_and_keeps_processes_and_their_directory",
    f"{SLEEP}::test_a_pause_leaves_a_shells_jobs_as_they_were",
    f"{SLEEP}::test_hibernation_keeps_every_file_and_restarts_what_asked_for_it",
    f"{SLEEP}::test_a_command_cut_off_by_a_stop_raises_whatever_it_exits_with",
    f"{SLEEP}::test_an_open_connection_wakes_a_paused_sandbox_and_can_half_close",
    f"{SLEEP}::test_usage_is_reported_by_size_with_cost_from_a_setting",
    f"{SNAPSHOTS}::test_everything_about_files_survives_a_snapshot_and_a_trip_through_a_file",
    f"{SNAPSHOTS}::test_a_snapshot_of_a_busy_sandbox_is_of_one_instant",
    f"{SNAPSHOTS}::test_diff_lists_changes_since_the_start_or_a_snapshot",
]


@pytest.mark.parametrize(
    ("prefix", "tests"),
    [
        pytest.param("as-tester env", [*KERNEL_BOUND, "-k", BRIEFLY], id="brief"),
        pytest.param("as-tester env", [*KERNEL_BOUND, "-k", f"not ({BRIEFLY})"], id="thorough"),
        pytest.param("env TMPDIR=/mnt/quota", [*LIMITS, "-k", AS_ROOT], id="thorough, as root with quotas"),
    ],
)
def test_on_cgroup_v2_under_systemd(prefix, tests):
    selection = shlex.join([*PYTEST, *tests, "-m", "not slow and not repetitive", "--timeout=600"])
    done = run_in_vm(f"{prefix} python {selection}", timeout=2000)
    assert done.returncode == 0, done.stdout
