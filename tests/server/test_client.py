"""The SDK and the CLI as clients of a server."""

import asyncio
import base64
import contextlib
import io
import json
import os
import resource
import socket
import ssl
import subprocess
import sys

import pytest

from crannog import (
    AsyncSandbox,
    Client,
    CrannogError,
    InvalidRequestError,
    QuotaError,
    Sandbox,
    UnauthenticatedError,
    UnreachableError,
    UnsupportedError,
)
from crannog.sdk.proxy import proxy_for
from crannog.sdk.sync.api import Api
from tests.rigs.registry_servers import Reply, Server, certify
from tests.server.faulty_proxy import FaultyProxy, reply, write_certificate
from tests.support import PATIENCE, eventually, out


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CRANNOG_HOME", str(tmp_path / "home"))
    yield
    assert not (tmp_path / "home" / "daemon.lock").exists(), "a local daemon was started"


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("HTTPS://Example.COM:443/", "https://example.com"),
        ("https://example.com:8443/team/a//", "https://example.com:8443/team/a"),
        ("http://[::1]:80", "http://[::1]"),
        ("http://localhost:7420", "http://localhost:7420"),
    ],
)
def test_one_address_has_one_url(given, url):
    assert Client(given, "key").url == url


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("http://example.com", "key", "plain HTTP"),
        ("http://127.0.0.1.example.com", "key", "plain HTTP"),
        ("example.com", "key", "not a server's address"),
        ("https://example.com:99999", "key", "not a server's address"),
        ("https://me:s3cret@example.com", "key", "not a server's address"),
        ("https://example.com/a\r\nb: c", "key", "not a server's address"),
        ("https://example.com", "s3cret\r\nb: c", "no key has"),
    ],
)
def test_a_bad_address_or_key_is_refused_and_not_repeated(url, key, cause):
    with pytest.raises(InvalidRequestError, match=cause) as caught:
        Client(url, key)
    assert "s3cret" not in str(caught.value)


def test_a_wrong_address_or_key_fails_without_waiting(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{closed.getsockname()[1]}", "key")
        with pytest.raises(UnreachableError, match=r"refused.*Check the address"):
            Sandbox.list(client=client)
    with pytest.raises(UnauthenticatedError):
        Sandbox.list(client=Client(server.url, "wrong"))


def test_tls_is_verified_and_carries_much_both_ways(own_server, tmp_path):
    certificate, key = write_certificate(tmp_path)
    server = own_server("--tls-cert", certificate, "--tls-key", key)
    with pytest.raises(UnreachableError, match=r"not trusted.*--ca"):
        Sandbox.list(client=Client(server.url, server.admin.key))
    with pytest.raises(UnreachableError, match="not trusted"):
        Sandbox.list(client=Client(server.url.replace("127.0.0.1", "localhost"), "key", ca=certificate))
    client, data = Client(server.url, server.admin.key, ca=certificate), os.urandom(9 << 20)
    sandbox = Sandbox.create(client=client)
    sandbox.files.write("data", data)

    async def echo():
        same = await AsyncSandbox.get(sandbox.id, client=client)
        return await same.exec("cmp - data && cat data", stdin=io.BytesIO(data))

    assert asyncio.run(echo()).stdout_bytes == data
    sandbox.delete()

    env = server.client_env
    server.state.cli("login", server.url, "--ca", certificate, input=server.admin.key, env=env)
    certificate.unlink()
    assert server.state.cli("--cloud", "run", "--", "echo", "hi", env=env).stdout == "hi\n"


def test_handshakes_that_never_end_cannot_use_up_the_servers_descriptors(own_server, tmp_path):
    certificate, key = write_certificate(tmp_path)
    server = own_server("--tls-cert", certificate, "--tls-key", key)
    address = "127.0.0.1", int(server.url.rpartition(":")[2])
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(400)]
        assert Sandbox.list(client=Client(server.url, server.admin.key, ca=certificate)) == []
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 150
        assert strangers[0].recv(1) == b""
        strangers[-1].setblocking(False)
        with pytest.raises(BlockingIOError):
            strangers[-1].recv(1)


def test_a_proxy_carries_tls_unless_the_server_is_exempt(server, tmp_path, monkeypatch):
    certify(tmp_path / "front", "sandboxes.test")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "front.pem", tmp_path / "front.key")

    def answer(request):
        if request.headers["proxy-authorization"] != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            return Reply(407)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with context.wrap_socket(request.connection.dup(), server_side=True) as inner:
            assert b"Bearer the-key" in inner.recv(1 << 14)
            inner.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n[]")
        return None

    client = Client("https://sandboxes.test:8443", "the-key", ca=tmp_path / "front.pem")
    with Server(answer) as proxy:
        monkeypatch.setenv("no_proxy", "other.test")
        monkeypatch.setenv("https_proxy", f"http://me:wrong@{proxy.host}")
        with pytest.raises(UnreachableError, match=f"proxy {proxy.host}: it answered 407"):
            Sandbox.list(client=client)
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@{proxy.host}")
        assert Sandbox.list(client=client) == []
        Sandbox.list(client=server.admin.client)
    assert {request.path for request in proxy.requests} == {"sandboxes.test:8443"}
    assert proxy_for(client.server.address)
    monkeypatch.setenv("no_proxy", "other.test, .test")
    assert not proxy_for(client.server.address)


