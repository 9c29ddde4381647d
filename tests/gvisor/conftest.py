import pytest

from tests.network.site import HOSTS, self_signed
from tests.support import temporary_home


@pytest.fixture(scope="package")
def pem(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="package")
def shared_home(pem):
    """Its host trusts the site's certificate, and knows the site's names as the loopback."""
    with temporary_home(CRANNOG_HOSTS=HOSTS, SSL_CERT_FILE=str(pem)) as home:
        yield home.start()


@pytest.fixture
def sandbox(home):
    return home.create(provider="gvisor")
