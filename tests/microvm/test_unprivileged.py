import sys
from pathlib import Path

import pytest

from tests.rigs.oci import busybox, image
from tests.rigs.ordinary_user import ordinary_user
from tests.rigs.vm_disks import packaged_kernel

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from crannog import Size
from tests.support import out, temporary_home
with temporary_home(CRANNOG_MICROVM_ACCELERATOR="emulation", CRANNOG_MICROVM_KERNEL=sys.argv[1]) as home:
    home.cli("daemon", "start")
    box = home.create(sys.argv[2], provider="microvm", size=Size(cpus=1, memory="64M"))
    out(box, "touch /owned; chown 123:456 /owned", user="root")
    box.pause()
    print(out(box, "id -u; stat -c %u:%g /owned; uname -r"))
"""


def test_an_ordinary_user_boots_the_kernel_as_it_is_packaged():
    with ordinary_user(subordinate_ids=True, devices=[Path("/dev/net/tun")]) as run:
        archive = image(busybox()).layout(run.home / "layout").with_name("image.tar")
        run(["tar", "-C", run.home / "layout", "-cf", archive, "."], check=True)
        done = run([sys.executable, "-c", SCRIPT, packaged_kernel(), archive], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    user, owner, release = done.stdout.split()
    assert (user, owner, "cloud" in release) == ("1000", "123:456", True)
