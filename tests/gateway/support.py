"""Servers and clients for the gateway's tests. Everything stays on the loopback."""

import contextlib
import socket
import ssl
import threading
import time

import dns.message
from hypothesis import settings

PATIENCE = 20
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class Server:
    """Runs `handle(connection)` in a thread for each connection."""

    def __init__(self, handle):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.connections = []
        self._threads = []
        self._acceptor = threading.Thread(target=self._accept, args=[handle], daemon=True)
        self._acceptor.start()

    def _accept(self, handle):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections.append(connection)
                self._threads.append(
                    threading.Thread(target=self._run, args=[handle, connection], daemon=True)
                )
                self._threads[-1].start()

    @staticmethod
    def _run(handle, connection):
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(PATIENCE)


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def query(name, kind="A"):
    return dns.message.make_query(name, kind).to_wire()


def address_in(reply):
    records = dns.message.from_wire(reply).answer
    return records[0][0].address if records else None


def client_hello(server_name):
    """The first flight of a real TLS client."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=server_name).do_handshake()
    return sent.read()


def in_records(hello, size):
    body = hello[5:]
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
