"""A TCP proxy on loopback that fails on request, and a certificate for a server."""

import contextlib
import datetime
import ipaddress
import select
import socket
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def reply(status, body=b"", *headers):
    head = "\r\n".join(
        [f"HTTP/1.1 {status} Status", f"Content-Length: {len(body)}", "Connection: close", *headers]
    )
    return head.encode() + b"\r\n\r\n" + body


BAD_GATEWAY = reply(502, b"<html><h1>Bad Gateway</h1></html>")


class FaultyProxy:
    def __init__(self, server_url, prefix=""):
        scheme, _, place = server_url.partition("://")
        self._upstream = ("127.0.0.1", int(place.rpartition(":")[2]))
        self._prefix = prefix.encode()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = set()
        self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}{prefix}"
        self.requests = []  # The first read of each connection, and each later one that starts a request.
        self.cuts = 0
        self.cut_every = None  # Bytes that one connection may carry.
        self.lose_reply_to = None  # Text in a request whose reply is never passed on. It works once.
        self.answer = None  # What new connections get in place of the server's reply. b"" hangs up.
        self.is_silent = False  # Everything is swallowed.
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        for each in list(self._open):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def go_down(self, answer=b""):
        self.answer = answer
        self.cut()

    def seen(self, text):
        return sum(text.encode() in request for request in list(self.requests))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        self._open.add(client)
        with contextlib.suppress(OSError), client:
            if (answer := self.answer) is not None:
                self.requests.append(client.recv(1 << 16))
                client.sendall(answer)
            else:
                with socket.create_connection(self._upstream) as server:
                    self._relay(client, server)
        self._open.discard(client)

    def _relay(self, client, server):
        carried, is_doomed = 0, False
        waiting = select.poll()
        for each in (client, server):
            waiting.register(each, select.POLLIN)
        while True:
            source, target = (client, server) if waiting.poll()[0][0] == client.fileno() else (server, client)
            if not (data := source.recv(1 << 16)):
                return
            if source is client and b" HTTP/1.1\r\n" in data[:1024]:
                self.requests.append(data)
                if self._prefix:
                    assert data.split(b" ")[1].startswith(self._prefix + b"/")
                    data = data.replace(self._prefix, b"", 1)
                if self.lose_reply_to and self.lose_reply_to.encode() in data:
                    self.lose_reply_to, is_doomed = None, True
            carried += len(data)
            if (is_doomed and source is server) or (self.cut_every and carried > self.cut_every):
                self.cuts += 1
                return
            if not self.is_silent:
                target.sendall(data)


def write_certificate(directory):
    """One for 127.0.0.1 that is its own authority, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=Test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (directory / "cert.pem", directory / "key.pem")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths
