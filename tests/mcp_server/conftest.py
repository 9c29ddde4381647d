import pytest

from tests.server.support import running_server


@pytest.fixture(scope="package")
def server():
    with running_server() as server:
        yield server


@pytest.fixture
def admin(server):
    """Of a new workspace. Its sandboxes go with the server."""
    return server.new_workspace()
