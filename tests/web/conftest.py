import pytest

from tests.server.conftest import admin, own_server  # noqa: F401
from tests.server.support import running_server
from tests.web.support import Browser


@pytest.fixture(scope="package")
def server():
    with running_server() as server:
        yield server


@pytest.fixture(scope="module")
def local(shared_home):
    """A browser that is signed in to the local daemon."""
    return Browser.following(shared_home.cli("ui", "--no-open").stdout)
