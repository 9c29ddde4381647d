"""What a sandbox can see and do, checked from inside by its most powerful user."""

import errno
import json
import os
import socket
from pathlib import Path

import pytest

import crannog
from crannog.guest.syscall_numbers import NUMBERS
from tests.support import out

CALL = """
import ctypes, json, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    ctypes.set_errno(0)
    return ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, arguments)) < 0 else 0
print(json.dumps({name: call(*arguments) for name, arguments in json.load(sys.stdin).items()}))
"""


def errors_of(sandbox, calls):
    return json.loads(out(sandbox, ["sudo", "python", "-c", CALL], stdin=json.dumps(calls)))


def test_host_files_are_out_of_reach(home, sandbox, tmp_path):
    (tmp_path / "secret").write_text("x")
    hidden = [
        tmp_path,
        home.path,
        Path.cwd(),
        "/etc/shadow",
        "/etc/ssh",
        "/var/lib/dpkg",
        "/usr/local/etc",
        "/boot",
    ]
    assert (
        out(sandbox, ["sudo", "sh", "-c", 'for p; do [ -e "$p" ] && echo "$p"; done; true', "-", *hidden])
        == ""
    )
    assert out(sandbox, "ls -A /workspace /tmp /dev/shm | grep -v : || true") == ""
    assert "Read-only" in sandbox.exec("sudo touch /usr/bin/x /.crannog/x").stderr
    assert set(out(sandbox, "ls /dev").split()) == {
        *(
            "fd",
            "full",
            "null",
            "ptmx",
            "pts",
            "random",
            "shm",
            "stderr",
            "stdin",
            "stdout",
            "tty",
            "urandom",
            "zero",
        )
    }


def test_the_hosts_python_comes_without_the_hosts_packages(sandbox):
    assert sandbox.exec("python -c 'import crannog'").exit_code == 1
    assert out(sandbox, "python -c 'import sys, ssl, sqlite3; print(sys.prefix)'") == "/usr/local"


def test_every_namespace_is_its_own(home, sandbox):
    other = home.create()
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        link = f"/proc/self/ns/{kind}"
        holder = other.spawn(["sh", "-c", f"readlink {link}; cat"])
        theirs = next(holder.output()).data.strip()
        assert len({os.readlink(link), theirs, out(sandbox, ["readlink", link])}) == 3


def test_sandbox_root_is_not_host_root(home, sandbox):
    process = sandbox.spawn("sudo sleep 999")
    status = Path(f"/proc/{home.note(sandbox)['pid']}/status").read_text()
    assert "0" not in status.split("Uid:")[1].split("\n")[0].split()
    assert out(sandbox, "stat -c %u /usr/bin/env") == "65534"
    process.kill()


