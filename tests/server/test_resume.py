"""A broken connection loses nothing and repeats nothing, or else says so."""

import asyncio
import io
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from crannog import AsyncSandbox, Client, Sandbox, UnauthenticatedError, UnreachableError
from tests.cli.test_terminal import terminal
from tests.server.faulty_proxy import BAD_GATEWAY, FaultyProxy, reply
from tests.support import CRANNOG, PATIENCE, eventually, out

UNTIL_TOLD = "echo before; until [ -e go ]; do sleep 0.02; done; echo after"


@pytest.fixture
def proxy(server):
    with FaultyProxy(server.url) as proxy:
        yield proxy


@pytest.fixture
def far(admin, proxy):
    """A sandbox, reached through the proxy."""
    return Sandbox.create(client=Client(proxy.url, admin.key))


@pytest.fixture
def env(admin, proxy):
    return admin.server.client_env | {"CRANNOG_URL": proxy.url, "CRANNOG_API_KEY": admin.key}


def start_run(env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, it would inherit ignoring that.
    run = subprocess.Popen([*CRANNOG, "--cloud", "run", "--", "sh", "-c", UNTIL_TOLD], env=env, **pipes)
    signal.signal(signal.SIGHUP, earlier)
    assert run.stdout.readline() == b"before\n"
    return run


def test_output_is_exact_across_many_cuts(far, proxy):
    proxy.cut_every = 300_000
    result = far.exec("echo ran >>runs; seq 300000; seq 1000 >&2; exit 3")
    assert result.stdout == "".join(f"{n}\n" for n in range(1, 300_001))
    assert (result.stderr.count("\n"), result.exit_code) == (1000, 3)
    assert proxy.cuts >= 5
    assert out(far, "cat runs") == "ran"


def test_a_command_whose_reply_is_lost_runs_once(far, proxy):
    proxy.lose_reply_to = "/exec"
    assert (out(far, "echo ran >>runs; cat runs"), proxy.cuts) == ("ran", 1)


@pytest.mark.parametrize("lost", ["offset=0", "close=true"])
def test_input_whose_reply_is_lost_arrives_once(far, proxy, lost):
    proxy.lose_reply_to = lost
    process = far.spawn("cat")
    process.write(iter([b"one ", b"two"]), close=True)
    assert (process.wait().stdout, proxy.cuts) == ("one two", 1)


def test_input_that_is_cut_in_the_middle_goes_on(far, proxy, admin):
    data = os.urandom(3 << 20)
    proxy.cut_every = 500_000
    sandbox = asyncio.run(AsyncSandbox.get(far.id, client=Client(proxy.url, admin.key)))
    assert asyncio.run(sandbox.exec("cat >data", stdin=io.BytesIO(data))).success
    assert proxy.cuts >= 5
    proxy.cut_every = None
    assert far.files.read_bytes("data") == data


def test_input_with_a_gap_is_refused(far, admin):
    process = far.spawn("cat")
    path = f"/v1/sandboxes/{far.id}/processes/{process.id}/input?writer=w&offset="
    assert [admin.request("POST", f"{path}{offset}", b"abc").status for offset in (0, 4, 1)] == [
        204,
        400,
        204,
    ]
    process.close_stdin()
    assert process.wait().stdout == "abcc"


def test_a_stream_outlasts_a_proxy_without_its_server(far, proxy):
    events = far.exec_stream(UNTIL_TOLD)
    assert next(events).data == "before\n"
    proxy.go_down(BAD_GATEWAY)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, events)
        eventually(lambda: proxy.seen("/output") > 4)
        proxy.answer = None
        far.files.write("go", "")
    assert [event.data for event in rest.result()] == ["after\n", 0]


def test_a_run_outlasts_a_restart_of_the_server(own_server):
    server = own_server()
    with start_run(
        server.client_env | {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": server.admin.key}
    ) as run:
        server.stop(signal.SIGKILL)
        (sandbox,) = Sandbox.list(client=server.start().admin.client)
        sandbox.files.write("go", "")
        assert (run.communicate(timeout=PATIENCE), run.returncode) == ((b"after\n", b""), 0)


def test_patience_ends(admin, proxy):
    events = Sandbox.create(client=Client(proxy.url, admin.key, patience=0.1)).exec_stream(UNTIL_TOLD)
    next(events)
    proxy.go_down()
    with pytest.raises(UnreachableError, match="goes on"):
        next(events)


def test_a_revoked_key_ends_a_stream_for_good(admin, proxy):
    key = admin.call("POST", "/v1/keys", {})
    events = Sandbox.create(client=Client(proxy.url, key["key"])).exec_stream(UNTIL_TOLD)
    next(events)
    admin.call("DELETE", f"/v1/keys/{key['id']}")
    with pytest.raises(UnauthenticatedError):
        next(events)
    assert not proxy.seen("/output")


def test_a_closed_idle_connection_fails_no_call_and_a_lost_reply_repeats_none(far, proxy):
    far.files.write("a", "text")
    proxy.cut()
    far.files.move("a", "b")
    proxy.lose_reply_to = "/move"
    with pytest.raises(UnreachableError):
        far.files.move("b", "c")
    assert (proxy.seen("/move"), far.files.read_text("c")) == (2, "text")


def test_a_download_is_never_short(far, proxy, tmp_path):
    out(far, "head -c 2M /dev/zero >data")
    proxy.cut_every = 500_000
    with pytest.raises(UnreachableError):
        far.files.download("data", tmp_path / "data")
    assert not list(tmp_path.iterdir())
    proxy.go_down(reply(200, b"\x01\x00\x00\x00\x04half"))
    with pytest.raises(UnreachableError, match="ended early"):
        list(far.files.read_stream("data"))


def test_a_whole_read_that_is_cut_begins_again(far, proxy):
    out(far, "seq 300000 >data")
    proxy.cut_every = 500_000
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(far.files.read_text, "data")
        eventually(lambda: proxy.seen("path=data") > 1)
        proxy.cut_every = None
        assert reading.result().split() == list(map(str, range(1, 300_001)))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_run_goes_on_without_its_client(admin, proxy, env, number):
    """Ctrl+C would be passed on, but here the network has gone silent."""
    with start_run(env) as run:
        proxy.is_silent = True
        run.send_signal(number)
        assert b"`crannog --cloud attach " in run.communicate(timeout=PATIENCE)[1]
        assert run.returncode == 128 + number
    (sandbox,) = Sandbox.list(client=admin.client)
    sandbox.files.write("go", "")
    assert sandbox.processes()[0].wait().stdout == "before\nafter\n"


def test_a_terminal_reconnects_with_what_was_typed_meanwhile(proxy, env):
    with terminal(SimpleNamespace(env=env), "--cloud", "run", "shell") as screen:
        screen.expect("$ ")
        proxy.go_down()
        screen.type("n=$((n+1)); echo got-$n\n")
        eventually(lambda: proxy.seen("/input"))
        proxy.lose_reply_to, proxy.answer = "/input", None
        screen.expect("got-1")
        screen.type("exit $((n+6))\n")
    assert screen.process.returncode == 7
