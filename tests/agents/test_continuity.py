"""A session goes on through sleep, the loss of its sandbox, and crashes."""

import itertools
import json
import subprocess
import threading

import pytest

from crannog import Session, Snapshot
from tests.agents.support import GATE, add_parrot, kinds, reply, start
from tests.daemon.test_crashes import dying_daemons
from tests.support import eventually

GATED = [("shell", GATE), ("parrot", f"run {GATE}")]
NAGGING = [("shell", GATE), ("parrot", f"run {GATE} # nag")]


def at_the_gate(session, message):
    sandbox = session.sandbox()
    session.send(message, wait=False)
    eventually(lambda: sandbox.exec("test -e runs").success)
    return sandbox


def falls_asleep(session, sandbox):
    before = kinds(session).count("checkpoint")
    sandbox.hibernate()
    eventually(lambda: kinds(session).count("checkpoint") > before)


@pytest.mark.parametrize("continues", ["resume", "load"])
def test_it_idles_out_and_wakes_on_a_new_sandbox_in_the_same_conversation(home, continues):
    add_parrot(home.client, continues=continues)
    session = start(home, "parrot", idle_timeout=0.5)
    reply(session, "run echo one >file")
    first = session.last_seen.id, session.info().sandbox
    eventually(lambda: session.info().checkpoint)
    assert session.last_seen.status == "asleep"
    home.sandboxes()[0].delete()
    assert reply(session, "recall") == "run echo one >file;"
    assert reply(session, "run cat /workspace/file").endswith("one\n")
    assert session.info().id == first[0] and session.last_seen.sandbox != first[1]


def test_an_agent_that_cannot_load_a_conversation_is_told_of_it(home):
    add_parrot(home.client, continues="none")
    session = start(home, "parrot")
    reply(session, "the word is plum")
    session.sandbox().hibernate()
    told = reply(session, "what was it?")
    assert "User: the word is plum\nYou: the word is plum" in told and told.endswith("\n\nwhat was it?")
    assert reply(session, "and now") == "and now"


def test_a_new_sandbox_says_what_it_lacks_and_only_the_last_checkpoint_is_kept(home):
    session = start(home, "shell")
    reply(session, "touch lost")
    session.sandbox().delete()
    assert reply(session, "ls; mkdir in; cd in") == ""
    falls_asleep(session, session.sandbox())
    reply(session, "touch saved")
    falls_asleep(session, session.sandbox())
    reply(session, "touch unsaved")
    session.sandbox().policy.deny("github.com")
    session.sandbox().delete()
    assert reply(session, "pwd; ls") == "/workspace/in\nsaved\n"
    assert not session.sandbox().policy.check("github.com").allowed
    afresh, restored = [event.text for event in session.events() if "sandbox" in event.data]
    assert "afresh" in afresh and "ends at turn 3" in restored
    assert [each.id for each in Snapshot.list(client=home.client) if each.info.sandbox == session.id] == [
        session.info().checkpoint
    ]


@pytest.mark.parametrize(("agent", "message"), GATED)
def test_a_turn_that_is_cut_off_is_interrupted_and_the_queue_goes_on(home, agent, message):
    session = start(home, agent)
    sandbox = at_the_gate(session, message)
    session.send(message.replace(GATE, "cat runs"), wait=False)
    sandbox.hibernate()
    assert session.turn(2, wait=True).text.split()[-1:] == ["ran"]
    assert (session.turn(1).status, sandbox.files.read_text("runs")) == ("interrupted", "ran\n")


def test_turns_outlive_the_daemon_and_none_runs_twice(own_home):
    home = own_home().start()
    add_parrot(home.client)
    sessions = [start(home, agent) for agent, _ in GATED]
    sandboxes = [
        at_the_gate(session, message) for session, (_, message) in zip(sessions, NAGGING, strict=True)
    ]
    for session in sessions:
        session.send("echo next", wait=False)
    followed = []
    follower = threading.Thread(target=lambda: followed.extend(sessions[0].events(turn=1, follow=True)))
    follower.start()
    home.kill_daemon()
    for session, sandbox in zip(sessions, sandboxes, strict=True):
        sandbox.files.write("open", "")
        assert "next" in session.turn(2, wait=True).text
        turn = session.turn(1)
        assert (turn.status, turn.text.removeprefix("On it.").strip()) == ("completed", "through")
        assert sandbox.files.read_text("runs") == "ran\n"
    follower.join()
    assert followed == list(sessions[0].events(turn=1))

    sandboxes[0].files.remove("open")
    sessions[0].send(GATE, wait=False)
    sessions[0].send("cat runs", wait=False)
    eventually(lambda: sandboxes[0].files.read_text("runs") == "ran\nran\n")
    home.cli("daemon", "stop")
    session = Session.get(sessions[0].id, client=home.client)
    assert (session.turn(3).status, session.turn(4, wait=True).text) == ("interrupted", "ran\nran\n")


@pytest.mark.slow
def test_a_kill_after_each_step_of_a_turn_runs_it_exactly_once(own_home):
    home = own_home()
    fuse = home.path / "die-at"
    with dying_daemons(home) as replace_daemon:
        add_parrot(home.client)
        for agent, prefix in (("shell", ""), ("parrot", "run ")):
            session = start(home, agent)
            reply(session, f"{prefix}true")
            url = f"http://crannog/v1/sessions/{session.id}/messages?wait=true"
            for steps in itertools.count():
                body = json.dumps({"text": f"{prefix}echo {steps} | tee -a runs"})
                fuse.write_text(str(steps))
                curl = ["curl", "-sfo/dev/null", "--unix-socket", home.path / "daemon.sock", "-d", body, url]
                died = subprocess.run(curl).returncode
                fuse.unlink(missing_ok=True)
                if died:
                    replace_daemon()
                turn = session.turn(steps + 2, wait=True)
                assert (turn.status, turn.text.removeprefix("On it.").strip()) == ("completed", str(steps))
                if not died:
                    break
            assert steps >= 5
            assert session.sandbox().files.read_text("runs").split() == [
                str(each) for each in range(steps + 1)
            ]
