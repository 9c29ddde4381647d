"""What gVisor sandboxes do beyond the contract, or by other means than native ones."""

import hashlib
import os
from pathlib import Path

import pytest

from crannog import CommandTimeoutError, Image, Secret, Size, UnsupportedError
from crannog.guest.confinement import GUEST_CAPABILITIES, WORKLOAD_CAPABILITIES
from tests.cells import filters_of, programs, status
from tests.contract import Contract, Place
from tests.network.site import serving
from tests.rigs.oci import busybox, image
from tests.support import commands_in, eventually, out


class TestGvisor(Contract):
    @pytest.fixture
    def place(self, home):
        return Place(home.client, "gvisor", {})


def test_it_has_its_own_kernel_and_leaves_no_trace_in_its_files(home, sandbox, tmp_path):
    facts = out(sandbox, "uname -r; cut -d: -sf1 /proc/net/dev; grep CapEff /proc/self/status", user="root")
    release, device, _, powers = facts.split()
    assert (release != os.uname().release, device, int(powers, 16)) == (True, "lo", WORKLOAD_CAPABILITIES)
    script = "for n in 9 15 19; do kill -$n 1; done; touch /usr/new /dev/.crannog/kit/new"
    assert sandbox.exec(script, user="root").stderr.count("touch: ") == 2
    assert (out(sandbox, "echo still >/dev/stdout"), sandbox.diff()) == ("still", [])
    with pytest.raises(UnsupportedError, match="gvisor"):
        home.create(provider="gvisor", mounts=[str(tmp_path)])


def test_an_image_needs_no_python(home, tmp_path):
    (loaded,) = Image.load(image(busybox()).layout(tmp_path), "bare:1", client=home.client)
    sandbox = home.create(loaded.name, provider="gvisor")
    assert out(sandbox, "which python3 || id -u") == "1000"
    missing = sandbox.exec(["nothing"])
    assert (missing.exit_code, missing.stderr) == (127, "crannog: nothing: command not found\n")


def test_sudo_and_a_timeout_that_ends_a_whole_tree(sandbox):
    script = "echo in | sudo sh -c 'cat; id -u; pwd; exit 7'"
    assert ((done := sandbox.exec(script)).stdout.split(), done.exit_code) == (["in", "0", "/workspace"], 7)
    assert out(sandbox, ["env", "A=b=c", "sudo", "sh", "-c", 'echo "$A,$1,$2"', "-", "", "é"]) == "b=c,,é"
    tree = sandbox.spawn("ulimit -m 5; (setsid sleep 1001 &); sudo sleep 1002")
    eventually(lambda: {"sleep 1001", "sleep 1002"} <= set(commands_in(sandbox)))
    tree.kill()
    with pytest.raises(CommandTimeoutError):
        sandbox.exec("sleep 1003", timeout=0.1)
    eventually(lambda: commands_in(sandbox) == [])


def test_a_client_of_sudo_cannot_choose_its_tree(sandbox):
    """This one claims to be the guest, whose tree no command has."""
    script = """if 1:
        import os, runpy, sys, glob
        become = runpy.run_path(glob.glob("/dev/.crannog/kit/**/crannog_become.py", recursive=True)[0])
        os.getpid = lambda: 1
        sys.argv = ["become", "-", "--reuid=0", "--", "sleep", "1004"]
        become["main"]()"""
    tree = sandbox.spawn(["python3", "-c", script])
    eventually(lambda: "sleep 1004" in commands_in(sandbox))
    tree.kill()
    eventually(lambda: commands_in(sandbox) == [])


def test_the_keeper_and_gvisor_are_behind_filters(home, sandbox):
    keeper = Path("/proc", str(home.note(sandbox)["pid"]))
    assert int(status(keeper)["CapPrm"][0], 16) == GUEST_CAPABILITIES
    assert int(status(keeper)["CapBnd"][0], 16) == WORKLOAD_CAPABILITIES
    assert filters_of(keeper) == 2
    assert {filters_of(program) for program in programs(home, sandbox)} == {2}  # The cell's, and its own.


def test_a_terminal_interrupts_only_its_foreground_and_a_watch_sees_changes(sandbox):
    with sandbox.files.watch() as changes:
        shell = sandbox.spawn("bash --norc", pty=True)
        shell.write("sleep 1001 & sh -c ': >begun; exec sleep 1002'\n")
        assert any(change.path == "/workspace/begun" for change in changes)
    shell.write("\x03")
    eventually(lambda: "sleep 1002" not in commands_in(sandbox))
    assert "sleep 1001" in commands_in(sandbox)
    shell.write("exit $?\n")
    assert shell.wait().exit_code == 130


def test_it_outlives_its_limits_of_processes_and_disk(home):
    sandbox = home.create(provider="gvisor", size=Size(pids=8, disk="32M"))
    assert (
        "fork"
        in sandbox.exec(["sh", "-c", "for n in 1 2 3 4 5 6 7 8 9; do sleep 9 & echo $! >>pids; done"]).stderr
    )
    out(sandbox, ["sh", "-c", "while read pid; do kill $pid; done <pids"])
    assert not sandbox.exec("fallocate -l 200M big").success
    writer = sandbox.exec(
        "for n in $(seq 100); do dd if=/dev/zero bs=8M count=1 >>big && sleep 0.1 || exit; done"
    )
    assert writer.reason == "out_of_disk" or "quota" in writer.stderr
    eventually(
        lambda: sandbox.exec("rm -f big").success
    )  # A write that was under way may bring a second halt.
    assert out(sandbox, "echo works") == "works"


def test_secrets_and_large_bodies_pass_the_gateway_after_the_daemon_has_died(home, pem):
    Secret.set("key", "the-real-value", hosts="api.test", client=home.client)
    sandbox = home.create(provider="gvisor", secrets=["key"], allow=["*.test", "127.0.0.1"])
    sleeper = sandbox.spawn("sleep 1000")
    sandbox.files.write("body", body := os.urandom(4 << 20))
    home.kill_daemon()
    home.start()
    with serving(pem) as site:
        assert hashlib.sha256(body).hexdigest() in out(sandbox, f"curl -fsS -T body {site.url('/digest')}")
        assert site.requests[-1].headers["Authorization"] == "Bearer the-real-value"
    assert "the-real-value" not in out(sandbox, "env")
    assert sleeper.info().exit_code is None
    assert sandbox.usage().live.memory_bytes > 0
