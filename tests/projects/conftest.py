import pytest

from crannog import Agent
from crannog.model.agents import AgentSpec
from crannog.sdk.sync.restore_point import RestorePoint
from tests.projects.support import sh


@pytest.fixture(scope="module", autouse=True)
def robot(shared_home):
    """An agent that is a shell by another name."""
    Agent.add("robot", AgentSpec(terminal=("sh",)), client=shared_home.client)
    yield
    Agent.delete("robot", client=shared_home.client)


@pytest.fixture
def points(home):
    """The home is shared, so other tests' agents have left theirs."""
    for point in RestorePoint.list(client=home.client):
        point.delete()
    return lambda: RestorePoint.list(client=home.client)


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    script = """git init -q -b main; git config user.name 'Ada L'; git config user.email ada@example.test
        mkdir src; printf 'one\\ntwo\\n' >src/app.py; echo .env >.gitignore; echo KEY=1 >.env
        git add -A; git commit -qm first"""
    sh(project, script)
    return project
