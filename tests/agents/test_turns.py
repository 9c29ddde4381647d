"""Messages, their turns and their events."""

import asyncio
import json
import subprocess

import pytest

from crannog import (
    Agent,
    AgentSpec,
    AsyncSession,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    Profile,
    Secret,
    Session,
    SessionNotFoundError,
    Snapshot,
    TooLargeError,
    UnsupportedError,
)
from crannog.control.sessions import shell_state
from tests.agents.support import GATE, kinds, reply, start
from tests.support import eventually, out


def test_a_shells_messages_are_commands_that_keep_their_directory(home):
    session = start(home, "shell", name="talk", env={"WORD": "é"})
    assert (session.info().status, session.last_seen.provider, home.sandboxes()) == ("new", None, [])
    turn = session.send("mkdir 'a b'\r\ncd 'a b'; echo $WORD; echo oh >&2; exit 3")
    assert (turn.status, turn.text, turn.stderr, turn.exit_code, turn.success) == (
        "completed",
        "é\n",
        "oh\n",
        3,
        False,
    )
    assert reply(Session.get("talk", client=home.client), "pwd; id -u") == "/workspace/a b\n1000\n"
    info = session.info()
    assert (info.status, info.turns, info.provider) == ("idle", 2, "native")
    assert session.sandbox().last_seen.used_by == {"conversation": "talk"}


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_shells_variables_carry_over_and_its_secrets_stay_off_the_disk(tmp_path, shell):
    def send(text, **more):
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "GONE": "1", "KEY": "the-key", **more}
        env |= shell_state.env_for(["KEY"])
        env["_crannog"] = env["_crannog"].replace("/dev/shm/.crannog-variables", str(tmp_path / "memory"))
        done = subprocess.run([shell, "-c", shell_state.command_for(text)], env=env, capture_output=True)
        assert not done.stderr
        return done.stdout.decode(), done.returncode

    text = """set -eu; own=1; export ODD="it's \\$(x)\nA=b" COPY="Bearer $KEY" PATH=/x:$PATH"""
    assert send(f"{text}; unset GONE; exit 3") == ("", 3)
    send("true")
    shown = send("echo $own ${GONE-gone} $PATH $KEY; printenv ODD COPY own _crannog", KEY="the-key")
    assert shown[0] == "1 gone /x:/usr/bin:/bin the-key\nit's $(x)\nA=b\nBearer the-key\n"
    assert "the-key" not in (tmp_path / ".crannog-variables").read_text()
    assert send("echo $KEY $COPY", KEY="a-new-key")[0] == "a-new-key Bearer the-key\n"
    send("true", KEY="-----\nMIDDLEofTheKey\n-----")
    kept = (tmp_path / ".crannog-variables").read_text()
    assert "the-key" not in kept and "MIDDLE" not in kept


def test_bash_keeps_arrays_whatever_its_separator_and_none_of_its_own_variables(tmp_path):
    def send(text):
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "KEY": "the-key"} | shell_state.env_for(
            ["KEY"]
        )
        env["_crannog"] = env["_crannog"].replace("/dev/shm/.crannog-variables", str(tmp_path / "memory"))
        return subprocess.check_output(["bash", "-c", shell_state.command_for(text)], env=env, text=True)

    send("list=(a 'b c'); _mine=*; declare -A table=([key]=y); cd /usr; [[ a =~ a ]]; IFS=_")
    send("declare -A by_secret=([$KEY]=z)")
    assert send('echo "${list[1]} $_mine ${table[key]} ${by_secret[$KEY]}"') == "b c * y z\n"
    kept = (tmp_path / ".crannog-variables").read_text().splitlines()
    assert sorted(line.split()[2].partition("=")[0] for line in kept) == ["_mine", "list", "table"]


def test_a_sessions_next_sandbox_has_its_variables_ports_and_own_secrets(home):
    session = start(home, "shell")
    first = session.sandbox()
    Secret.set("own", "a-value-of-its-own", env="OWN", readable=True, sandbox=first.id, client=home.client)
    port = first.expose_port(8000)
    reply(session, 'export WORD=kept COPY="$OWN"')
    assert reply(session, "echo $WORD $COPY; cat ~/.crannog-variables").count("a-value-of-its-own") == 1
    session.checkpoint()
    first.delete()
    assert reply(session, "echo $WORD $OWN") == "kept a-value-of-its-own\n"
    assert session.sandbox().info().ports == (port,)


