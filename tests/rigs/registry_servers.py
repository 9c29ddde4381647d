"""Small servers that stand beside a registry, on loopback: a faulty front, a token server and a proxy."""

import base64
import contextlib
import datetime
import ipaddress
import json
import select
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.rigs.registry import PASSWORD, USER

REFRESH_TOKEN = "refresh-token-of-ada"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@dataclass
class Reply:
    """With `cut_at`, the connection ends after so many bytes of the body."""

    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        if reply := self.server.answer(self):
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in (reply.headers | {"content-length": len(reply.body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body[: reply.cut_at])

    do_POST = do_PUT = do_DELETE = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer` turns a request into a Reply. All are kept in `requests`."""

    request_queue_size = 64

    def __init__(self, answer, protocol="HTTP/1.0"):
        super().__init__(("127.0.0.1", 0), type("Handler", (_Handler,), {"protocol_version": protocol}))
        self.answer, self.requests, self.host = answer, [], f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def asked_for(self, text):
        return [request for request in self.requests if text in request.path]


class Front(Server):
    """Passes requests to a registry. `fault` gets each with its reply, and may give another."""

    def __init__(self, registry, **options):
        super().__init__(self._relay, **options)
        self._registry = registry
        self.fault = lambda request, reply: None

    def _relay(self, request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        real = urllib3.request(
            "GET", f"http://{self._registry.host}{request.path}", headers=headers, timeout=60
        )
        reply = Reply(real.status, real.data, {name.lower(): value for name, value in real.headers.items()})
        return self.fault(request, reply) or reply


class TokenServer(Server):
    """Anyone may pull what is under public/. The rest takes the password or the refresh token."""

    def __init__(self, directory: Path):
        super().__init__(self._grant)
        self._key, self._certificate = certify(directory / "token")
        self.auth = {
            "token": {
                "realm": f"http://{self.host}/token",
                "service": "test-registry",
                "issuer": "test-issuer",
                "rootcertbundle": str(directory / "token.pem"),
            }
        }

    def _grant(self, request):
        is_oauth = request.command == "POST"
        query = parse_qs(request.body.decode() if is_oauth else urlsplit(request.path).query)
        if is_oauth and not (query.get("grant_type") == ["refresh_token"] and query.get("client_id")):
            return Reply(400)
        given = query["refresh_token"][0] if is_oauth else request.headers.get("authorization")
        if given not in (None, BASIC, REFRESH_TOKEN):
            return Reply(401, json.dumps({"details": f"{given} is wrong"}).encode())
        names = [scope.split(":")[1] for scope in query.get("scope", ())]
        granted = [name for name in names if given or name.startswith("public/")]
        claims = {"iss": "test-issuer", "aud": query["service"][0], "nbf": 0, "exp": int(time.time()) + 3600}
        claims["access"] = [{"type": "repository", "name": name, "actions": ["pull"]} for name in granted]
        return Reply(200, json.dumps({"access_token" if is_oauth else "token": self._sign(claims)}).encode())

    def _sign(self, claims):
        chain = [base64.b64encode(self._certificate.public_bytes(serialization.Encoding.DER)).decode()]
        header = {"typ": "JWT", "alg": "ES256", "x5c": chain}
        signed = b".".join(_url_safe(json.dumps(part).encode()) for part in (header, claims))
        numbers = utils.decode_dss_signature(self._key.sign(signed, ec.ECDSA(hashes.SHA256())))
        return (signed + b"." + _url_safe(b"".join(number.to_bytes(32) for number in numbers))).decode()


def tunnel_to(host):
    """The answer of an HTTP proxy that joins every CONNECT to `host`, whatever it names."""

    def answer(request):
        with socket.create_connection(("127.0.0.1", int(host.partition(":")[2]))) as far:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: request.connection, request.connection: far}
            with contextlib.suppress(ConnectionError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    return answer


def certify(stem: Path, name: str = "registry.test"):
    """Writes a self-signed certificate for `name` and loopback to STEM.pem, and its key to STEM.key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, stem.name)])
    names = [x509.DNSName(name), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    stem.with_suffix(".pem").write_bytes(certificate.public_bytes(pem))
    stem.with_suffix(".key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return key, certificate


def _url_safe(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=")