def test_no_variable_or_descriptor_is_inherited(home):
    home.create(env={"OF_ANOTHER": "sandbox"})
    sandbox = home.create()
    names = {line.partition("=")[0] for line in out(sandbox, ["env"]).splitlines()}
    assert names == {
        *(
            "GIT_SSL_CAINFO",
            "HOME",
            "USER",
            "LOGNAME",
            "SHELL",
            "PATH",
            "LANG",
            "PIP_CONFIG_FILE",
            "NPM_CONFIG_GLOBALCONFIG",
        ),
        *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    }
    for _ in range(2):  # From a new child, and from one that waited.
        assert out(sandbox, ["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]
        sandbox.files.write("x", "")
    assert "s3cret" not in sandbox.exec("sudo cat /proc/*/environ /proc/*/cmdline").stdout
    assert out(sandbox, "tr -d '\\0' < /proc/1/cmdline") == "crannog-guest"


def test_host_sockets_are_out_of_reach(sandbox):
    name = f"\0crannog-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        script = (
            "import socket\n"
            f"print(socket.socket().connect_ex({tcp.getsockname()!r}))\n"
            f"print(socket.socket(socket.AF_UNIX).connect_ex({name!r}))\n"
            "print(*[name for _, name in socket.if_nameindex()])"
        )
        assert out(sandbox, ["python", "-c", script]).split() == [str(errno.ECONNREFUSED)] * 2 + ["lo"]


def test_sandboxes_do_not_see_each_other(home):
    first, second = home.create(), home.create()
    first.exec("echo x | tee /tmp/mine /dev/shm/mine /usr/local/mine ~/mine; ipcmk -M 4096")
    server = first.spawn("python -u -m http.server 80")
    next(server.output())
    assert second.exec("ls /tmp/mine /dev/shm/mine /usr/local/mine ~/mine").stdout == ""
    assert "http.server" not in out(second, "ps ax")
    assert "0x" not in out(second, "ipcs -m")
    assert [box.exec("curl -s localhost").exit_code for box in (first, second)] == [0, 7]


def test_the_guests_memory_and_descriptors_are_out_of_reach(sandbox):
    for path in ("mem", "environ", "maps", "fd/3", "root/etc/passwd", "exe"):
        assert "Permission denied" in sandbox.exec(f"sudo head -c 1 /proc/1/{path}").stderr
    assert errors_of(sandbox, {"attach": [NUMBERS["ptrace"], 16, 1, 0, 0]}) == {"attach": errno.EPERM}
    sandbox.exec("ln -s /proc/self/mem mem; ln -s /proc/self/maps maps; ln -s /proc/self/fd fd")
    for path in ("mem", "maps", "/proc/1/mem", *(f"fd/{number}" for number in range(3, 20))):
        with pytest.raises(crannog.CrannogError):
            sandbox.files.read_bytes(path)


def test_the_hosts_interpreter_is_reached_only_read_only(home, sandbox):
    assert os.statvfs(f"/proc/{home.note(sandbox)['pid']}/exe").f_flag & os.ST_RDONLY


def test_the_guest_cannot_be_ended_or_starved_from_inside(sandbox):
    sandbox.exec("for signal in $(seq 64); do sudo kill -$signal 1; kill -$signal 1; done")
    assert not sandbox.exec("sudo prlimit --pid 1 --nofile=3:3").success
    assert not sandbox.exec("sudo renice -n 19 -p 1").success
    sandbox.exec("sudo kill -9 -1")
    assert out(sandbox, "echo alive") == "alive"


def test_workloads_never_hold_dangerous_capabilities(sandbox):
    status = dict(
        line.split(":\t") for line in out(sandbox, "grep -E '^(Cap|Seccomp:)' /proc/self/status").splitlines()
    )
    assert (int(status["CapEff"], 16), status["Seccomp"]) == (0, "2")
    net_admin, net_raw, sys_module, sys_ptrace, sys_admin, mknod = 12, 13, 16, 19, 21, 27
    for capability in (net_admin, net_raw, sys_module, sys_ptrace, sys_admin, mknod):
        assert not int(status["CapBnd"], 16) >> capability & 1


def test_seccomp_refuses_what_it_should(sandbox):
    refused = (
        "mount umount2 pivot_root setns bpf keyctl add_key perf_event_open init_module fsopen userfaultfd"
    )
    new_user = 0x10000000
    calls = {name: [NUMBERS[name], -1, 0, 0, 0, 0] for name in refused.split()}
    calls |= {
        "unshare": [NUMBERS["unshare"], new_user],
        "clone": [NUMBERS["clone"], new_user | 17, 0, 0, 0, 0],
    }
    assert errors_of(sandbox, calls) == dict.fromkeys(calls, errno.EPERM)
    absent = {name: [NUMBERS[name], 0, 0] for name in ("clone3", "io_uring_setup")} | {"future": [999]}
    assert errors_of(sandbox, absent) == dict.fromkeys(absent, errno.ENOSYS)
    families = {
        name: [NUMBERS["socket"], number, 1, 0]
        for name, number in {"packet": 17, "alg": 38, "vsock": 40}.items()
    }
    assert errors_of(sandbox, families) == dict.fromkeys(families, errno.EAFNOSUPPORT)


def test_kernel_settings_and_limits_are_read_only(sandbox):
    listing = (
        "find /proc/sys /proc/sysrq-trigger /sys/fs/cgroup /sys/kernel -type f -writable 2>/dev/null; true"
    )
    assert out(sandbox, ["sudo", "sh", "-c", listing]) == ""
    assert (
        out(
            sandbox,
            "sudo cat /proc/kcore /proc/keys /proc/timer_list 2>/dev/null | head -c 1; ls /sys/firmware",
        )
        == ""
    )


def test_ordinary_work_is_not_hindered(sandbox):
    script = """
import concurrent.futures as futures, multiprocessing, os, pty, socket
with multiprocessing.Pool(2) as pool, futures.ThreadPoolExecutor() as threads:
    print(sum(pool.map(abs, [-1, -2])), threads.submit(abs, -3).result())
socket.create_server(("0.0.0.0", 443)), socket.create_server(("0.0.0.0", 53)), pty.openpty()
os.setxattr(".", "user.note", b"x"), os.posix_fallocate(os.open("room", os.O_CREAT | os.O_RDWR), 0, 1 << 20)
"""
    assert out(sandbox, ["python", "-c", script]) == "3 3"
    assert out(sandbox, "echo a | awk '{print $1}' > /dev/stdout") == "a"
