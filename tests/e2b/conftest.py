"""E2B's clients default to E2B's cloud, so every test here has variables that point at its own daemon."""

import json
import os

import e2b
import pytest

from tests.server.support import running_server


def variables_of(home_or_caller):
    return json.loads(home_or_caller.cli("e2b", "env", "--json").stdout)


def options_of(variables):
    """The same, as keywords for a client's calls."""
    names = ("api_key", "api_url", "sandbox_url", "domain")
    return {name: variables[f"E2B_{name.upper()}"] for name in names}


@pytest.fixture(scope="module", autouse=True)
def e2b_env(shared_home):
    variables = variables_of(shared_home)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables
    for sandbox in shared_home.sandboxes():
        sandbox.delete()


@pytest.fixture
def e2b_sandbox(e2b_env):
    with e2b.Sandbox.create() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def server():
    """A team's server. `options_of(variables_of(server.admin))` points a client at it."""
    with running_server() as server:
        yield server
