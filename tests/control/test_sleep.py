"""Pause, hibernation, ports and holders, through the SDK and the CLI."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request

import pytest

import crannog
from crannog import Sandbox
from tests.support import CRANNOG, commands_in, eventually, out

COUNTER = "i=0; while :; do i=$((i+1)); echo $i > count.new; mv count.new count; done"


def state(sandbox):
    info = sandbox.info()
    return info.status, info.kept


def fetch(port, path=""):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{port.url}/{path}") as reply:
        return reply.read()


def test_a_pause_takes_no_cpu_and_keeps_processes_and_their_directory(sandbox):
    busy, shell = sandbox.spawn(COUNTER), sandbox.spawn("bash")
    shell.write("cd /tmp; KEPT=yes\n")
    eventually(lambda: sandbox.usage().live.cpu_percent > 5)
    sandbox.pause()
    before = sandbox.usage()
    assert state(sandbox) == ("paused", "memory")
    assert sandbox.usage().live.cpu_percent == 0
    assert sandbox.usage().running_seconds == before.running_seconds
    shell.write("echo $KEPT $PWD; exit\n")
    assert (shell.wait().stdout, state(sandbox), busy.info().exit_code) == (
        "yes /tmp\n",
        ("running", None),
        None,
    )


def test_a_pause_leaves_a_shells_jobs_as_they_were(sandbox):
    shell = sandbox.spawn("bash --norc", pty=True)
    shell.write("sleep 998 & kill -STOP $!; sleep 999\n")
    eventually(lambda: "sleep 999" in commands_in(sandbox))
    sandbox.pause()
    assert out(sandbox, "ps -o state= -C sleep,bash --sort pid | grep -v R | tr -d '\n'").startswith("STS")


def test_hibernation_keeps_every_file_and_restarts_what_asked_for_it(home, sandbox, caplog):
    service = sandbox.spawn(
        "echo start; trap 'echo flushed > ~/flushed; exit' TERM; sleep 999 & wait", restart=True
    )
    plain = sandbox.spawn("echo once; sleep 998")
    done = sandbox.spawn("echo done; exit 4", restart=True)
    done.wait()
    eventually(lambda: {"sleep 999", "sleep 998"} <= set(commands_in(sandbox)))
    sandbox.exec("echo x | sudo tee /etc/mine /tmp/mine /usr/local/mine /var/tmp/mine")
    guest = home.note(sandbox)["pid"]
    home.cli("stop", sandbox.id)
    assert state(sandbox) == ("paused", "disk")
    eventually(lambda: not os.path.exists(f"/proc/{guest}"))

    result = sandbox.exec("cat /etc/mine /tmp/mine /usr/local/mine /var/tmp/mine ~/flushed")
    assert (result.stdout.split(), result.restarted) == (["x"] * 4 + ["flushed"], True)
    assert "restarted" in caplog.text
    assert not sandbox.exec("true").restarted
    eventually(lambda: b"".join(event.raw for event in service.output(follow=False)) == b"start\nstart\n")
    with pytest.raises(crannog.CommandInterruptedError):
        plain.wait()
    assert next(plain.output()).data == "once\n"
    with sandbox.files.watch() as changes:
        plain.kill()
        sandbox.files.write("seen", "")
        assert next(changes).path == "/workspace/seen"
    assert (done.wait().stdout, done.wait().exit_code) == ("done\n", 4)
    assert "sleep 998" not in commands_in(sandbox)

    sandbox.hibernate()
    assert "restarted" in home.cli("exec", sandbox.id, "--", "true").stderr


def test_a_command_cut_off_by_a_stop_raises_whatever_it_exits_with(sandbox):
    events = sandbox.exec_stream("trap 'exit 0' TERM; echo ready; sleep 999 & wait")
    next(events)
    sandbox.hibernate()
    with pytest.raises(crannog.CommandInterruptedError):
        list(events)
    assert state(sandbox) == ("paused", "disk")


@pytest.mark.repetitive
def test_fifty_rounds_by_hand_lose_nothing(sandbox):
    written = {}
    for number in range(50):
        path = f"{('/workspace', '/tmp', '/home/user')[number % 3]}/{number % 7}"
        sandbox.files.write(path, written.setdefault(path, b"") + (data := os.urandom(number * 1000)))
        written[path] += data
        (sandbox.hibernate if number % 2 else sandbox.pause)()
        assert {path: sandbox.files.read_bytes(path) for path in written} == written


def test_the_daemons_own_timer_pauses_hibernates_and_expires(own_home):
    home = own_home(CRANNOG_IDLE_TIMEOUT="0.3s", CRANNOG_HIBERNATE_AFTER="1s").start()
    idle, never = home.create(), home.create(idle_timeout=0)
    doomed = home.create(ttl=0.5, on_timeout="delete", idle_timeout=0)
    eventually(lambda: state(idle) == ("paused", "disk") and state(doomed)[0] == "destroyed")
    assert state(never) == ("running", None)


def test_a_port_stays_the_same_across_sleep_and_traffic_wakes_it(home, sandbox):
    content = os.urandom(3_000_000)
    sandbox.files.write("page", content)
    next(sandbox.spawn("python -u -m http.server -b 127.0.0.1 8000", restart=True).output())
    port = sandbox.expose_port(8000)
    assert sandbox.expose_port(8000) == port == sandbox.info().ports[0]
    for put_to_sleep in (lambda: None, sandbox.pause, sandbox.hibernate):
        put_to_sleep()
        assert fetch(port, "page") == content
    assert home.cli("ports", sandbox.id).stdout.split()[2:] == ["8000", port.url]
    sandbox.delete()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port.host_port))


ECHO_SERVER = """
import socket
server = socket.create_server(("::1", 7000), family=socket.AF_INET6)
print(flush=True)
client, _ = server.accept()
while data := client.recv(65536):
    client.sendall(data)
