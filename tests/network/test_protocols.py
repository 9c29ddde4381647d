"""Clients that know nothing of proxies. Each server runs in a second sandbox, behind a published port."""

import pytest

from crannog import Secret
from tests.support import eventually, out

HOST = "host.crannog.internal"


@pytest.fixture
def pair(home):
    """The client has a secret for the server's host, which must not get in the way of other protocols."""
    Secret.set("key", "the-real-value", hosts=HOST, client=home.client)
    server = home.create()
    port = server.expose_port(5000).host_port
    return server, home.create(allow=[HOST, f"127.0.0.1:{port}"], secrets="key"), port


def test_postgresql(pair):
    server, client, port = pair
    out(server, "ln -s $(ls -d /usr/lib/postgresql/*/bin | tail -1) bin && bin/initdb -N -U me -D data")
    server.spawn("bin/postgres -D data -k /tmp -p 5000")
    eventually(lambda: server.exec("bin/pg_isready -h localhost -p 5000").success)
    query = f"/usr/bin/psql -h {HOST} -p {port} -U me postgres -Atc 'select 6 * 7'"
    assert out(client, query) == "42"


def test_ssh(pair):
    server, client, port = pair
    keygen = "ssh-keygen -qt ed25519 -N '' -f key && cat key.pub"
    out(server, keygen)
    server.files.write("allowed", out(client, keygen))
    options = "-o AuthorizedKeysFile=/workspace/allowed -o StrictModes=no -o PidFile=none"
    server.spawn(f"/usr/sbin/sshd -D -f /dev/null -h /workspace/key -p 5000 {options}")
    ssh = f"ssh -i key -o StrictHostKeyChecking=no -p {port} {HOST} cat /workspace/allowed"
    assert eventually(lambda: client.exec(ssh).stdout).startswith("ssh-ed25519")


def test_http2(home, pem):
    server = home.create()
    server.files.write("pem", pem.read_bytes())
    script = """const pem = require("fs").readFileSync("pem");
require("http2").createSecureServer({key: pem, cert: pem}, (request, reply) => reply.end(request.httpVersion))
    .listen(5000, () => console.log("up"))"""
    next(server.spawn(["node", "-e", script]).output())
    port = server.expose_port(5000).host_port
    assert out(home.create(allow=["api.test", "127.0.0.1"]), f"curl -sS https://api.test:{port}") == "2.0"
