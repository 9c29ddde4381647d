import os
import re
import shutil
import subprocess

import pytest

import crannog
from tests.rigs.debian import debian_rootfs
from tests.support import out


@pytest.fixture
def tiny(tmp_path):
    """A root file system with `cat` and no shell, Python or /etc."""
    root, cat = tmp_path / "tiny", shutil.which("cat")
    for path in [cat, *re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", cat], text=True))]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "greeting").write_text("one")
    return root


def test_a_directory_with_no_shell_or_python_works(home, tiny):
    sandbox = home.create(tiny)
    sandbox.files.write("file", "text")
    assert out(sandbox, ["cat", "/greeting", "file"]) == "onetext"
    with pytest.raises(crannog.CommandError, match="no shell"):
        sandbox.exec("cat file")


def test_a_changed_directory_is_never_served_stale_and_running_sandboxes_keep_theirs(home, tiny):
    first = home.create(tiny)
    (tiny / "greeting").write_text("two")
    assert (home.create(tiny).files.read_text("/greeting"), first.files.read_text("/greeting")) == (
        "two",
        "one",
    )


def test_an_images_links_do_not_lead_to_the_host(home, tiny, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (tiny / "proc").symlink_to(outside)
    (tiny / "etc").mkdir()
    (tiny / "etc/resolv.conf").symlink_to(outside / "planted")
    assert "nameserver" in home.create(tiny).files.read_text("/etc/resolv.conf")
    assert list(outside.iterdir()) == []


def test_apt_says_that_it_needs_a_real_image(sandbox):
    result = sandbox.exec("sudo apt install jq")
    assert (result.exit_code, "--image" in result.stderr) == (100, True)


@pytest.mark.slow
def test_sudo_apt_install_works_in_debian(home, offers, tmp_path):
    # An ordinary user is given a copy that they can read.
    sandbox = home.create(os.environ.get("DEBIAN_IMAGE") or debian_rootfs(), mounts=tmp_path)
    assert offers["users"]
    out(sandbox, "sudo apt update && sudo apt install -y --no-install-recommends jq openssh-client")
    assert out(sandbox, "echo '{\"a\": 1}' | jq .a") == "1"
    assert out(
        sandbox, "stat -c '%U %G %a' /usr/bin/ssh-agent /var/cache/apt/archives/partial"
    ).splitlines() == [
        "root _ssh 2755",
        "_apt root 700",
    ]
