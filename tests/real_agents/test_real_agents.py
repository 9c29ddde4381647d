"""Claude Code, Codex and Gemini CLI from npm, with the built-in definitions, against scripted models."""

import pytest

from crannog import Secret, Session
from crannog.sdk.sync.api import api_of
from tests.cli.test_terminal import terminal
from tests.network.site import Handler, git, repository
from tests.real_agents.cast import AGENTS, CONFINED, INSTRUCTIONS, SKILL, real_value
from tests.real_agents.models import TOOL_HOST
from tests.support import eventually, out

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
each_agent = pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)

# Codex's terminal asks for its maker's tip of the day, and has no setting against that.
HARMLESS = {"raw.githubusercontent.com"}


def asked(models, word):
    """The request in which the agent passed on the message, with its tools."""
    return max(
        (each for each in models.requests if f"note-{word}" in each.text), key=lambda each: len(each.text)
    )


def check_outfit(agent, request):
    for expected in (agent.model, INSTRUCTIONS, SKILL, *agent.tools):
        assert expected in request.path + request.text


def check_key(secret, models, sandbox):
    for request in models.requests:
        expected = "tools" if request.headers["Host"] == TOOL_HOST else secret
        assert real_value(expected) in str(request.headers)
        assert "crannog-placeholder" not in str(request.headers)
    everything = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; tar c ~ /workspace /tmp /etc /.crannog"
    held = sandbox.exec(everything).stdout_bytes
    assert b"CRANNOG_AGENT_MODE=" in held and b"crannog-placeholder" in held and b"note-one" in held
    assert real_value("").encode() not in held


def strayed_to(sandbox):
    return {each.host for each in sandbox.denials() if each.reason == "not-allowed"}


def say(session, word):
    turn = session.send(f"note-{word}")
    assert (turn.success, turn.text) == (True, f"finished-{word}"), turn


@each_agent
def test_a_conversation_outlives_its_process_and_its_sandbox(home, models, agent):
    options = {"secrets": [agent.api_key], "idle_timeout": 3, "client": home.client, **CONFINED}
    with Session.start(agent.managed, **options) as session:
        say(session, "one")
        first = session.sandbox()
        assert out(first, "cat one.txt; stat -c %U one.txt") == "one\nuser"
        check_outfit(agent, asked(models, "one"))
        check_key(agent.api_key, models, first)

        (process,) = (each for each in first.processes() if each.id.startswith("agent-"))
        process.kill(15)
        process.wait()
        say(session, "two")
        assert "finished-one" in asked(models, "two").text

        eventually(lambda: session.info().status == "asleep" and session.last_seen.checkpoint)
        assert not strayed_to(first)
        first.delete()
        say(session, "three")
        second = session.sandbox()
        assert second.id != first.id
        assert out(second, "cat one.txt two.txt three.txt") == "one\ntwo\nthree"
        request = asked(models, "three")
        check_outfit(agent, request)
        assert "finished-one" in request.text and "finished-two" in request.text
        assert "<earlier_conversation>" not in request.text  # Its own memory, and not Crannog's retelling.
        if agent.name == "claude":  # By itself it would try for minutes.
            refused = session.send("note-refused")
            assert (refused.status, refused.error) == (
                "failed",
                "The model's API refuses the agent's key (401).",
            )
            say(session, "four")


@each_agent
def test_a_terminal_asks_nothing(home, models, agent):
    sandbox = home.create(agent=agent.managed, **CONFINED)
    launch = api_of(home.client).call("POST", f"/v1/sandboxes/{sandbox.id}/agent", b"{}")
    screen = sandbox.spawn(launch["command"], env=launch["env"], pty=(40, 120))

    def shows(text):
        return any(text in each.data for each in screen.output(follow=False) if each.type == "stdout")

    eventually(lambda: shows(agent.prompt) and any("tools/list" in each.text for each in models.requests))
    screen.write("\x1b[200~note-one\x1b[201~")
    eventually(lambda: shows("note-one"))
    # Gemini takes a return that closely follows a paste as a part of it.
    eventually(lambda: screen.write("\r") or shows("finished-one"))

    assert out(sandbox, "cat one.txt; stat -c %U one.txt") == "one\nuser"
    check_outfit(agent, asked(models, "one"))
    check_key(agent.preferred_key, models, sandbox)
    assert strayed_to(sandbox) <= HARMLESS


def test_run_claude_works_on_a_directory_and_is_returned_to_and_undone(home, models, tmp_path):
    line = ["run", "claude", ".", "--network", "deny-all", "--allow-network", ",".join(CONFINED["allow"])]
    with terminal(home, *line, cwd=tmp_path) as screen:
        screen.expect("bypass")
        screen.type("\x1b[200~note-one\x1b[201~")
        screen.expect("note-one")
        screen.type("\r")
        screen.expect("finished-one")
        screen.type("\x1c")
    with terminal(home, *line, cwd=tmp_path) as screen:
        screen.expect("finished-one")
        screen.type("\x1c")
    assert "finished-two" in home.cli(*line, "--", "-p", "note-two", cwd=tmp_path).stdout
    assert (len(home.sandboxes()), (tmp_path / "two.txt").read_text().strip()) == (1, "two")
    home.cli("restore", "--force", cwd=tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["one.txt"]


def test_a_push_to_an_ssh_style_remote_is_signed_by_the_gateway(home, models, tmp_path):
    models.RequestHandlerClass, models.login = Handler, real_value("github")
    project = repository(models, tmp_path)
    Secret.set("github", models.login, client=home.client)
    try:
        identity = dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"), "tester")
        with Session.start("claude", env=identity, client=home.client, **CONFINED) as session:
            sandbox = session.sandbox()
            launch = api_of(home.client).call(
                "POST", f"/v1/sandboxes/{sandbox.id}/agent", b'{"arguments": ["-v"]}'
            )
            out(sandbox, launch["command"], env=launch["env"])
            out(sandbox, "git clone -q git@github.com:git/project . && git commit -qm two --allow-empty")
            out(sandbox, "git push -q origin HEAD:work")
    finally:
        Secret.delete("github", client=home.client)
    assert git(project, "log", "-1", "--format=%s", "work") == "two"