def test_every_page_is_listed_through_a_path_prefix(admin):
    made = [admin.create().id for _ in range(3)]
    with FaultyProxy(admin.server.url, "/team") as proxy:
        listed = Api(Client(proxy.url, admin.key)).call("GET", "/v1/sandboxes?limit=2")
        assert [each["id"] for each in listed] == made
        assert proxy.seen("GET /team/v1/sandboxes") == 2


@pytest.mark.parametrize(
    ("answer", "kind", "words", "wait"),
    [
        (reply(429, b"slow down", "Retry-After: 7"), QuotaError, "429", 7),
        (reply(429, b"", "Retry-After: Wed, 21 Oct 2015 07:28:00 GMT"), QuotaError, "429", 0),
        (reply(200, b"<html>"), UnreachableError, "does not answer as Crannog", None),
        (reply(307, b"", "Location: https://other.test/"), UnreachableError, "redirects", None),
        (reply(200, b"[]", 'Link: <https://other.test/>; rel="next"'), CrannogError, "not a path", None),
        (reply(409, b'{"code": "daemon_outdated", "message": "Old."}'), CrannogError, "Old", None),
    ],
    ids=["seconds", "date", "html", "redirect", "link", "outdated"],
)
def test_an_odd_reply_is_one_clear_error(server, answer, kind, words, wait):
    with FaultyProxy(server.url) as proxy:
        proxy.answer = answer
        with pytest.raises(kind, match=words) as caught:
            Sandbox.list(client=Client(proxy.url, "key"))
        assert (caught.value.retry_after, len(proxy.requests)) == (wait, 1)


def test_a_block_is_held_by_a_presence_that_comes_back(admin):
    with FaultyProxy(admin.server.url) as proxy:
        client = Client(proxy.url, admin.key)
        with Sandbox.create(client=client) as first, Sandbox.create(client=client):
            holders = {request.rpartition(b"\r\n")[2] for request in proxy.requests if b"PUT " in request}
            (token,) = [json.loads(holder)["presence"] for holder in holders]
            eventually(lambda: proxy.seen(f"GET /v1/presence/{token} ") == 1)
            proxy.cut()
            eventually(lambda: proxy.seen(f"GET /v1/presence/{token} ") == 2)
        assert first.info().status == "destroyed"


_FORKING = """
import os, pathlib, sys, crannog
def sockets():
    return sum(pathlib.Path(f"/proc/self/fd/{number}").is_socket() for number in range(3, 99))
with crannog.Sandbox.create() as sandbox:
    sys.stdin.readline()
    sandbox._api.client.close()
    before = sockets()
    if not os.fork():
        print(before, sockets(), flush=True)
        with crannog.Sandbox.create():
            pass
        os._exit(0)
    os.wait()
"""


def test_a_forked_child_has_its_own_presence_and_not_its_parents(admin):
    with FaultyProxy(admin.server.url) as proxy:
        env = os.environ | {"CRANNOG_URL": proxy.url, "CRANNOG_API_KEY": admin.key}
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", _FORKING], env=env, text=True, **pipes) as program:
            eventually(lambda: proxy.seen("GET /v1/presence/"))
            assert program.communicate("\n")[0] == "1 0\n"
        assert len({request.rpartition(b"\r\n")[2] for request in proxy.requests if b"PUT " in request}) == 2


def test_a_directory_is_refused_before_anything_is_done(admin, tmp_path):
    with pytest.raises(UnsupportedError, match="crannog cp"):
        admin.create(mounts=tmp_path)
    (tmp_path / "sbxenv.yaml").write_text(
        "schemaVersion: '1'\nagent: shell\nworkspace: ./new\nlifecycle: {initialize: [{command: touch ran}]}"
    )
    refused = admin.cli("env", "create", "-y", cwd=tmp_path, check=False)
    assert "`crannog --cloud cp`" in refused.stderr
    assert os.listdir(tmp_path) == ["sbxenv.yaml"]


def test_verbs_act_on_the_server_and_their_hints_do_too(admin):
    sandbox = admin.create(name="web")
    admin.cli("exec", "web", "--", "sh", "-c", "echo $0 >seen", "--cloud")
    assert out(sandbox, "cat seen") == "--cloud"
    missing = admin.cli("exec", "other", "--", "true", check=False)
    assert (missing.returncode, "`crannog --cloud ls`" in missing.stderr) == (125, True)
    for local in (["config"], ["daemon", "restart"]):
        assert "this machine's daemon" in admin.cli(*local, check=False).stderr


def test_two_members_each_get_their_own_shell(admin):
    other = admin.invite("other")
    first, second, again = (each.cli("run", "-d", "shell").stdout for each in (admin, other, other))
    assert first != second == again
