"""One boot, as an ordinary user, of the kernel as it is packaged, with an OCI image that has no Python."""

import sys
from pathlib import Path

import pytest

from crannog import Size
from tests.rigs.oci import busybox, image
from tests.rigs.ordinary_user import ordinary_user
from tests.rigs.vm_disks import packaged_kernel
from tests.support import out, temporary_home

pytestmark = pytest.mark.slow


def test_an_ordinary_users_machine_has_owners_and_limits():
    with ordinary_user(subordinate_ids=True, devices=[Path("/dev/net/tun")]) as run:
        archive = image(busybox()).layout(run.home / "layout").with_name("image.tar")
        run(["tar", "-C", run.home / "layout", "-cf", archive, "."], check=True)
        argv = [sys.executable, "-m", "tests.microvm.test_unprivileged", packaged_kernel(), archive]
        done = run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "alive\n"), done.stderr


def as_the_user(kernel, archive):
    with temporary_home(CRANNOG_MICROVM_ACCELERATOR="emulation", CRANNOG_MICROVM_KERNEL=kernel) as home:
        home.cli("daemon", "start")
        box = home.create(archive, provider="microvm", size=Size(cpus=1, memory="64M", pids=16, disk="16M"))
        out(box, "touch /owned; chown 123:456 /owned", user="root")
        box.pause()
        assert out(box, "id -u; stat -c %u:%g /owned").split() == ["1000", "123:456"]

        forker = box.spawn("(for i in $(seq 40); do sleep 999 & done); exec sleep 999")
        assert any("fork" in event.data for event in forker.output())
        forker.kill()
        forker.wait()

        writer = box.exec("for i in $(seq 40); do dd if=/dev/zero bs=1M count=2 >>big; done; sleep 200")
        assert writer.reason == "out_of_disk", writer
        print(out(box, "rm big; echo alive"))


if __name__ == "__main__":
    as_the_user(*sys.argv[1:])
