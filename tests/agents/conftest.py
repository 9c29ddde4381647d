import pytest

from crannog import Agent, Session
from tests.agents.support import add_parrot


@pytest.fixture
def home(home):
    add_parrot(home.client)
    yield home
    for session in Session.list(client=home.client):
        session.delete()
    for agent in Agent.list(client=home.client):
        if agent.kind == "managed":
            Agent.retire(agent.name, client=home.client)
        if agent.kind != "built-in":
            Agent.delete(agent.name, client=home.client)
