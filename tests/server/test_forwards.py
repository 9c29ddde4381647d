"""Ports of the client's own machine that lead into a server's sandbox."""

import hashlib
import json
import os
import signal
import socket
import subprocess

import pytest

from crannog import ConflictError, ForbiddenError, NotFoundError, Sandbox, UnsupportedError
from crannog.sdk.tunnel import carry_descriptors, open_tunnel
from tests.server.visiting import curl, dial, serving, websocket
from tests.support import CRANNOG, PATIENCE


def test_without_a_preview_domain_a_port_is_forwarded(own_server):
    server = own_server("--preview-domain", "none")
    sandbox = serving(server.admin)
    port = sandbox.expose_port(8000)
    assert port == sandbox.expose_port(8000) and port.url == f"http://127.0.0.1:{port.host_port}"
    sandbox.pause()
    assert json.loads(curl(f"{port.url}/a"))["path"] == "/a"
    with websocket(port.url) as connection:
        sandbox.pause()
        connection.send("awake?")
        assert connection.recv(PATIENCE) == "awake?"
    with pytest.raises(UnsupportedError, match="--preview-domain"):
        sandbox.expose_port(8000, public=True)
    with pytest.raises(ConflictError, match=str(port.host_port)):
        sandbox.expose_port(8001, port.host_port)

    data = os.urandom(4 << 20)
    with dial(sandbox.expose_port(8001).url) as stream:
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        assert stream.makefile("rb").read() == hashlib.sha256(data).digest()
    sandbox.close_port(8001)

    with dial(port.url) as stream:
        stream.sendall(b"GET /stream HTTP/1.1\r\n\r\n")
        reply = stream.makefile("rb")
        assert reply.readline() == b"HTTP/1.1 200 OK\r\n"
        sandbox.close_port(8000)
        assert b"last" not in reply.read()
    with pytest.raises(NotFoundError):
        sandbox.close_port(8000)


def test_the_cli_forwards_a_host_port_until_it_is_interrupted(server, admin):
    sandbox = serving(admin)
    env = server.client_env | {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": admin.key}
    with (
        socket.socket() as reserved
    ):  # While it is bound, the kernel gives the number to nobody who asks for any.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        host_port = reserved.getsockname()[1]
        with subprocess.Popen(
            [*CRANNOG, "--cloud", "ports", sandbox.id, "-p", f"{host_port}:8000"],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        ) as cli:
            try:
                assert cli.stdout.readline() == f"http://127.0.0.1:{host_port}\n"
                assert "Ctrl+C" in cli.stderr.readline()
                assert json.loads(curl(f"http://127.0.0.1:{host_port}/a"))["path"] == "/a"
            finally:
                cli.send_signal(signal.SIGINT)
    assert cli.returncode == 0 and not sandbox.info().ports


def test_a_tunnel_is_refused_with_the_apis_error(admin):
    sandbox, viewer = admin.create(), admin.invite("vera", "viewer")
    path = f"/v1/sandboxes/{sandbox.id}/tunnel?port=8000"
    with pytest.raises(NotFoundError, match="Nothing listens"):
        open_tunnel(admin.client, path)
    with pytest.raises(ForbiddenError):
        open_tunnel(viewer.client, path)
    with pytest.raises(ForbiddenError):
        Sandbox.get(sandbox.id, client=viewer.client).expose_port(8000, 18080)


def test_a_tunnel_of_the_local_daemon_is_carried_between_descriptors(home, tmp_path):
    with serving(home) as sandbox:
        (tmp_path / "in").write_bytes(data := os.urandom(1 << 20))
        with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as target:
            tunnel = open_tunnel(home.client, f"/v1/sandboxes/{sandbox.id}/tunnel?port=8001")
            carry_descriptors(tunnel, source.fileno(), target.fileno())
    assert (tmp_path / "out").read_bytes() == hashlib.sha256(data).digest()
