import contextlib
import shutil
import socket
import threading

from tests.support import PATIENCE, eventually


def refusal(server, *options):
    """What it says as it declines to start."""
    before = len(server.log()) if (server.state.path / "daemon.log").exists() else 0
    process = server.launch(*options).process
    assert not process.communicate(timeout=PATIENCE)[0] and process.returncode
    return server.log()[before:]


def stand_by(server, leader, *options):
    shutil.copy(leader.state.path / "secrets.key", server.state.path)
    before = len(server.log()) if (server.state.path / "daemon.log").exists() else 0
    server.launch(*options)
    eventually(lambda: "Standing by" in server.log()[before:] or server.process.poll() is not None)
    assert server.process.poll() is None, server.log()
    return server


class Relay:
    """Passes TCP on to a port of loopback. It can go silent, or turn everyone away."""

    def __init__(self, port):
        self.target, self.is_silent, self.refuses = port, False, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._sockets.append(near := self._listener.accept()[0])
                try:
                    self._sockets.append(far := socket.create_connection(("127.0.0.1", self.target)))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.refuses:
                if not self.is_silent:
                    sink.sendall(data)
        for end in () if self.is_silent else (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
