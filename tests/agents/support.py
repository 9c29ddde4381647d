from pathlib import Path

import acp

from crannog import Agent, AgentSpec, Mount, Session

PARROT_MOUNTS = (
    Mount(str(Path(acp.__file__).parent.parent), "/mnt/packages", read_only=True),
    Mount(str(Path(__file__).parent), "/mnt/tests", read_only=True),
)
GATE = "echo ran >>runs; until [ -e open ]; do sleep 0.02; done; echo through"


def add_parrot(client, name="parrot", continues="resume", **fields):
    command = ("python", "/mnt/tests/parrot.py", continues)
    spec = AgentSpec(acp=command, acp_mode="free", env={"PYTHONPATH": "/mnt/packages"}, **fields)
    Agent.add(name, spec, client=client)


def start(home, agent, **options):
    mounts = () if agent == "shell" else PARROT_MOUNTS
    return Session.start(agent, client=home.client, **{"mounts": mounts} | options)


def reply(session, text):
    turn = session.send(text)
    assert turn.success, turn
    return turn.text


def kinds(session):
    return [event.type for event in session.events()]
