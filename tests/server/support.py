"""A team's server of the test's own, and callers of its API."""

import contextlib
import json
import os
import secrets
import signal
import subprocess

import urllib3

from crannog import Client, Sandbox
from tests.rigs import built_image
from tests.rigs.postgres import new_database
from tests.support import CRANNOG, PATIENCE, temporary_home


class Caller:
    """Someone with a key. `call` is plain HTTP, and `client` the SDK."""

    def __init__(self, server, key):
        self.server, self.key = server, key

    def request(self, method, path, body=None, **options):
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        body = body if isinstance(body, bytes | None) else json.dumps(body)
        return self.server.http.request(method, self.server.url + path, body=body, headers=headers, **options)

    def call(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.status < 300, (method, path, response.status, response.data)
        return response.json() if response.data else None

    @property
    def name(self):
        return self.call("GET", "/v1/me")["member"]

    @property
    def client(self):
        return Client(self.server.url, self.key)

    def create(self, *arguments, **options):
        return Sandbox.create(*arguments, client=self.client, **options)

    def cli(self, *arguments, **options):
        """With --cloud, from a machine whose own home is empty."""
        signed_in = {"CRANNOG_URL": self.server.url, "CRANNOG_API_KEY": self.key}
        env = self.server.client_env | signed_in | options.pop("env", {})
        return self.server.state.cli("--cloud", *arguments, env=env, **options)

    def joining(self, invitation):
        return Caller(
            self.server,
            Caller(self.server, None).call("POST", "/v1/join", {"token": invitation["token"]})["key"],
        )

    def invite(self, name, role="member", **more):
        return self.joining(self.call("POST", "/v1/invitations", {"member": name, "role": role, **more}))

    def with_scopes(self, *scopes, **more):
        return Caller(self.server, self.call("POST", "/v1/keys", {"scopes": scopes, **more})["key"])


class Server:
    def __init__(self, state, options):
        """`state` is a Home, whose path is the server's directory."""
        self.state, self.options, self.process, self.url = state, options, None, ""
        self.client_env = state.env | {"CRANNOG_HOME": str(state.path / "client")}
        self.http = urllib3.PoolManager(
            retries=False, timeout=PATIENCE, ca_certs=state.env.get("SSL_CERT_FILE")
        )

    def start(self, *more):
        """A second start has the first one's port."""
        return self.launch(*more).until_serving()

    def launch(self, *more):
        built_image.lend(self.state.path)
        listen = self.url.partition("//")[2] or "127.0.0.1:0"
        argv = [*CRANNOG, "serve", "--listen", listen, "--state", self.state.path, *self.options, *more]
        with open(self.state.path / "daemon.log", "a") as log:
            self.process = subprocess.Popen(
                argv, env=self.client_env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self

    def until_serving(self, key=None):
        with self.process.stdout:
            self.url = self.process.stdout.readline().strip()
        assert self.url, self.log()
        self.admin = Caller(self, key or (self.state.path / "admin.key").read_text().strip())
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(PATIENCE)
        self.http.clear()

    def end(self):
        """It purges its own directory if it can and shares no state, which spares a daemon's start."""
        built_image.remember(self.state.path)
        is_alone = "CRANNOG_DATABASE" not in self.state.env and not {"--database", "--storage"} & {
            *self.process.args
        }
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            if is_alone and self.url.startswith("http:"):
                reply = self.admin.request("POST", "/v1/daemon/stop?sandboxes=purge")
                if reply.status == 204:
                    self.process.wait(PATIENCE)
        self.stop()

    def log(self):
        return (self.state.path / "daemon.log").read_text()

    def new_workspace(self, **quota):
        """Its admin."""
        spec = {"name": f"w{secrets.token_hex(4)}", "quota": quota}
        return self.admin.joining(self.admin.call("POST", "/v1/workspaces", spec))


@contextlib.contextmanager
def running_server(*options, **settings):
    """Under tests.rigs.on_postgres, each has a database there."""
    with contextlib.ExitStack() as stack:
        if os.environ.get("TEST_ON_POSTGRES") and "CRANNOG_DATABASE" not in settings:
            settings["CRANNOG_DATABASE"] = stack.enter_context(new_database())
        yield stack.enter_context(unstarted_server(*options, **settings)).start()


@contextlib.contextmanager
def unstarted_server(*options, **settings):
    """Afterwards its directory is purged, and it is checked that nothing is left."""
    with temporary_home(**{"CRANNOG_PROVIDERS": "native"} | settings) as state:
        server = Server(state, [str(option) for option in options])
        try:
            yield server
        finally:
            if server.process and server.process.poll() is None:
                server.end()