client.sendall(b"bye")
"""


def test_an_open_connection_wakes_a_paused_sandbox_and_can_half_close(home, sandbox):
    next(sandbox.spawn(["python", "-c", ECHO_SERVER]).output())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        host_port = taken.getsockname()[1]
        assert (
            "cannot be used"
            in home.cli("ports", sandbox.id, "--publish", f"{host_port}:7000", check=False).stderr
        )
    assert (
        home.cli("ports", sandbox.id, "--publish", f"{host_port}:7000").stdout
        == f"http://127.0.0.1:{host_port}\n"
    )
    with socket.create_connection(("127.0.0.1", host_port)) as client:
        for _ in range(2):
            client.sendall(b"x")
            assert client.recv(1) == b"x"
            sandbox.pause()
        client.sendall(b"y")
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == b"ybye"


def test_a_port_with_no_server_closes_its_connections(sandbox):
    with socket.create_connection(("127.0.0.1", sandbox.expose_port(9).host_port)) as client:
        assert client.recv(1) == b""
    sandbox.close_port(9)
    assert sandbox.info().ports == ()


def test_a_with_block_whose_client_dies_does_not_leak_unless_it_hibernated(home):
    script = """
import os
from crannog import Sandbox
with Sandbox.create(name="leaked"), Sandbox.create(name="kept") as kept:
    kept.hibernate()
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script], env=home.env)
    eventually(lambda: [sandbox.name for sandbox in home.sandboxes()] == ["kept"])
    with home.create() as sandbox:
        home.cli("stop", sandbox.id)
    assert state(Sandbox.wake(sandbox.id, client=home.client)) == ("running", None)


