import pytest

from tests.runners.support import running_runner
from tests.server.faulty_proxy import FaultyProxy
from tests.server.support import running_server


@pytest.fixture(scope="package")
def server():
    with running_server() as server:
        yield server


@pytest.fixture(scope="package")
def shared_runner(server):
    """It dials through `proxy`, in a workspace of its own."""
    with (
        FaultyProxy(server.url) as proxy,
        running_runner(server.new_workspace(), url=proxy.url, labels={"site": "a"}) as runner,
    ):
        runner.proxy = proxy
        yield runner


@pytest.fixture
def runner(shared_runner):
    yield shared_runner.until("online")
    proxy, admin = shared_runner.proxy, shared_runner.admin
    proxy.answer, proxy.cut_every, proxy.is_silent = None, None, False
    for sandbox in admin.call("GET", "/v1/sandboxes"):
        admin.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")
