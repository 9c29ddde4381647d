import os
import sys
from pathlib import Path

import pytest

from crannog.providers.native import cgroups
from tests.rigs.oci import busybox, image
from tests.rigs.ordinary_user import ordinary_user

pytestmark = pytest.mark.slow

SCRIPT = """
from tests.support import out, temporary_home

with temporary_home() as home:
    sandbox = home.start().create("{image}", provider="gvisor")
    sleeper = sandbox.spawn(["sleep", "1000"])
    out(sandbox, "echo root >/etc/own", user="root")
    (clone,) = sandbox.fork(memory=True)
    print(out(clone, "cat /etc/own"), clone.process(sleeper.id).info().exit_code, sleeper.info().exit_code)
"""


@pytest.fixture
def groups():
    """Beneath this process's own, as a login session would have them."""
    parents = cgroups.prepare(f"crannog-user-{os.getpid()}", 4 << 30, 20000)
    try:
        for parent in parents:
            os.mkdir(f"{parent.path}/session")
        yield [Path(parent.path, "session") for parent in parents]
    finally:
        for parent in parents:
            cgroups.remove_group(parent.path)


def test_it_needs_cgroups_and_then_keeps_memory_too(groups, tmp_path):
    archive = tmp_path / "image"
    image(busybox()).layout(archive)
    with ordinary_user(subordinate_ids=True, share=[archive]) as run:
        argv = [sys.executable, "-c", SCRIPT.format(image=archive)]
        assert "need cgroups" in run(argv, capture_output=True, text=True).stderr
        for group in groups:
            for path in (group, *group.iterdir()):
                os.chown(path, run.uid, run.uid)

        def join():
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        done = run(argv, capture_output=True, text=True, preexec_fn=join)
    assert done.stdout == "root None None\n", done.stderr
