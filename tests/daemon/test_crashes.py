import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crannog import Snapshot
from crannog.sdk.local_daemon import is_listening, wait_until_gone
from tests.control.test_sleep import fetch
from tests.rigs import built_image
from tests.support import commands_in, eventually, out

# For each: how the sandbox is put to sleep first, the request, and whether its processes must last.
TRANSITIONS = {
    "create": (None, "POST", None, True),
    "pause": (None, "POST", "/pause", True),
    "thaw": ("pause", "POST", "/wake", True),
    "hibernate": (None, "POST", "/hibernate", False),
    "wake": ("hibernate", "POST", "/wake", False),
    "snapshot": (None, "POST", "/snapshots", True),
    "fork": (None, "POST", "/forks", True),
    "delete": (None, "DELETE", "", False),
}


@contextlib.contextmanager
def dying_daemons(home):
    """Starts one. Yields a function that waits for it to be killed, and starts the next."""
    argv = [sys.executable, Path(__file__).with_name("dying_daemon.py"), home.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pids = []

    def start():
        print(file=parent.stdin, flush=True)
        pids.append(int(parent.stdout.readline()))
        eventually(lambda: is_listening(str(home.path)))

    def replace():
        assert int(parent.stdout.readline()) == -signal.SIGKILL
        pids.pop()
        start()

    built_image.lend(home.path)
    with (
        (home.path / "daemon.log").open("a") as log,
        subprocess.Popen(argv, env=home.env, stderr=log, **pipes) as parent,
    ):
        try:
            start()
            yield replace
        finally:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            parent.communicate()


def assert_nothing_is_half_made(home):
    boxes = home.sandboxes()
    whole = {box.id for box in boxes if box.last_seen.status in ("running", "paused")}
    started = {box.id for box in boxes if box.id in whole and box.last_seen.kept != "disk"}
    assert "creating" not in [box.last_seen.status for box in boxes]
    eventually(lambda: {path.name for path in home.path.glob("sandboxes/*")} == whole)
    eventually(lambda: set(os.listdir(home.path / "run")) == started)
    eventually(
        lambda: (
            {name for path in home.cgroups() if (name := os.path.basename(path)).startswith("sb-")} <= started
        )
    )
    assert list(home.path.glob("layers/draft-*")) == []
    return boxes


@pytest.mark.slow
def test_a_kill_after_each_step_of_each_transition_loses_nothing(own_home):
    home = own_home()
    fuse = home.path / "die-at"
    with dying_daemons(home) as replace_daemon:
        for name, (sleep, method, action, keeps_processes) in TRANSITIONS.items():
            for steps in itertools.count():
                sandbox = home.create()
                sandbox.files.write("file", "kept")
                sandbox.spawn("sleep 999")
                sandbox.spawn("sleep 998", restart=True)
                if sleep:
                    getattr(sandbox, sleep)()
                fuse.write_text(str(steps))
                url = "http://crannog/v1/sandboxes" + ("" if action is None else f"/{sandbox.id}{action}")
                died = subprocess.run(
                    ["curl", "-sfo/dev/null", "--unix-socket", home.path / "daemon.sock", "-X", method, url]
                ).returncode
                fuse.unlink(missing_ok=True)
                if died:
                    replace_daemon()

                boxes = assert_nothing_is_half_made(home)
                # A late step of the last round's clean-up can burn the fuse before the request begins.
                statuses = [box.last_seen.status for box in boxes]
                is_untouched = bool(died) and not sleep and statuses == ["running"]
                if name == "delete" and not is_untouched:
                    assert boxes == []
                else:
                    assert out(sandbox, "cat file") == "kept"
                    eventually(lambda sandbox=sandbox: commands_in(sandbox).count("sleep 998") == 1)
                    assert ("sleep 999" in commands_in(sandbox)) == (keeps_processes or is_untouched)
                for snapshot in Snapshot.list(client=home.client):
                    boxes.append(home.create(snapshot=snapshot))
                    assert out(boxes[-1], "cat file") == "kept"
                    snapshot.delete()
                for box in boxes:
                    box.delete()
                assert list(home.path.glob("layers/snap-*")) == []
                if not died:
                    assert steps >= 2, name
                    break


def test_an_adopted_sandbox_keeps_its_processes_output_ports_and_deadline(own_home):
    home = own_home().start()
    sandbox, frozen = home.create(ttl="1h"), home.create()
    server = sandbox.spawn("python -u -m http.server 8000")
    greeting = next(server.output()).data
    port, deadline = sandbox.expose_port(8000), sandbox.info().expires_at
    frozen.spawn("sleep 999")
    frozen.pause()
    home.kill_daemon()
    home.start()
    assert b"Directory listing" in fetch(port)
    assert (next(server.output()).data[:7], sandbox.info().expires_at) == (greeting[:7], deadline)
    assert (frozen.info().kept, commands_in(frozen)) == ("memory", ["sleep 999"])


def test_after_a_reboot_sandboxes_are_hibernated_with_their_files_and_output(own_home):
    home = own_home().start()
    sandbox = home.create()
    sandbox.files.write("/tmp/file", "kept")
    service = sandbox.spawn("echo start; sleep 999", restart=True)
    next(service.output())
    daemon = home.daemon_pid()
    for pid in (daemon, *set(home.processes()) - {daemon}):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        wait_until_gone(pid)
    home.start()
    assert (sandbox.info().status, sandbox.info().kept) == ("paused", "disk")
    assert out(sandbox, "cat /tmp/file") == "kept"
    eventually(lambda: b"".join(event.raw for event in service.output(follow=False)) == b"start\nstart\n")


FULL_DISK = """
set -e
mount -t tmpfs -o size=400M tmpfs "$1"
export CRANNOG_HOME="$1/home"
crannog() { "$PYTHON" -m crannog "$@"; }
trap 'rm -f "$1/filler"; crannog daemon stop --purge --force' EXIT
crannog run --name kept -- sh -c 'echo text > file'
crannog run --name spare -- sh -c 'head -c 120M /dev/zero > file'
cat /dev/zero > "$1/filler" 2>/dev/null || true
for verb in "create --wait 0" "exec kept -- true" "snapshot kept"; do crannog $verb 2>&1 | head -1; done
crannog daemon stop
cat /dev/zero >> "$1/filler" 2>/dev/null || true
crannog ls -q --status paused | wc -l
crannog rm spare
until [ "$(df --output=avail "$1" | tail -1)" -gt 100000 ]; do sleep 0.1; done
crannog exec kept -- cat file
"""


@pytest.mark.slow
def test_a_full_disk_gives_clear_errors_and_a_store_that_still_opens(tmp_path):
    argv = ["unshare", "--mount", "bash", "-c", FULL_DISK, "-", tmp_path]
    done = subprocess.run(
        argv,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done
    *errors, count, text = done.stdout.splitlines()
    assert ["disk" in error for error in errors] == [True] * 3, errors
    assert (count, text) == ("2", "text")
