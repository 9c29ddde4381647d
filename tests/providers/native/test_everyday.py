"""What works on a plain Linux machine works in a sandbox."""

import os

import pytest

from crannog import Size
from crannog.guest.linux import read_file
from crannog.guest.watch import Watcher
from crannog.images.node_headers import cache_headers
from tests.support import out


def test_localhost_has_both_addresses_and_the_hostname_is_its_own(sandbox):
    script = """
import socket
server = socket.create_server(("::1", 0), family=socket.AF_INET6)
print(socket.create_connection(("localhost", server.getsockname()[1])).getpeername()[0])
"""
    assert out(sandbox, ["python", "-c", script]) == "::1"
    assert out(sandbox, "hostname -f; hostname -i").split() == ["sandbox", "127.0.0.1"]


def test_the_time_zone_is_set(sandbox):
    assert out(sandbox, "cat /etc/timezone; readlink /etc/localtime; date +%Z").split() == [
        "Etc/UTC",
        "/usr/share/zoneinfo/Etc/UTC",
        "UTC",
    ]


def test_sudo_takes_joined_options_and_a_login_starts_at_home(sandbox):
    script = "sudo -niu user sh -c 'echo $USER $PWD \"$1\"' - 'a  $b'; echo pwd | sudo -iuuser; sudo -nl"
    assert out(sandbox, script).splitlines() == [
        "user /home/user a  $b",
        "/home/user",
        "    (ALL : ALL) NOPASSWD: ALL",
    ]
    assert out(sandbox, "sudo -iu user A=1 printenv A; echo pwd | sudo -s").split() == ["1", "/workspace"]
    assert "-X is not supported" in sandbox.exec("sudo -nX true").stderr


def test_root_can_su_and_nobody_else_can(sandbox, offers):
    assert not sandbox.exec("su -c true").success
    if offers["users"]:
        script = "sudo su - user -c 'id -un; pwd; which python'; sudo runuser -u nobody -- id -un"
        assert out(sandbox, script).split() == ["user", "/home/user", "/usr/local/bin/python", "nobody"]


@pytest.mark.slow
def test_a_node_addon_builds_with_no_download(home):
    sandbox = home.create(network="deny-all")
    sandbox.files.write("package.json", '{"name": "addon", "scripts": {"install": "node-gyp rebuild"}}')
    sandbox.files.write("binding.gyp", '{"targets": [{"target_name": "addon", "sources": ["addon.c"]}]}')
    sandbox.files.write(
        "addon.c",
        "#include <node_api.h>\nNAPI_MODULE_INIT() { napi_create_int32(env, 42, &exports); return exports; }",
    )
    assert out(sandbox, "npm run install >&2 && node -p 'require(\"./build/Release/addon\")'") == "42"


def test_python_config_names_the_headers_of_the_sandboxs_python(sandbox):
    headers = out(sandbox, ["python", "-c", "import sysconfig; print(sysconfig.get_path('include'))"])
    assert out(sandbox, "python3-config --includes").split()[0] == f"-I{headers}"


def test_the_hosts_cgroups_that_java_seeks_are_listed_and_covered(home, offers):
    sandbox = home.create(size=Size(memory="1G"))
    listed = out(sandbox, "awk '$3 == \"cgroup\" {print $4}' /proc/mounts").replace(",", " ").split()
    if "memory" in listed:  # It is cgroup v1.
        assert {"cpu", "cpuacct", "cpuset"} <= set(listed)
        assert out(sandbox, "ls /sys/fs/cgroup").split() == ["cpu", "memory", "pids"]
    else:
        assert not listed or not offers["memory limit"]


def test_a_watch_ends_when_its_directory_is_renamed(sandbox):
    sandbox.files.mkdir("watched/inner")
    with sandbox.files.watch("watched") as changes:
        out(sandbox, "mv watched renamed; touch renamed/new renamed/inner/new")
        assert list(changes) == []


def test_a_watch_lets_go_of_directories_that_leave(tmp_path):
    (tmp_path / "top/leaves/inner").mkdir(parents=True)
    watcher = Watcher(recursive=True)
    watcher.add(str(tmp_path / "top"))
    (tmp_path / "top/leaves").rename(tmp_path / "left")
    watcher.read()
    held = read_file(f"/proc/self/fdinfo/{watcher.descriptor}").count("inotify wd:")
    os.close(watcher.descriptor)
    assert held == 1


def test_an_images_node_headers_are_cached_under_their_version_once(tmp_path):
    (headers := tmp_path / "include").mkdir()
    parts = {"MAJOR": 22, "MINOR": 1, "PATCH": 0}
    (headers / "node_version.h").write_text(
        "".join(f"#define NODE_{n}_VERSION {v}\n" for n, v in parts.items())
    )
    assert str(tmp_path / ".cache") in cache_headers(str(headers), str(tmp_path))
    assert (tmp_path / ".cache/node-gyp/22.1.0/include/node").readlink() == headers
    assert cache_headers(str(headers), str(tmp_path)) == []
