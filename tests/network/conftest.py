import pytest

from crannog import Environment, Policy, Profile, Secret
from tests.network.site import HOSTS, self_signed, serving
from tests.support import temporary_home


@pytest.fixture(scope="package")
def pem(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="package")
def trusting_home(pem):
    with temporary_home(CRANNOG_HOSTS=HOSTS, SSL_CERT_FILE=str(pem)) as home:
        yield home.start()


@pytest.fixture
def home(trusting_home):
    """Its host trusts the site's certificate, and knows the site's names as the loopback."""
    yield trusting_home
    client = trusting_home.client
    for sandbox in trusting_home.sandboxes():
        sandbox.delete()
    for profile in Profile.list(client=client):
        if profile.version:
            Profile.delete(profile.name, client=client)
    for environment in Environment.list(client=client):
        Environment.delete(environment.name, client=client)
    for secret in Secret.list(client=client):
        member = secret.scope.removeprefix("member ") if secret.scope != "workspace" else None
        Secret.delete(secret.name, member=member, client=client)
    policy = Policy(client=client)
    policy.remove(*(rule.rule for rule in policy.info().rules if rule.origin == "workspace"))
    policy.set_preset("balanced")


@pytest.fixture
def site(pem):
    with serving(pem) as site:
        yield site


@pytest.fixture
def plain_site():
    with serving() as site:
        yield site
