import json
import os
import signal
import stat
import subprocess
import threading

import pytest

import crannog
from tests.support import CRANNOG, commands_in, eventually, out, temporary_home


def test_racing_first_calls_start_one_daemon_on_a_private_socket(own_home):
    home = own_home()
    callers = [
        subprocess.Popen([*CRANNOG, "create"], env=home.env, stdout=subprocess.DEVNULL) for _ in range(4)
    ]
    assert [caller.wait() for caller in callers] == [0] * 4
    assert len(json.loads(home.cli("ls", "--json").stdout)) == 4
    assert stat.S_IMODE((home.path / "daemon.sock").stat().st_mode) == 0o600


def test_stop_leaves_nothing_running_and_loses_no_file(own_home):
    home = own_home().start()
    sandbox = home.create()
    sandbox.exec("echo kept > /tmp/file; sleep 999 &")
    guest = home.note(sandbox)["pid"]
    home.cli("daemon", "stop")
    assert home.processes() == []
    eventually(lambda: not home.cgroups() and not os.path.exists(f"/proc/{guest}"))
    assert home.cli("daemon", "status", check=False).returncode == 3
    home.start()
    assert (sandbox.info().status, sandbox.info().kept) == ("paused", "disk")
    assert out(sandbox, "cat /tmp/file") == "kept"


def test_a_stream_goes_on_through_the_daemons_death_with_no_byte_lost_or_repeated(own_home):
    home = own_home().start()
    sandbox = home.create()
    events = sandbox.exec_stream("seq 100000; until [ -e go ]; do sleep 0.05; done; seq 100001 200000")
    received = next(events).raw
    home.kill_daemon()
    sandbox.files.write("go", "")
    received += b"".join(event.raw for event in events)
    assert received.split() == [b"%d" % number for number in range(1, 200001)]


def test_a_newer_client_replaces_the_daemon_and_keeps_its_sandboxes(own_home, monkeypatch):
    home = own_home().start()
    sandbox = home.create()
    sandbox.spawn("sleep 999")
    before = home.daemon_pid()

    def upgraded(self, how, stop=crannog.sdk.sync.api.Api.stop_daemon):
        stop(self, how)
        monkeypatch.undo()

    # This client claims to be newer until it has stopped the daemon, since the next has the same version.
    monkeypatch.setattr("crannog.sdk.sync.api._VERSION", "crannog-version: 999.0.0\r\n")
    monkeypatch.setattr("crannog.sdk.sync.api.Api.stop_daemon", upgraded)
    assert commands_in(sandbox) == ["sleep 999"]
    assert home.daemon_pid() != before


def test_a_stop_under_a_command_raises_and_starts_no_daemon(own_home):
    home = own_home().start()
    events = home.create().exec_stream("echo ready; sleep 999")
    next(events)
    stopper = threading.Thread(target=home.cli, args=("daemon", "stop"))
    stopper.start()
    with pytest.raises(crannog.CommandInterruptedError):
        list(events)
    stopper.join()
    assert home.processes() == []


def test_a_killed_guest_or_helper_loses_no_file(own_home):
    home = own_home().start()
    sandbox = home.create()
    sandbox.files.write("file", "kept")
    for pid in set(home.processes()) - {home.daemon_pid()}:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: sandbox.info().status == "paused")
    assert out(sandbox, "cat file") == "kept"


def test_a_home_with_a_long_and_odd_path_works(tmp_path):
    parent = tmp_path / ("a, b:c%d é" + "x" * 120)
    parent.mkdir()
    with temporary_home(parent) as home:
        assert home.cli("run", "--", "echo", "hi").stdout == "hi\n"


def test_losing_its_lock_stops_the_daemon_and_deletes_nothing(own_home):
    home = own_home().start()
    with home.create() as sandbox:
        sandbox.files.write("file", "kept")
        (home.path / "daemon.lock").unlink()
        eventually(lambda: not home.processes())
        assert out(sandbox, "cat file") == "kept"
    assert home.sandboxes() == []


@pytest.mark.slow
def test_without_user_namespaces_it_refuses_and_prints_the_fix(tmp_path):
    """The limit is that of a user namespace made for this test, not the host's."""
    script = """
    echo 0 > /proc/sys/user/max_user_namespaces
    for verb in diagnose "run -- echo unconfined" "daemon stop"; do "$@" $verb 2>&1; echo "exit $?"; done
    """
    argv = [
        "unshare",
        "--map-user=1000",
        "--map-group=1000",
        "--keep-caps",
        "sh",
        "-c",
        script,
        "-",
        *CRANNOG,
    ]
    env = os.environ | {"CRANNOG_HOME": str(tmp_path / "home")}
    diagnosis, run, stop, _ = subprocess.check_output(
        argv, env=env, text=True, stdin=subprocess.DEVNULL
    ).split("exit ")
    assert "sysctl user.max_user_namespaces" in diagnosis
    assert "sysctl user.max_user_namespaces" in run
    assert ("unconfined" in run, stop.split()) == (False, ["125"])


def test_a_bad_setting_is_named(own_home):
    done = own_home(CRANNOG_DISK_RESERVE="plenty").cli("ls", check=False)
    assert done.returncode == 1
    assert "CRANNOG_DISK_RESERVE: 'plenty'" in done.stderr
