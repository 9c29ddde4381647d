import pytest

from tests.network.site import HOSTS, self_signed
from tests.rigs.kubernetes import running_cluster
from tests.server.support import running_server


@pytest.fixture(scope="package")
def cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def pem(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="package")
def server(cluster, pem):
    """It has only the ServiceAccount of the shipped manifests."""
    settings = cluster.settings() | {"CRANNOG_HOSTS": HOSTS, "SSL_CERT_FILE": str(pem)}
    with running_server("--allow-private", "127.0.0.1", **settings) as server:
        yield server
