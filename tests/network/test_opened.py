"""Traffic that the gateway opens is otherwise as it was sent."""

import contextlib
import hashlib
import os
import socket
import threading
from pathlib import Path

import pytest
import websockets
from websockets.sync.server import serve

from crannog import Secret
from tests.gateway.support import Server
from tests.network.site import PACKED, server_context
from tests.support import out

SEND = """import socket, ssl, sys
stream = socket.create_connection(("api.test", int(sys.argv[1])))
stream = ssl.create_default_context().wrap_socket(stream, server_hostname="api.test")
stream.sendall(sys.stdin.buffer.read())
while data := stream.recv(65536): sys.stdout.buffer.write(data)"""
HEAD = "POST /mirror HTTP/1.1\r\nHost: api.test\r\n"


@pytest.fixture
def opened(home):
    Secret.set("key", "the-real-value", hosts="api.test", client=home.client)
    return home.create(secrets="key", allow=["api.test", "127.0.0.1"])


def test_events_arrive_as_they_are_sent(opened, site):
    process = opened.spawn(f"curl -NsS {site.url('/events')}")
    assert next(process.output()).data == "data: one\n\n"
    site.go_on.set()
    assert process.wait().stdout == "data: one\n\ndata: two\n\n"


def test_bodies_and_paths_pass_intact(opened, site):
    assert opened.exec(f"curl -sS {site.url('/gzip')}").stdout_bytes == PACKED
    path = "/a%2fb/../%2E//c?d=%20&e=+"
    assert out(opened, ["curl", "-sS", "--path-as-is", site.url(path)]) == path
    opened.files.write("big", data := os.urandom(20 << 20))
    for upload in ("-T big", "-T - <big", "--http1.0 --no-alpn -T big"):
        assert out(opened, f"curl -sS {site.url('/digest')} {upload}") == hashlib.sha256(data).hexdigest()
    assert [request.headers["Transfer-Encoding"] for request in site.requests[-3:]] == [None, "chunked", None]
    assert opened.exec(f"curl -sS -T big {site.url('/mirror')}").stdout_bytes == data


def test_one_connection_carries_many_requests(opened, site):
    requests = "HEAD /one HTTP/1.1\r\nHost: api.test\r\n\r\n" + f"{HEAD}Content-Length: 3\r\n\r\ntwo"
    requests += "GET /three HTTP/1.1\r\nHost: API.test.:1\r\nMiXed: 1\r\nConnection: close\r\n\r\n"
    answers = out(opened, ["python", "-c", SEND, str(site.port)], stdin=requests).split("HTTP/1.1 200 OK")
    assert [answer.partition("\r\n\r\n")[2] for answer in answers[1:]] == ["", "two", "/three"]
    assert "MiXed" in list(site.requests[-1].headers)


def test_ambiguous_requests_are_refused(opened, site):
    for request in (
        f"{HEAD}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        f"{HEAD}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        f"{HEAD}Content-Length: +1\r\n\r\na",
        f"{HEAD}Content-Length : 1\r\n\r\na",
        f"{HEAD}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        f"{HEAD}Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n".replace("1.1", "1.0"),
        f"{HEAD}A: b\r\n Content-Length: 1\r\n\r\n",
        f"{HEAD}A: b\nContent-Length: 1\r\n\r\na",
        f"{HEAD}Host: other.test\r\n\r\n",
        f"{HEAD}A: {'b' * 200_000}\r\n\r\n",
        "GET https://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
        "TRACE / HTTP/1.1\r\nHost: api.test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ):
        answer = out(opened, ["python", "-c", SEND, str(site.port)], stdin=request)
        assert answer.startswith("HTTP/1.1 400"), request[:200]
    assert site.requests == []


@pytest.mark.parametrize(
    ("response", "code", "shown"),
    [
        ("HTTP/1.0 200 OK\r\n\r\nuntil the end", 0, "until the end"),
        ("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", 0, "ok"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 22, ""),
        ("not HTTP: the-real-value\r\n\r\n", 22, ""),
    ],
)
def test_unusual_responses(opened, site, response, code, shown):
    result = opened.exec(f"curl -fsS --data-binary @- {site.url('/raw')}", stdin=response)
    assert (result.exit_code, result.stdout) == (code, shown)


def test_a_response_that_is_cut_short_does_not_look_whole(opened, site):
    response = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"
    assert not opened.exec(f"curl -fsS --data-binary @- {site.url('/raw')}", stdin=response).success


def test_a_websocket_is_authenticated_and_carried(opened, pem):
    keys = []

    def echo(connection):
        keys.append(connection.request.headers["Authorization"])
        for message in connection:
            connection.send(message)

    opened.files.upload(Path(websockets.__file__).parent, "websockets")
    with serve(echo, "127.0.0.1", 0, ssl=server_context(pem)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        script = f"""import asyncio, os, websockets
async def talk():
    async with websockets.connect("wss://api.test:{server.socket.getsockname()[1]}") as socket:
        for message in ("the-re", os.urandom(900_000), "end"):
            await socket.send(message)
            print(await socket.recv() == message)
asyncio.run(talk())"""
        assert out(opened, ["python", "-c", script]).split() == ["True"] * 3
    assert keys == ["Bearer the-real-value"]


def test_it_works_behind_a_company_proxy(own_home, site, pem):
    asked = []

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def tunnel(client):
        """Whatever it is asked for, it leads to the site."""
        asked.append(client.recv(4096).split()[1].decode())
        with socket.create_connection(("127.0.0.1", site.port)) as server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)

    with contextlib.closing(Server(tunnel)) as proxy:
        proxies = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://127.0.0.1:{proxy.port}")
        settings = {"SSL_CERT_FILE": str(pem), "CRANNOG_HOSTS": "api.test=192.0.2.1", "no_proxy": ""}
        home = own_home(**proxies, **settings).start()
        Secret.set("key", "the-real-value", hosts="api.test", client=home.client)
        assert (
            out(home.create(secrets="key", allow=["api.test", "192.0.2.1"]), "curl -sS https://api.test/a")
            == "/a"
        )
    assert (asked, site.requests[0].headers["Authorization"]) == (["192.0.2.1:443"], "Bearer the-real-value")
