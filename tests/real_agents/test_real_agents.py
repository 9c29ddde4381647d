"""Claude Code, Codex and Gemini CLI as npm has them, with the built-in definitions, against scripted models."""

import json

import pytest

from crannog import Session
from crannog.sdk.sync.api import api_of
from tests.real_agents.cast import AGENTS, CONFINED, INSTRUCTIONS, SKILL, real_value
from tests.real_agents.models import TOOL_HOST
from tests.support import eventually, out

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)]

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


def say(session, word):
    turn = session.send(f"note-{word}")
    assert (turn.success, turn.text) == (True, f"finished-{word}"), turn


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
        assert first.denials() == []
        first.delete()
        say(session, "three")
        second = session.sandbox()
        assert second.id != first.id
        assert out(second, "cat one.txt two.txt three.txt") == "one\ntwo\nthree"
        request = asked(models, "three")
        check_outfit(agent, request)
        assert "finished-one" in request.text and "finished-two" in request.text
        assert "<earlier_conversation>" not in request.text  # Its own memory, and not Crannog's retelling.


def test_a_terminal_asks_nothing(home, models, agent):
    sandbox = home.create(agent=agent.managed, **CONFINED)
    launch = api_of(home.client).call("POST", f"/v1/sandboxes/{sandbox.id}/agent", json.dumps({}).encode())
    terminal = sandbox.spawn(launch["command"], env=launch["env"], pty=(40, 120))

    def shows(text):
        return any(text in each.data for each in terminal.output(follow=False) if each.type == "stdout")

    eventually(lambda: shows(agent.prompt) and any("tools/list" in each.text for each in models.requests))
    terminal.write("\x1b[200~note-one\x1b[201~")
    eventually(lambda: shows("note-one"))
    # Gemini takes a return that closely follows a paste as a part of it.
    eventually(lambda: terminal.write("\r") or shows("finished-one"))

    assert out(sandbox, "cat one.txt; stat -c %U one.txt") == "one\nuser"
    check_outfit(agent, asked(models, "one"))
    check_key(agent.preferred_key, models, sandbox)
    assert {each.host for each in sandbox.denials()} <= HARMLESS
