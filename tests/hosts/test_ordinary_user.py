"""The core suite again, as an ordinary user."""

import os
import sys

import pytest

from tests.rigs.debian import debian_rootfs
from tests.rigs.ordinary_user import ordinary_user

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
BRIEF = ["tests/providers/native/test_isolation.py", "tests/providers/native/test_host_directory.py"]
# With one id, only the ownership of files and processes differs from the run with many.
OWNERSHIP = [
    "tests/sdk/test_files.py",
    "tests/providers/native/test_limits.py",
    *(f"tests/images/test_{name}.py" for name in ("archives", "images", "pulled_images", "workspaces")),
    "tests/control/test_snapshots.py",
]
# Parsers, registries' protocols and the clock are the same for any user.
CORE = [
    "tests/sdk/test_commands.py",
    "tests/sdk/test_sandbox.py",
    "tests/cli/test_terminal.py",
    "tests/cli/test_verbs.py",
    "tests/daemon",
    "tests/control/test_egress.py",
    "tests/control/test_sleep.py",
]
CONTRACT = "tests/providers/test_contract.py"
RESTORING = "tests/projects/test_restore_points.py::test_damage_is_shown_and_undone_after_the_sandbox_is_gone"
CARRYING = "tests/profiles/test_profiles.py::test_a_piece_of_work_follows_its_profile_and_keeps_its_files"


@pytest.mark.parametrize(
    ("subordinate_ids", "tests"),
    [
        pytest.param(True, [*BRIEF, CONTRACT, RESTORING], id="with subordinate ids"),
        pytest.param(False, [*BRIEF, CONTRACT], id="with one id"),
        pytest.param(True, [*OWNERSHIP, *CORE, CARRYING], id="thorough, with subordinate ids"),
        pytest.param(False, [*OWNERSHIP, CARRYING, RESTORING], id="thorough, with one id"),
    ],
)
def test_as_an_ordinary_user(subordinate_ids, tests):
    with ordinary_user(subordinate_ids=subordinate_ids) as run:
        image = run.home / "debian"
        wanted = "not slow"
        if subordinate_ids and CARRYING in tests:
            os.spawnlp(os.P_WAIT, "cp", "cp", "-a", debian_rootfs(), image)
            os.spawnlp(os.P_WAIT, "chown", "chown", "-Rh", f"{run.uid}:{run.uid}", image)
            wanted = "not slow or apt_install or pip_and_npm"
        argv = [sys.executable, *PYTEST, *tests, "-k", wanted]
        done = run(argv, env={"DEBIAN_IMAGE": str(image)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
