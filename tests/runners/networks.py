"""Network namespaces of the test's own, joined by veths. The host's own network is not touched."""

import contextlib
import os
import socket
import subprocess
import sys
from unittest import mock

from tests.server.faulty_proxy import FaultyProxy
from tests.support import eventually

_LISTEN = """import socket, sys
listener = socket.create_server((sys.argv[1], 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])"""


class Network:
    def __init__(self, pid):
        self.pid, self.prefix = pid, ["nsenter", "-t", str(pid), "-n"]

    def run(self, line):
        subprocess.run([*self.prefix, *line.split()], check=True)

    def join(self, other, name, subnet):
        """This one is SUBNET.1, and the other SUBNET.2."""
        self.run(f"ip link add {name} type veth peer name {name} netns {other.pid}")
        for number, each in enumerate((self, other), 1):
            each.run(f"ip address add {subnet}.{number}/24 dev {name}")
            each.run(f"ip link set {name} up")

    def proxy_to(self, url, address):
        """It listens in here, for a server on the host's loopback."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run([*self.prefix, sys.executable, "-c", _LISTEN, address], stdin=theirs, check=True)
            listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        with mock.patch("socket.create_server", return_value=listener):
            proxy = FaultyProxy(url)
        proxy.url = proxy.url.replace("127.0.0.1", address)
        return proxy


@contextlib.contextmanager
def network():
    with subprocess.Popen(["unshare", "-n", "cat"], stdin=subprocess.PIPE) as holder:
        eventually(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        (made := Network(holder.pid)).run("ip link set lo up")
        yield made


def write_certificate(directory, address):
    """For that address and the loopback."""
    paths = directory / "cert.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=Test -addext"
    names = f"subjectAltName=IP:127.0.0.1,IP:{address}"
    subprocess.run(
        [*request.split(), names, "-out", paths[0], "-keyout", paths[1]], check=True, capture_output=True
    )
    return paths
