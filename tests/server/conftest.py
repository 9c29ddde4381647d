import contextlib

import pytest

from tests.server.support import running_server


@pytest.fixture(scope="package")
def server():
    with running_server(CRANNOG_HOSTS="site.test=127.0.0.1") as server:
        yield server


@pytest.fixture
def admin(server):
    """Of a new workspace on the shared server."""
    admin = server.new_workspace()
    yield admin
    for sandbox in admin.call("GET", "/v1/sandboxes"):
        admin.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")


@pytest.fixture
def own_server():
    """Makes servers for tests that stop, kill or configure one."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **settings: stack.enter_context(running_server(*options, **settings))
