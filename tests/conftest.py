import contextlib
import json

import pytest
from hypothesis import settings

from tests.support import temporary_home
from tests.thorough import THOROUGH

pytest.register_assert_rewrite("tests.contract")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

LONGEST = ("test_ordinary_user", "test_machines", "test_pods", "test_real_agents")


@pytest.hookimpl(tryfirst=True)  # Before -m is applied.
def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid for part in THOROUGH):
            item.add_marker("thorough")
    # The longest come first, so that no worker is left with one of them at the end.
    items.sort(key=lambda item: item.path.stem not in LONGEST)


def for_a_fixed_order(fixture_name, config):
    """A worker gets its files in any order, so what one file leaves behind must not reach the next."""
    return "module" if hasattr(config, "workerinput") else "session"


@pytest.fixture(scope=for_a_fixed_order)
def shared_home():
    with temporary_home(CRANNOG_HOSTS="site.test=127.0.0.1,other.test=127.0.0.1") as home:
        yield home.start()


@pytest.fixture
def home(shared_home):
    """A running daemon with no sandboxes."""
    yield shared_home
    for sandbox in shared_home.sandboxes():
        sandbox.delete()


@pytest.fixture
def own_home():
    """Makes homes for tests that stop, kill or configure the daemon."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(temporary_home(**settings))


@pytest.fixture
def sandbox(home):
    return home.create()


@pytest.fixture(scope=for_a_fixed_order)
def offers(shared_home):
    """For each check of `diagnose`, whether this host offers it in full."""
    return {
        check["name"]: check["status"] == "ok"
        for check in json.loads(shared_home.cli("diagnose", "--json").stdout)
    }
