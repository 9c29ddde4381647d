"""A cut link, a restarted server and a restarted runner lose no process and no output."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import (
    CommandInterruptedError,
    Profile,
    ProviderOfflineError,
    SandboxNotFoundError,
    SandboxNotRunningError,
    Session,
    SnapshotNotFoundError,
)
from tests.runners.support import running_runner
from tests.server.support import running_server
from tests.support import eventually, out

COUNTING = (
    "for n in $(seq 100000); do echo $n; [ $n = 50000 ] && until [ -e go ]; do sleep 0.02; done; done; true"
)
COUNTED = "".join(f"{number}\n" for number in range(1, 100001))


def counting(pool, box):
    """A command whose client waits, with half its output written."""
    running = pool.submit(box.exec, f"touch begun; {COUNTING}")
    eventually(lambda: box.exec("test -e begun").success)
    return running


def test_transfers_are_whole_though_the_link_breaks_again_and_again(runner):
    box, blob = runner.create(), os.urandom(5 << 20)
    runner.proxy.cut_every, before = 3 << 20, runner.proxy.cuts
    box.files.write("blob", blob)
    assert box.exec("cat blob -", stdin=blob).stdout_bytes == blob * 2
    assert runner.proxy.cuts - before > 3
    assert box.info().generation == 1


def test_a_refusal_is_logged_though_the_runner_is_slow_to_report_it(runner):
    box = runner.create()
    box.exec("getent hosts slow.test")
    os.kill(runner.process.pid, signal.SIGSTOP)
    try:
        box.denials()
    finally:
        os.kill(runner.process.pid, signal.SIGCONT)
    eventually(lambda: "slow.test" in [each.host for each in box.denials()])


def test_what_is_decided_during_an_outage_holds_afterwards(runner):
    box, doomed = runner.create(allow=["a.test"]), runner.create()
    session = Session.start("shell", client=runner.admin.client)
    assert session.send("echo here >file").success
    ended = Session.start("shell", client=runner.admin.client)
    left = ended.sandbox()
    ended.checkpoint()
    leaver = runner.admin.invite("leaver").create()
    with ThreadPoolExecutor() as pool:
        running = counting(pool, box)
        runner.proxy.go_down()
        runner.until("offline")
        doomed.delete()
        runner.admin.call("DELETE", "/v1/members/leaver")
        ended.end(keep=True)
        assert ended.info().checkpoint and (left.info().kept, left.info().session) == ("disk", None)
        box.policy.deny("a.test")
        assert box.info().status == "running"
        with pytest.raises(ProviderOfflineError, match="The runner office is offline"):
            runner.create(wait=0)
        assert runner.admin.create().info().provider == "native"
        turn = session.send("cat file", wait=False)
        eventually(lambda: any("office is offline" in event.text for event in session.events(follow=False)))
        runner.proxy.answer = None
        box.exec("touch go; getent hosts a.test")
        assert running.result().stdout == COUNTED
    assert [each.reason for each in eventually(box.denials) if each.host == "a.test"] == ["deny-rule"]
    assert (session.turn(turn.number, wait=True).text, session.info().provider) == ("here\n", "office")
    eventually(lambda: doomed.id not in runner.held("sandboxes/*") and leaver.id not in runner.held("run/*"))
    eventually(lambda: left.id not in runner.held("run/*"))
    ended.delete()
    session.delete()


def test_files_that_a_runner_has_lost_do_not_pass_for_empty_ones(runner):
    box, earlier = runner.create(), runner.held("layers/snap-*")
    snapshot = box.snapshot()
    box.hibernate()
    (layer,) = set(runner.held("layers/snap-*")) - set(earlier)
    for path in (runner.state.path / "sandboxes" / box.id, runner.state.path / "layers" / layer):
        path.rename(path.with_name(f".trash-{path.name}"))
    with pytest.raises(SandboxNotFoundError, match="files are gone"):
        box.snapshot()
    with pytest.raises(SandboxNotRunningError, match=r"failed.*files are gone"):
        box.exec("true")
    for provider in ("office", "cloud"):
        with pytest.raises(SnapshotNotFoundError, match="office no longer has its files"):
            runner.admin.create(snapshot=snapshot, provider=provider)
    snapshot.delete()


def test_a_setup_that_a_runner_has_lost_is_run_again(runner):
    earlier, client = runner.held("layers/snap-*"), runner.admin.client
    Profile.create("dated", setup="date +%N >built", client=client)
    with runner.create(profile="dated") as box:
        first = out(box, "cat built")
    (layer,) = set(runner.held("layers/snap-*")) - set(earlier)
    (runner.state.path / "layers" / layer).rename(runner.state.path / "layers" / f".trash-{layer}")
    with runner.create(profile="dated") as box:
        assert out(box, "cat built") != first
    Profile.delete("dated", client=client)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_runner_adopts_its_sandboxes(runner, number):
    box, doomed, dead = runner.create(), runner.create(), runner.create()
    dead.files.write("file", "kept")
    (paused := runner.create()).pause()
    session = Session.start("shell", client=runner.admin.client)
    turn = session.send("touch begun; echo one; until [ -e go ]; do sleep 0.02; done; echo two", wait=False)
    eventually(lambda: session.sandbox().exec("test -e begun").success)
    reader = box.spawn("until [ -e go ]; do sleep 0.02; done; wc -c")
    with ThreadPoolExecutor() as pool:
        running, lost = counting(pool, box), counting(pool, dead)
        feeding = pool.submit(reader.write, bytes(3 << 20), close=True)
        runner.stop(number)
        runner.until("offline")
        doomed.delete()
        eventually(lambda: any("The turn goes on" in event.text for event in session.events(follow=False)))
        os.kill(runner.state.note(dead)["pid"], signal.SIGKILL)
        runner.start()
        box.exec("touch go")
        assert running.result().stdout == COUNTED
        feeding.result()
        with pytest.raises(CommandInterruptedError):
            lost.result()
    assert (reader.wait().stdout, box.info().generation) == (f"{3 << 20}\n", 1)
    assert out(dead, "cat file") == "kept"
    assert doomed.id not in runner.held("sandboxes/*")
    for each in (box, paused):
        each.exec("getent hosts elsewhere.test")
        eventually(each.denials)
    session.sandbox().exec("touch go")
    assert session.turn(turn.number, wait=True).text == "one\ntwo\n"
    session.delete()


def test_a_restarted_server_takes_its_runner_back_and_stops_without_it(tmp_path):
    with running_server() as server, running_runner(server.admin) as runner, ThreadPoolExecutor() as pool:
        box, paused = runner.create(), runner.create()
        sleeper = paused.spawn("sleep 1000")
        paused.pause()
        running = counting(pool, box)
        server.state.cli(
            "backup", "create", "--state", server.state.path, tmp_path / "backup", env=server.client_env
        )
        server.stop(signal.SIGKILL)
        server.start()
        box.exec("touch go")
        assert running.result().stdout == COUNTED
        assert (paused.info().kept, sleeper.info().exit_code) == ("memory", None)
        # A runner that hangs holds up neither a deletion nor the server's stop.
        runner.process.send_signal(signal.SIGSTOP)
        stopping = pool.submit(box.hibernate)
        eventually(lambda: box.info().status == "paused")
        box.delete()
        assert stopping.exception()
        pausing = pool.submit(server.admin.request, "POST", f"/v1/sandboxes/{paused.id}/pause")
        eventually(lambda: paused.info().status == "paused")
        server.stop()
        assert pausing.result().json()["code"] == "provider_offline"
        runner.process.send_signal(signal.SIGCONT)
        server.start()
        assert sleeper.info().exit_code is None
        eventually(lambda: runner.held("sandboxes/sb-*") == [paused.id])
