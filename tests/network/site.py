"""A web site on the loopback, with or without TLS, that remembers what it was asked."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
from types import SimpleNamespace

from tests.support import PATIENCE

NAMES = ("api.test", "other.test", "api.anthropic.com", "github.com")
HOSTS = ",".join(f"{name}=127.0.0.1" for name in NAMES)
PACKED = gzip.compress(b"squeezed" * 1000)


def self_signed(directory, names=NAMES):
    """A PEM file with a key and its certificate."""
    directory.mkdir(exist_ok=True)
    alternatives = ",".join(f"DNS:{name}" for name in names)
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={directory.name}"
    )
    options = ["-addext", f"subjectAltName={alternatives}", "-keyout", "-", "-out", "-"]
    pem = subprocess.run([*command.split(), *options], capture_output=True, check=True).stdout
    (directory / "site.pem").write_bytes(pem)
    return directory / "site.pem"


def server_context(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer

    def answer(self):
        site, self.body = self.server, self.read_body()
        site.requests.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers))
        self.seen = self.headers.get("Authorization") or self.headers.get("x-api-key") or ""
        if site.login and site.login not in self.seen + self.decoded():
            return self.reply(b"who?", 401, {"WWW-Authenticate": 'Basic realm="site"'})
        if self.path in site.pages:
            return self.reply(site.pages[self.path][1], headers={"Content-Type": site.pages[self.path][0]})
        return getattr(self, f"serve_{self.path.split('/')[1].partition('?')[0]}", self.serve_path)()

    def decoded(self):
        return base64.b64decode(self.seen[6:]).decode() if self.seen.startswith("Basic ") else ""

    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def reply(self, body, status=200, headers=()):
        """`body` is bytes, or pieces to send as chunks."""
        whole = isinstance(body, bytes)
        self.send_response(status)
        framing = {"Content-Length": str(len(body))} if whole else {"Transfer-Encoding": "chunked"}
        for name, value in (framing | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if whole:
            self.wfile.write(body * (self.command != "HEAD"))
            return
        for piece in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def serve_path(self):
        self.reply(self.path.encode())

    def serve_echo(self):
        said = {"headers": dict(self.headers), "decoded": self.decoded()}
        self.reply(json.dumps(said).encode(), headers={"X-Echo": self.seen})

    def serve_split(self):
        def pieces():
            yield b"first\n" + self.seen[:20].encode()
            self.server.go_on.wait(PATIENCE)
            yield self.seen[20:].encode() + b"\n"

        self.reply(pieces())

    def serve_events(self):
        def pieces():
            yield b"data: one\n\n"
            self.server.go_on.wait(2 * PATIENCE)
            yield b"data: two\n\n"

        self.reply(pieces(), headers={"Content-Type": "text/event-stream"})

    def serve_gzip(self):
        self.reply(PACKED, headers={"Content-Encoding": "gzip"})

    def serve_digest(self):
        self.reply(hashlib.sha256(self.body).hexdigest().encode())

    def serve_mirror(self):
        self.reply(self.body)

    def serve_raw(self):
        """The request's body is the whole response."""
        self.wfile.write(self.body)
        self.close_connection = True

    def serve_redirect(self):
        self.reply(b"", 302, {"Location": self.path.partition("?")[2]})

    def serve_git(self):
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], input=self.body, env=os.environ | variables, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(body, int(headers.pop("Status", "200")[:3]), headers)


class Site(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, pem):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.requests, self.pages, self.login = self.server_port, [], {}, None
        self.go_on, self.repositories = threading.Event(), None
        self._context = pem and server_context(pem)

    def url(self, path="/", host="api.test"):
        return f"{'https' if self._context else 'http'}://{host}:{self.port}{path}"

    def finish_request(self, connection, address):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, ValueError):
            if self._context:
                connection = self._context.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, address)


@contextlib.contextmanager
def serving(pem=None):
    with Site(pem) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.go_on.set()
            site.shutdown()


def git(directory, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@t.test"]
    done = subprocess.run(["git", "-C", directory, *identity, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


def repository(site, directory):
    """Served at /git/project, with one commit on main."""
    site.repositories = directory
    git(directory, "init", "-qb", "main", "project")
    git(directory / "project", "commit", "-qm", "one", "--allow-empty")
    return directory / "project"