def test_messages_run_in_order_and_events_replay_from_any_point(home):
    session = start(home, "shell")
    turns = [session.send(f"echo {number} | tee -a order", wait=False) for number in range(20)]
    assert [turn.number for turn in turns] == list(range(1, 21))
    assert reply(session, "cat order").split() == [str(number) for number in range(20)]
    events = list(session.events())
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    for after in (1, 37, len(events), len(events) + 5):
        assert list(session.events(after)) == events[after:]
    assert [event.type for event in session.events(turn=7, follow=True)] == [
        "message",
        "started",
        "text",
        "ended",
    ]
    assert list(session.events(len(events), turn=7, follow=True)) == []
    with pytest.raises(NotFoundError, match="no turn 99"):
        session.turn(99, wait=True)


def test_a_message_sent_twice_under_one_id_runs_once(home):
    session = start(home, "shell")
    body = json.dumps({"text": "echo ran >>runs", "id": "one"}).encode()
    for _ in range(2):
        assert session._api.call("POST", f"/v1/sessions/{session.id}/messages?wait=true", body)["number"] == 1
    assert reply(session, "cat runs") == "ran\n"


def test_an_acp_agent_is_set_up_allowed_its_tools_and_heard_out(home):
    session = start(home, "parrot", model="small")
    assert json.loads(reply(session, "facts")) == {
        "cwd": "/workspace",
        "mcp": [],
        "mode": "free",
        "model": "small",
    }
    assert reply(session, "run echo made | tee file") == "On it.\n\nmade\n"
    assert [event.text for event in session.events(turn=2) if event.type == "tool"] == [
        "echo made | tee file"
    ]
    assert session.sandbox().files.read_text("file") == "made\n"
    long = "say " + "é\n\u2028" * 100_000
    assert reply(session, long) == long
    failed, refused = session.send("fail"), session.send("refuse")
    assert (failed.status, failed.error) == ("failed", "the model is overloaded")
    assert (refused.status, refused.stop_reason, refused.success) == ("completed", "refusal", False)

    warned = session.send("warn It goes on.")
    notices = [event.text for event in session.events(turn=warned.number) if event.type == "notice"]
    assert (warned.text, notices) == ("", ["Slow: It goes on."])

    died = session.send("die")
    assert (died.status, died.error) == ("interrupted", "The agent exited with 3: last words")
    assert reply(session, "recall").endswith("fail;refuse;warn It goes on.;die;")


@pytest.mark.parametrize(("agent", "message"), [("shell", "echo hanging; sleep 1000"), ("parrot", "hang")])
def test_cancel_ends_the_turn_and_the_queue_but_not_the_session(home, agent, message):
    session = start(home, agent)
    for _ in range(3):
        session.send(message, wait=False)
    eventually(lambda: session.turn(1).text)
    session.cancel(3)
    assert [session.turn(number).status for number in (1, 2, 3)] == ["running", "queued", "cancelled"]
    session.sandbox().pause()
    session.cancel()
    assert [session.turn(number).status for number in (1, 2)] == ["cancelled"] * 2
    assert kinds(session).count("started") == 1
    assert "again" in reply(session, "echo again")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 'no such key' >&2; exit 7", "The agent exited with 7: no such key"),
        ("""read _; echo '{"id": 1, "result": {"protocolVersion": 9}}'; cat""", "version 9"),
        ("""read _; echo '{"id": 1, "result": []}'; cat""", "malformed"),
        ("tr '\\0' x </dev/zero", "more than 16 MiB"),
    ],
)
def test_an_agent_that_cannot_start_fails_the_turn_and_says_why(home, command, cause):
    Agent.add("broken", AgentSpec(acp=("sh", "-c", command)), client=home.client)
    session = start(home, "broken")
    turn = session.send("hello")
    assert (turn.status, cause in turn.error, "started" in kinds(session)) == ("failed", True, False), turn
    eventually(lambda: all(each.info().exit_code is not None for each in session.sandbox().processes()))