def test_a_run_that_loses_its_client_finishes_and_keeps_its_output(home):
    argv = [*CRANNOG, "run", "--", "sh", "-c", "echo first; cat; echo last"]
    with subprocess.Popen(argv, env=home.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cli:
        cli.stdin.write(b"input\n")
        cli.stdin.flush()
        assert cli.stdout.read(12) == b"first\ninput\n"
        cli.send_signal(signal.SIGKILL)
    (sandbox,) = home.sandboxes()
    assert sandbox.processes()[0].wait().success
    sandbox.hibernate()
    assert home.cli("logs", sandbox.id).stdout == "first\ninput\nlast\n"


def test_ttl_is_shown_set_extended_and_removed(home):
    home.cli("create", "--name", "t", "--ttl", "1h")

    def left():
        expires_at = Sandbox.get("t", client=home.client).info().expires_at
        return expires_at and round((expires_at.timestamp() - time.time()) / 600) * 10

    assert "t stops in" in home.cli("ttl", "t").stdout
    for argument, minutes in (("+30m", 90), ("2h", 120), ("off", None)):
        home.cli("ttl", "t", argument)
        assert left() == minutes
    assert "no time to live" in home.cli("ttl", "t", "+1m", check=False).stderr
    assert "no ttl" in home.cli("create", "--on-timeout", "delete", check=False).stderr


COMMIT = "git -c user.name=T -c user.email=t@example.test commit -q --allow-empty -m x"


def test_prune_names_unsaved_work_and_spares_what_runs(home):
    boxes = {
        name: home.create(name=name, used_by={"team": "a"}) for name in ("dirty", "ahead", "clean", "awake")
    }
    elsewhere = home.create(name="elsewhere")
    boxes["dirty"].exec("git init -q -b feature/x . && touch new")
    boxes["ahead"].exec(f"sudo install -o user -d /app && git init -q /app && cd /app && {COMMIT}")
    boxes["ahead"].spawn("touch /tmp/restarted; sleep 999", restart=True)
    boxes["clean"].exec(f"git init -q . && {COMMIT} && git update-ref refs/remotes/origin/main HEAD")
    assert boxes["dirty"].info().branch == "feature/x"
    for sleep in (boxes["dirty"].pause, boxes["ahead"].hibernate, boxes["clean"].hibernate, elsewhere.pause):
        sleep()
    listed = json.loads(home.cli("prune", "--label", "team=a", "--dry-run", "--json").stdout)
    assert {item["sandbox"]["name"]: item["unsaved"] for item in listed} == {
        "dirty": ["/workspace: uncommitted changes"],
        "ahead": ["/app: unpushed commits"],
        "clean": [],
    }
    assert (state(boxes["dirty"]), state(boxes["ahead"])) == (("paused", "memory"), ("paused", "disk"))
    assert home.cli("prune", check=False).returncode == 2
    assert "! /workspace: uncommitted changes" in home.cli("prune", "--label", "team=a", "--force").stdout
    assert [sandbox.name for sandbox in home.sandboxes()] == ["awake", "elsewhere"]
    assert "dirty" in home.cli("ls", "--status", "destroyed").stdout


def test_a_transfer_under_way_is_not_left_hanging_by_a_pause(sandbox):
    paused = threading.Event()

    def pieces():
        yield bytes(1_000_000)
        eventually(lambda: sandbox.files.list())
        sandbox.pause()
        paused.set()
        yield bytes(9_000_000)

    sandbox.files.write("file", pieces())
    assert (paused.is_set(), sandbox.files.stat("file").size) == (True, 10_000_000)


def test_usage_is_reported_by_size_with_cost_from_a_setting(own_home):
    home = own_home().start()
    sandbox, gone = home.create(size="micro"), home.create(size="micro")
    gone.delete()
    home.cli("prune", "--force")
    sandbox.exec("head -c 5M /dev/urandom > file")
    next(sandbox.spawn(["python", "-uc", "held = b'x' * (50 << 20); print(); input()"]).output())
    assert "COST" not in home.cli("usage").stdout
    home.cli("config", "set", "prices", "micro=3600")
    report = json.loads(home.cli("usage", "--json").stdout)
    ((size,), (own,)) = report["sizes"], report["sandboxes"]
    assert (size["size"], size["sandboxes"]) == ("micro", 2)
    assert size["cost"] == pytest.approx(size["running_seconds"])
    assert size["running_seconds"] > own["running_seconds"] > 0
    assert 50 << 20 < own["live"]["memory_bytes"] < 100 << 20
    assert 5 << 20 <= own["live"]["disk_bytes"] < 6 << 20
    assert "not a duration" in home.cli("config", "set", "idle_timeout", "soon", check=False).stderr
