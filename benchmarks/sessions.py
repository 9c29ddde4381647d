"""What a session adds to an agent's own time. The agent is a few lines of sh, so that its own is small."""

import asyncio
import json
import statistics
import subprocess
import time

from benchmarks.side_by_side import GAP, expect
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


def row(name, work, prepare=lambda: None, goal="", rounds=30):
    times = []
    for _ in range(rounds):
        prepare()
        time.sleep(GAP)
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1000)
    print(f"| {name} | {statistics.median(times):.1f} ms | {max(times):.0f} ms | {goal} |", flush=True)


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
    print("| | Median | Slowest | Goal |\n|---|---|---|---|")
    with subprocess.Popen(["sh", "-c", AGENT], stdin=-1, stdout=-1, bufsize=0) as bare:
        prompt = json.dumps({"id": 1, "method": "session/prompt"}).encode() + b"\n"
        row("The agent alone, on pipes", lambda: (bare.stdin.write(prompt), bare.stdout.readline()))
    with temporary_home() as home:
        client = home.start().client
        session, message = begin(client)
        row("A message to a running session", message, goal="20 ms")
        with asyncio.Runner() as runner:
            awaited = runner.run(AsyncSession.get(session.id, client=client))
            row("The same, async", lambda: runner.run(awaited.send("hello")), goal="20 ms")
        row(
            "The same, `session send` as a whole process",
            lambda: home.cli("session", "send", session.id, "hi"),
        )
        shell = Session.start("shell", client=client)
        row(
            "A command to a `shell` session", lambda: expect(shell.send("echo hi").text, "hi\n"), goal="20 ms"
        )
        row("A `shell` task", lambda: expect(Session.task("shell", "echo hi", client=client).text, "hi\n"))
        session.sandbox().exec("head -c 100M /dev/urandom >large; seq 5000 | xargs touch")
        for name, prepare in {
            "A message that wakes it, with 100 MB in 5,000 files": lambda: put_to_sleep(session),
            "The same, on a new sandbox": lambda: put_to_sleep(session).delete(),
        }.items():
            row(name, message, prepare, "100 ms", rounds=10)
        for _ in range(5000):
            message()
        row("A message after 5,000 turns", message, goal="20 ms")
        row("Replaying their 20,000 events", lambda: sum(1 for _ in session.events()), rounds=3)
    with running_server() as server:
        row("A message on a server", begin(server.admin.invite("ada", "operator").client)[1], goal="20 ms")


if __name__ == "__main__":
    main()