def test_a_flood_is_cut_short_and_the_turn_says_so(home):
    turn = start(home, "shell").send("head -c 40M /dev/zero | tr '\\0' x; exit 4")
    assert (turn.status, turn.exit_code, turn.truncated) == ("completed", 4, True)
    assert 31 << 20 < len(turn.text) < 33 << 20


def test_a_task_is_one_turn_and_leaves_only_its_result(home):
    turn = Session.task("shell", "echo done", client=home.client)
    assert (turn.success, turn.text) == (True, "done\n")
    task = Session.get(turn.session, client=home.client)
    eventually(lambda: task.info().status == "ended" and not home.sandboxes())
    assert (task.turn(1), task.last_seen.checkpoint) == (turn, None)
    with pytest.raises(ConflictError, match="has ended"):
        task.send("again")

    kept = asyncio.run(AsyncSession.task("shell", "echo kept >file", keep=True, client=home.client))
    eventually(lambda: home.sandboxes(status="paused"))
    Session.get(kept.session, client=home.client).delete()
    eventually(lambda: home.sandboxes()[0].last_seen.session is None)
    assert out(home.sandboxes()[0], "cat file") == "kept"


def test_ending_keeps_the_files_as_a_snapshot_until_the_session_is_deleted(home):
    with start(home, "shell") as session:
        session.send(GATE, wait=False)
        eventually(lambda: session.sandbox().exec("test -e runs").success)
        snapshot = Snapshot.get(session.checkpoint().checkpoint, client=home.client)
        with pytest.raises(ConflictError, match="checkpoint of a session"):
            snapshot.delete()
    assert (session.last_seen.status, session.turn(1).status, home.sandboxes()) == ("ended", "cancelled", [])
    assert list(session.events(follow=True))[-1].type == "closed"
    assert out(home.create(snapshot=session.last_seen.checkpoint), "cat runs") == "ran"
    session.delete()
    assert not [each for each in Snapshot.list(client=home.client) if each.info.sandbox == session.id]
    with pytest.raises(SessionNotFoundError):
        session.info()


def test_what_cannot_work_is_refused_before_anything_is_queued(home):
    Agent.add("mute", AgentSpec(terminal=("true",)), client=home.client)
    Agent.add("keyed", AgentSpec(acp=("true",), keys=("anthropic", "openai")), client=home.client)
    session = start(home, "shell", name="taken")
    for error, words, attempt in [
        (NotFoundError, "no agent 'clod'", lambda: start(home, "clod")),
        (
            NotFoundError,
            "`crannog secret set anthropic` or `crannog secret set openai`",
            lambda: start(home, "keyed"),
        ),
        (UnsupportedError, "no `acp` command", lambda: start(home, "mute")),
        (ConflictError, "named taken", lambda: start(home, "shell", name="taken")),
        (InvalidRequestError, "ttl", lambda: start(home, "shell", ttl=60)),
        (InvalidRequestError, "empty", lambda: session.send(" \n")),
        (InvalidRequestError, "NUL", lambda: Session.task("shell", "\0", client=home.client)),
        (TooLargeError, "128 KiB", lambda: session.send("x" * 200_000)),
        (InvalidRequestError, "no provider 'moon'.*native", lambda: session.send("true", provider="moon")),
    ]:
        with pytest.raises(error, match=words):
            attempt()
    assert (kinds(session), len(Session.list(client=home.client))) == ([], 1)
    assert session.send("true", provider="native").success
    with pytest.raises(ConflictError, match="bound to the provider native"):
        session.send("true", provider="moon")


def test_a_setup_that_fails_fails_the_turn_and_the_next_one_tries_again(home):
    Profile.create("shaky", setup=["echo no luck; false"], client=home.client)
    session = start(home, "shell", profile="shaky")
    try:
        assert "no luck" in session.send("true").error
        with pytest.raises(ConflictError, match="the session"):
            Profile.delete("shaky", client=home.client)
        Profile.edit("shaky", setup=["echo luck >file"], client=home.client)
        assert reply(session, "cat file") == "luck\n"
    finally:
        session.delete()
        Profile.delete("shaky", client=home.client)
