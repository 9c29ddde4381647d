"""Makes the calls that the dashboard's page does, with the headers that a browser adds."""

import contextlib
import json

import urllib3
from websockets.sync.client import connect

from tests.support import PATIENCE


class Browser:
    def __init__(self, origin):
        self.origin, self.cookie, self.proof = origin, "", "1"
        self.http = urllib3.PoolManager(retries=False, timeout=PATIENCE)

    @classmethod
    def following(cls, link):
        origin, _, token = link.strip().partition("/ui/#token=")
        return cls(origin).signed_in(token)

    @classmethod
    def of(cls, caller):
        return cls(caller.server.url).signed_in(caller.key)

    def try_sign_in(self, token, **headers):
        return self.request("POST", "/v1/browser-session", {"token": token}, headers)

    def signed_in(self, token):
        self.welcome = self.try_sign_in(token)
        assert self.welcome.status == 201, self.welcome.data
        self.cookie = self.welcome.headers["set-cookie"].partition(";")[0]
        self.proof = self.welcome.json()["proof"]
        return self

    def request(self, method, path, body=None, headers=None, **options):
        """A header that is given as None is left out."""
        usual = {"cookie": self.cookie, "crannog-csrf": self.proof, "sec-fetch-site": "same-origin"}
        usual["origin"] = None if method == "GET" else self.origin
        sent = {name: value for name, value in (usual | (headers or {})).items() if value}
        body = body if isinstance(body, bytes | None) else json.dumps(body)
        return self.http.request(method, self.origin + path, body=body, headers=sent, **options)

    def status(self, *arguments, **options):
        return self.request(*arguments, **options).status

    def call(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.status < 300, (method, path, response.status, response.data)
        return response.json() if response.data else None

    def get(self, path):
        return self.call("GET", path)

    def access(self, sandbox, kind, **more):
        """Its path."""
        path = f"/v1/sandboxes/{sandbox.id}/accesses"
        return f"{path}/{self.call('POST', path, {'kind': kind, **more})['id']}"

    def socket(self, path, **options):
        usual = {"origin": self.origin, "subprotocols": ["crannog", self.proof], "proxy": None}
        url = self.origin.replace("http", "ws", 1) + path
        return connect(url, additional_headers={"cookie": self.cookie}, **usual | options)

    @contextlib.contextmanager
    def feed(self):
        response = self.request("GET", "/v1/sandbox-feed", preload_content=False)
        assert response.status == 200

        def updates():
            held = b""
            for piece in response.stream():
                *lines, held = (held + piece).split(b"\n")
                yield from map(json.loads, lines)

        with contextlib.closing(response):
            yield updates()
