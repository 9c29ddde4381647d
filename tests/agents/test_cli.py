"""The commands of sessions and agents."""

import json

from crannog import Session
from tests.agents.support import start
from tests.cli.test_terminal import terminal
from tests.network.site import git
from tests.support import eventually


def test_a_session_from_start_to_end(home, tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "config", "user.name", "Tester")
    git(tmp_path, "config", "user.email", "tester@example.com")
    session = home.cli("session", "start", "shell", tmp_path, "--name", "job").stdout.strip()
    done = home.cli("session", "send", "job", "printf out; printf err >&2; exit 3", check=False)
    # A notice comes first if the sandbox is slow to be made.
    assert (done.returncode, done.stdout, done.stderr.rpartition("\n")[2]) == (3, "out", "err")
    assert (
        home.cli("session", "send", session, "-", input="\ufeffecho $GIT_AUTHOR_NAME >who\r\n").stdout == ""
    )
    assert (tmp_path / "who").read_text() == home.cli("exec", "job", "--", "cat", "who").stdout == "Tester\n"
    assert home.cli("session", "send", "job", "echo later", "--detach").stdout == "3\n"
    assert home.cli("session", "attach", "job", input="echo piped\n").stdout.endswith(
        "later\n> echo piped\npiped\n"
    )
    assert json.loads(home.cli("session", "send", "job", "echo x", "--json").stdout)["text"] == "x\n"
    assert "> echo later\nlater\n" in home.cli("session", "show", "job").stdout
    events = map(json.loads, home.cli("session", "events", "job", "--turn", 3).stdout.splitlines())
    assert [event["type"] for event in events] == ["message", "started", "text", "ended"]
    assert [each["name"] for each in json.loads(home.cli("session", "ls", "--json").stdout)] == ["job"]
    assert "its files are in the snapshot" in home.cli("session", "end", "job").stderr
    assert "job" not in home.cli("session", "ls").stdout
    late = home.cli("session", "send", "job", "true", check=False)
    assert (late.returncode, "has ended" in late.stderr) == (125, True)
    home.cli("session", "rm", "--ended", "--force")
    assert json.loads(home.cli("session", "ls", "--all", "--json").stdout) == []


def test_a_terminal_sends_cancels_and_detaches_and_the_agent_cannot_steer_it(home):
    session = start(home, "parrot")
    with terminal(home, "session", "attach", session.id) as screen:
        screen.expect("attached")
        screen.type("run printf 'a\\033]0;title\\007b'\n")
        screen.expect("a]0;titleb")
        screen.type("hang\n")
        screen.expect("hanging")
        screen.type("\x03")
        screen.expect("Turn 2 was cancelled")
        screen.type("hang\n")
        screen.expect("hanging")
        screen.type("\x1c")
    assert session.turn(3).status == "running"
    session.cancel()
    with terminal(home, "session", "send", session.id, "hang") as screen:
        screen.expect("hanging")
        screen.type("\x03")
    assert session.turn(4).status == "cancelled"


def test_a_declaration_goes_out_and_comes_back_and_a_task_cleans_up(home, tmp_path):
    (tmp_path / "copy.yaml").write_text(home.cli("agent", "show", "claude").stdout)
    assert home.cli("agent", "add", tmp_path / "copy.yaml").stdout == "copy\n"
    agents = {each["name"]: each for each in json.loads(home.cli("agent", "ls", "--json").stdout)}
    assert {"claude", "codex", "gemini", "shell"} <= agents.keys()
    assert agents["copy"]["spec"] == agents["claude"]["spec"]
    keyless = home.cli("session", "task", "copy", "hello", check=False)
    assert (keyless.returncode, "`crannog secret set anthropic`" in keyless.stderr) == (125, True)
    assert home.cli("session", "task", "shell", "echo $A", "-e", "A=b").stdout == "b\n"
    assert home.cli("session", "task", "shell", " ", check=False).returncode == 125
    eventually(lambda: not home.sandboxes())
    assert [each.last_seen.status for each in Session.list(client=home.client)] == ["ended"]
