"""A tenant's pull reaches no address that a sandbox could not."""

import contextlib
import socket
from ipaddress import ip_address

import msgspec
import pytest

from crannog import Image
from crannog.control.images.pull_guard import PullGuard
from crannog.gateway import upstream
from crannog.images.oci.registry import RemoteRepository
from crannog.model.errors import ForbiddenError, UnreachableError
from crannog.model.references import parse_reference
from crannog.model.settings import read_settings
from tests.rigs.oci import entry, image, layer
from tests.rigs.registry import docker_registry
from tests.rigs.registry_servers import Front, Reply, Server, certify, tunnel_to

MADE = image(layer(entry("file", "content")))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as running:
        running.push(MADE, "team/app:latest")
        yield running


@pytest.fixture
def front(registry):
    with Front(registry) as server:
        yield server


@pytest.fixture
def guard(tmp_path):
    settings = read_settings(tmp_path)
    return lambda *allowed, **chosen: PullGuard(msgspec.structs.replace(settings, **chosen), allowed)


@pytest.fixture
def look_up(tmp_path):
    def run(host, guard, ca=b""):
        reference = parse_reference(f"{host}/team/app")
        repository = RemoteRepository(reference, None, read_settings(tmp_path), lambda: ca, guard)
        with contextlib.closing(repository):
            return repository.look_up()[0]

    return run


def test_a_server_pulls_from_loopback_only_where_its_operator_opened_that(own_server, front):
    server = own_server("--allow-private", front.host)
    with Server(lambda _: Reply(200)) as inner, pytest.raises(ForbiddenError, match="not a public address"):
        Image.pull(f"{inner.host}/team/app", client=server.admin.client)
    assert not inner.requests
    assert Image.pull(f"{front.host}/team/app", client=server.admin.client)
    assert {request.headers["host"] for request in front.requests} == {front.host}


@pytest.mark.parametrize("host", ["localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"])
def test_no_spelling_of_loopback_passes(guard, front, host):
    with pytest.raises(ForbiddenError):
        guard().addresses("https", host, front.server_port, False)


@pytest.mark.parametrize("way", ["redirect", "token server"])
def test_a_trusted_registry_cannot_lead_to_another_port(guard, look_up, front, way):
    with Server(lambda _: Reply(200)) as inner:
        url = f"http://{inner.host}/"
        lead = Reply(307, headers={"location": url})
        if way == "token server":
            lead = Reply(401, headers={"www-authenticate": f'Bearer realm="{url}"'})
        front.fault = lambda request, _: lead if "manifests" in request.path else None
        with pytest.raises(ForbiddenError, match=inner.host):
            look_up(front.host, guard(insecure_registries=(front.host,)))
    assert not inner.requests


def test_the_operators_hosts_are_trusted_by_exact_name_and_port(guard, look_up, front):
    mirrored = guard(registry_mirror=front.host)
    assert look_up(front.host, mirrored) == MADE.descriptor["digest"]
    with pytest.raises(ForbiddenError):
        look_up(f"localhost:{front.server_port}", mirrored)
    with pytest.raises(ForbiddenError):
        look_up(front.host, guard(registry_mirror="127.0.0.1"))


def test_the_address_that_passed_is_the_one_connected_to(guard, look_up, registry, tmp_path, monkeypatch):
    certify(tmp_path / "server")
    ca = (tmp_path / "server.pem").read_bytes()
    tls = {"certificate": str(tmp_path / "server.pem"), "key": str(tmp_path / "server.key")}
    resolve, answers = socket.getaddrinfo, {b"registry.test": "127.0.0.1", b"other.test": "127.0.0.1"}

    def only_for_the_guard(host, *more, **options):
        assert host in answers or host == "127.0.0.1"  # So nothing but loopback can be dialled.
        return resolve(answers.get(host, host), *more, **options)

    with docker_registry(registry.directory, tls=tls) as secure, Server(tunnel_to(secure.host)) as proxy:
        monkeypatch.setattr(socket, "getaddrinfo", only_for_the_guard)
        monkeypatch.setenv("https_proxy", f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        port, opened = secure.host.partition(":")[2], guard("127.0.0.1", "192.0.2.1")
        assert look_up(f"registry.test:{port}", opened, ca) == MADE.descriptor["digest"]
        with pytest.raises(UnreachableError, match=r"certificate of other\.test"):
            look_up(f"other.test:{port}", opened, ca)
        assert not proxy.requests
        # Only the proxy ever sees this address, and it leads to the registry on loopback.
        answers[b"registry.test"] = "192.0.2.1"
        assert look_up("registry.test", opened, ca) == MADE.descriptor["digest"]
        assert {request.path for request in proxy.requests} == {"192.0.2.1:443"}
        assert opened.addresses("https", "registry-1.docker.io", None, True) is None


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "169.254.169.254", "172.16.0.1", "192.168.1.1", "9.9.9.9"),
        *("::", "::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a9fe:a9fe::1"),
    ],
)
def test_private_link_local_and_own_addresses_are_refused(guard, monkeypatch, address):
    monkeypatch.setattr(upstream, "is_own_address", lambda each: str(each) == "9.9.9.9")
    public, granted, refused = map(ip_address, ("1.1.1.1", "10.9.0.1", address))
    permitted = guard("10.9.0.0/16:443").permitted
    assert permitted("registry.test", 443, [refused, public, granted]) == [public, granted]
    with pytest.raises(ForbiddenError):
        permitted("registry.test", 444, [refused, granted])
