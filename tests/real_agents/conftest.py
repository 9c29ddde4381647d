import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import Secret
from tests.network.site import self_signed
from tests.real_agents.cast import AGENTS, CONFINED, deploy, real_value
from tests.real_agents.models import ADDRESS, HOSTS, TOOL_HOST, serving_models
from tests.support import temporary_home


@pytest.fixture(scope="package")
def pem(tmp_path_factory):
    if os.geteuid():
        pytest.skip("the model server needs port 443")
    return self_signed(tmp_path_factory.mktemp("models"), HOSTS)


@pytest.fixture(scope="package")
def installed_home(pem, tmp_path_factory, request):
    chosen = [item.name for item in request.session.items if "real_agents" in item.nodeid]
    needed = [AGENTS[0], *(agent for agent in AGENTS[1:] if any(agent.name in name for name in chosen))]
    hosts = ",".join(f"{name}={ADDRESS}" for name in HOSTS)
    with temporary_home(CRANNOG_HOSTS=hosts, SSL_CERT_FILE=str(pem)) as home:
        home.start()
        for name in {key for agent in AGENTS for key in (agent.api_key, agent.preferred_key)}:
            Secret.set(name, real_value(name), client=home.client)
        Secret.set("tools", real_value("tools"), hosts=TOOL_HOST, client=home.client)

        def install(agent):
            deploy(agent, tmp_path_factory.mktemp(agent.name), home.client)
            home.create(agent=agent.name, **CONFINED).delete()

        with ThreadPoolExecutor() as threads:
            list(threads.map(install, needed))
        yield home


@pytest.fixture
def home(installed_home):
    """It has the agents under test installed, a managed one made from each, and every kind of key."""
    yield installed_home
    for sandbox in installed_home.sandboxes():
        sandbox.delete()


@pytest.fixture
def models(pem):
    with serving_models(pem) as models:
        yield models
