"""What a soak runs against: a team's server or the local daemon, which can be killed and come back."""

import contextlib
import os
import signal
import socket
import socketserver
import struct
import threading
import time
from unittest import mock

from crannog import Client
from crannog.model.home import daemon_socket
from crannog.sdk.local_daemon import wait_until_gone
from tests.server.support import running_server
from tests.soak.census import children_of
from tests.support import eventually, temporary_home


class Target:
    """`kills` changes both before a kill and after the return, so a call that met the outage can tell."""

    def __init__(self, home, port):
        self.home = home
        self.site = "host.crannog.internal", port
        self.rules = ["host.crannog.internal", f"127.0.0.1:{port}"]
        self.kills = 0
        self.orphans = set()

    def _kill(self, pid):
        self.orphans |= children_of(pid)
        self.kills += 1
        os.kill(pid, signal.SIGKILL)
        wait_until_gone(pid)


class TeamServer(Target):
    def __init__(self, server, port):
        super().__init__(server.state, port)
        self._server = server
        self._start_seconds = 2

    def client(self):
        return self._server.admin.client

    def pid(self):
        return self._server.process.pid

    def crash(self, random):
        """Now and then it is killed again while it starts."""
        while True:
            self._kill(self.pid())
            self._server.process.wait()
            self._server.process.stdout.close()
            began = time.monotonic()
            self._server.launch()
            if random.random() > 0.2:
                break
            time.sleep(random.uniform(0, self._start_seconds))
        self._server.until_serving()
        self._start_seconds = time.monotonic() - began
        self.kills += 1


class LocalDaemon(Target):
    def client(self):
        return Client(home=self.home.path)

    def pid(self):
        return eventually(self._listener)

    def crash(self, random):
        """Its clients start the next one."""
        self._kill(self.pid())
        self.home.sandboxes()
        self.kills += 1

    def _listener(self):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(daemon_socket(str(self.home.path)))
            return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


class _Echo(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                self.wfile.write(line)


@contextlib.contextmanager
def echo_site():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Echo) as site:
        site.daemon_threads = True
        site.socket.listen(128)
        threading.Thread(target=site.serve_forever).start()
        try:
            yield site.server_address[1]
        finally:
            site.shutdown()


@contextlib.contextmanager
def team_server():
    with (
        mock.patch("crannog.sdk.outage._CALL_SECONDS", 600),  # A loaded machine can take long over a start.
        echo_site() as port,
        running_server("--allow-private", f"127.0.0.1:{port}") as server,
    ):
        yield TeamServer(server, port)


@contextlib.contextmanager
def local_daemon():
    with echo_site() as port, temporary_home() as home:
        yield LocalDaemon(home.start(), port)


TARGETS = {"server": team_server, "local": local_daemon}
