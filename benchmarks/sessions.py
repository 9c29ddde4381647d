"""What a session adds to an agent's own time. The agent is a few lines of sh, so that its own is small."""

import asyncio

from benchmarks.table import alone, under
from benchmarks.timing import expect
from crannog import Agent, AgentSpec, AsyncSession, Session
from tests.server.support import running_server
from tests.support import eventually, temporary_home

AGENT = r"""while read -r line; do
    id=${line#*\"id\": }; id=${id%%,*}
    case $line in *session/prompt*) echo '{"method": "session/update", "params": {"sessionId": "s", "update":
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hi"}}}}';; esac
    echo '{"id": '$id', "result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": true},
        "sessionId": "s", "stopReason": "end_turn"}}'
done""".replace("\n        ", " ")


def begin(client):
    Agent.add("tiny", AgentSpec(acp=("sh", "-c", AGENT)), client=client)
    session = Session.start("tiny", client=client)
    expect(session.send("hello").text, "hi")
    return session, lambda: expect(session.send("hello").text, "hi")


def put_to_sleep(session):
    sandbox, before = session.sandbox(), session.info().checkpoint
    sandbox.hibernate()
    eventually(lambda: session.info().checkpoint != before)
    return sandbox


def main():
    with temporary_home() as home:
        client = home.start().client
        session, message = begin(client)
        alone("A message to a running session", message, under(20))
        with asyncio.Runner() as runner:
            awaited = runner.run(AsyncSession.get(session.id, client=client))
            alone("The same, async", lambda: runner.run(awaited.send("hello")), under(20))

        def send():
            return home.cli("session", "send", session.id, "hi")

        alone("The same, `session send` as a whole process", send, rounds=9)
        shell = Session.start("shell", client=client)
        alone("A command to a `shell` session", lambda: expect(shell.send("echo hi").text, "hi\n"), under(20))

        def task():
            return expect(Session.task("shell", "echo hi", client=client).text, "hi\n")

        alone("A `shell` task", task, rounds=9)
        session.sandbox().exec("head -c 100M /dev/urandom >large; seq 5000 | xargs touch")
        for name, prepare in {
            "A message that wakes a session with 100 MB in 5,000 files": lambda *_: put_to_sleep(session),
            "The same, on a new sandbox from its checkpoint": lambda *_: put_to_sleep(session).delete(),
        }.items():
            prepare()
            alone(name, (message, prepare), under(100), rounds=5)
            message()
        for _ in range(1000):
            message()
        alone("A message after 1,000 turns", message, under(20))
        alone("Replaying their 4,000 events", lambda: sum(1 for _ in session.events()), rounds=3)
    with running_server() as server:
        alone("A message on a server", begin(server.admin.invite("ada", "operator").client)[1], under(20))


if __name__ == "__main__":
    main()
