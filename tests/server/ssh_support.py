"""The real OpenSSH programs, with a config of their own and an environment as bare as an editor's."""

import contextlib
import os
import random
import shlex
import socket
import subprocess
from subprocess import DEVNULL, PIPE

from tests.support import PATIENCE

ECHO_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read().upper())
"""


class OpenSsh:
    def __init__(self, sandbox, config):
        self.sandbox, self.config, self.host = sandbox, config, f"{sandbox.info().name}.crannog"
        self.command = shlex.join(["ssh", "-F", str(config)])
        self.env = {"PATH": os.defpath, "HOME": str(config.parent), "GIT_SSH_COMMAND": self.command}

    def run(self, *argv, check=True, **options):
        options = {"text": True} | ({} if "input" in options else {"stdin": DEVNULL}) | options
        done = subprocess.run(argv, capture_output=True, timeout=PATIENCE, env=self.env, **options)
        assert not check or done.returncode == 0, done
        return done

    def ssh(self, command, *flags, **options):
        return self.run("ssh", "-F", self.config, *flags, self.host, command, **options)

    def scp(self, *arguments, **options):
        return self.run("scp", "-F", self.config, *arguments, **options)

    def sftp(self, script, *flags, **options):
        return self.run("sftp", "-F", self.config, "-b", "-", *flags, self.host, input=script, **options)

    @contextlib.contextmanager
    def open(self, *flags, command=(), **options):
        argv = ["ssh", "-F", self.config, *flags, self.host, *command]
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0} | options
        with subprocess.Popen(argv, env=self.env, **options) as process:
            try:
                yield process
            finally:
                process.kill()


def ask(process, line):
    process.stdin.write(f"{line}\n".encode())
    return process.stdout.readline().decode().strip()


def read_until(descriptor, wanted):
    seen = b""
    while wanted not in seen:
        piece = os.read(descriptor, 4096)
        assert piece, seen
        seen += piece


def exchange(stream, data):
    """With the echo server, which answers only once it has seen the end of its input."""
    with stream, stream.makefile("rb") as replies:
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        return replies.read()


def private_address():
    """ssh cannot be asked for any free port, so it gets a loopback address that nobody else has."""
    host = f"127.{random.randrange(1, 255)}.{random.randrange(256)}.{random.randrange(1, 255)}"
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()


def through_socks(proxy, host, port):
    stream = socket.create_connection(proxy, PATIENCE)
    stream.sendall(b"\5\1\0")
    assert stream.recv(2) == b"\5\0"
    stream.sendall(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + port.to_bytes(2))
    with stream.makefile("rb") as replies:
        assert replies.read(10)[:2] == b"\5\0"
    return stream
