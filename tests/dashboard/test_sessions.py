"""Conversations, and the choice of where they run."""

import pytest

from crannog import Agent, Runner, Session
from tests.agents.support import add_parrot, start
from tests.dashboard.support import HOSTILE
from tests.runners.support import running_runner

pytestmark = pytest.mark.slow


def test_the_first_message_locks_the_environment(page, admin):
    Runner.add("not-enrolled", serves="workspace", client=admin.client)
    with running_runner(admin):
        page.sign_in(admin).click("Sessions")
        page.click("New session")
        page.choose("Agent", "shell")
        page.submit("Start", Name="fix")
        page.wait(lambda: page.texts(".composer option"), lambda seen: seen == ["Auto", "Cloud", "office"])
        page.choose("Environment", "office")
        page.fill("Message", f"echo $((6 * 7))'{HOSTILE}'; exit 3")
        page.press("Enter")
        page.sees(f"42{HOSTILE}", "Exit 3", "Locked for this session")
        page.sees("office", "Running", within=".binding")

        page.visit("/sessions/fix").sees(f"42{HOSTILE}")
        selector = page.control("Environment")
        assert page.tab.value(f"[{selector}.disabled, {selector}.value]") == [True, "office"]
        assert Session.get("fix", client=admin.client).sandbox().info().provider == "office"

        page.sign_in(admin.invite("vic", "viewer")).visit("/sessions/fix").sees(
            "This conversation is for admin"
        )
        assert not {"Send", "End", "Delete"} & set(page.controls())
        page.expected += ["status of 404", "ERR_INCOMPLETE_CHUNKED_ENCODING"]  # It goes while it is shown.
        page.sign_in(admin).visit("/sessions/fix").click("Delete")
        page.submit("Delete")
        page.sees("No sessions yet")


def test_a_turn_can_be_stopped_and_the_session_ended(page, admin):
    session = Session.start("shell", client=admin.client)
    session.send("echo $((6 * 7))x; sleep 1000", wait=False)
    page.sign_in(admin).visit(f"/sessions/{session.id}").sees("42x")
    page.click("Stop")
    page.sees("Cancelled")
    page.click("End")
    page.submit("End")
    page.sees("The session has ended", "Ended")
    assert "Send" not in page.controls()


def test_an_agents_words_and_tool_calls_show_in_order(page, home):
    add_parrot(home.client)
    session = start(home, "parrot")
    page.follow(home.cli("ui", "--no-open").stdout).visit(f"/sessions/{session.id}")
    page.fill("Message", "run echo $((6 * 7))")
    page.click("Send")
    page.sees("42", within=".conversation")
    assert page.texts("article > *")[:4] == ["run echo $((6 * 7))", "On it.", "echo $((6 * 7))", "42"]
    session.delete()
    page.expected += ["status of 404", "ERR_INCOMPLETE_CHUNKED_ENCODING"]
    Agent.delete("parrot", client=home.client)
