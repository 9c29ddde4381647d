import socket

import pytest

from crannog.gateway import upstream
from crannog.gateway.names import canonical_host
from crannog.gateway.proxy import ProxySettings
from tests.gateway.support import echo, read_all


@pytest.fixture
def proxy(serve):
    """Stands in for the far server too, and so connects to nothing."""

    def handle(connection):
        server.requests.append(connection.recv(4096).decode())
        connection.sendall(server.reply + b"\r\n\r\nbanner")

    server = serve(handle)
    server.requests, server.reply = [], b"HTTP/1.1 200 OK"
    server.environ = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{server.port}"}
    return server


@pytest.fixture
def resolving_to(monkeypatch, proxy):
    """Gives every name an address, and lets nothing but the proxy be dialled."""
    dial = upstream._dial

    def only_the_proxy(address, port, timeout):
        assert (str(address), port) == ("127.0.0.1", proxy.port)
        return dial(address, port, timeout)

    monkeypatch.setattr(upstream, "_dial", only_the_proxy)
    return lambda address: monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0))]
    )


@pytest.mark.parametrize(
    ("no_proxy", "host", "port", "through"),
    [
        ("", "a.test", 80, "plain.test"),
        ("", "a.test", 22, "secure.test"),
        ("*", "a.test", 443, None),
        ("x.test, .A.test", "a.test", 443, None),
        ("a.test", "c.b.a.test", 443, None),
        ("a.test", "nota.test", 443, "secure.test"),
        ("a.test:80,<local>", "a.test", 443, "secure.test"),
        ("10.0.0.0/8", "10.1.1.1", 443, None),
    ],
)
def test_which_proxy_is_chosen(no_proxy, host, port, through):
    environ = {"http_proxy": "plain.test:1", "HTTPS_PROXY": "http://secure.test:2", "NO_PROXY": no_proxy}
    chosen = ProxySettings(environ).proxy_for(canonical_host(host), port)
    assert (chosen and chosen.host) == through


@pytest.mark.parametrize("url", ["socks5://me:secret@p.test", "http://me:secret@p.test:port"])
def test_an_unusable_proxy_is_an_error_without_its_password(url):
    with pytest.raises(ConnectionError, match="proxy") as caught:
        ProxySettings({"HTTPS_PROXY": url}).proxy_for("a.test", 443)
    assert "secret" not in str(caught.value)


def test_a_listed_name_goes_by_name_even_if_only_the_proxy_can_resolve_it(inside, proxy):
    sandbox = inside(allow=["far.test"], environ=proxy.environ)
    assert read_all(sandbox.connect("far.test", 22)) == b"banner"
    assert proxy.requests[0].startswith("CONNECT far.test:22 HTTP/1.1\r\n")
    assert "Proxy-Authorization: Basic bWU6cEBzcw==\r\n" in proxy.requests[0]


def test_a_name_of_the_sandboxs_choosing_goes_by_its_checked_address(inside, proxy, resolving_to):
    sandbox = inside(allow=["*.test", "203.0.113.7"], environ=proxy.environ)
    resolving_to("203.0.113.7")
    assert read_all(sandbox.connect("far.test", 443)) == b"banner"
    assert proxy.requests[0].startswith("CONNECT 203.0.113.7:443 ")


@pytest.mark.parametrize(
    ("rule", "host", "reason"),
    [("a.resolved.test", "a.resolved.test", "private-address"), ("*.test", "far.test", "unreachable")],
)
def test_what_fails_the_address_check_never_reaches_the_proxy(inside, proxy, rule, host, reason):
    sandbox = inside(allow=[rule], environ=proxy.environ)
    with pytest.raises(ConnectionResetError):
        sandbox.connect(host, proxy.port).recv(1)
    assert (sandbox.denials()[0].reason, proxy.requests) == (reason, [])


def test_the_proxys_refusal_is_reported(inside, proxy):
    proxy.reply = b"HTTP/1.1 407 Proxy Authentication Required"
    sandbox = inside(allow=["far.test"], environ=proxy.environ)
    with pytest.raises(ConnectionResetError):
        sandbox.connect("far.test", 443).recv(1)
    assert sandbox.denials()[0].detail == "the upstream proxy answered 407"


def test_the_loopback_is_reached_directly(inside, proxy, serve):
    connection = inside(environ=proxy.environ).connect("app.test", serve(echo).port)
    connection.sendall(b"x")
    assert (connection.recv(1), proxy.requests) == (b"x", [])
