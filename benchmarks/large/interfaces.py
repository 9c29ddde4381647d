"""The ways to one sandbox, on the local daemon or on a server."""

import asyncio
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import e2b

from crannog import AsyncSandbox, Sandbox
from tests.e2b.conftest import options_of
from tests.server.support import running_server
from tests.support import CRANNOG, temporary_home
from tests.web.support import Browser


class Side:
    """`server` is None for the local daemon."""

    def __init__(self, home, scratch, server=None):
        self.home, self.scratch, self.server = home, scratch, server
        self.client = server.admin.client if server else home.client
        self.env, self.argv, self.suffix = home.env, CRANNOG, ""
        if server:
            self.env = server.client_env | {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": server.admin.key}
            self.argv, self.suffix = [*CRANNOG, "--cloud"], " --cloud"
        self.pid = server.process.pid if server else home.daemon_pid()

    def run(self, *argv, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | options
        return subprocess.run([*map(str, argv)], env=self.env, check=True, **options).stdout

    def cli(self, *arguments, **options):
        return self.run(*self.argv, *arguments, **options)

    def create(self, **options):
        return Sandbox.create(client=self.client, **options)

    def awaited(self, sandbox, work):
        async def use():
            return await work(await AsyncSandbox.get(sandbox.id, client=self.client))

        return asyncio.run(use())

    def curl(self, path, *options, **more):
        """Only on a server."""
        key = f"Authorization: Bearer {self.server.admin.key}"
        return self.run("curl", "-sSf", "--noproxy", "*", "-H", key, *options, self.server.url + path, **more)

    def mcp(self, sandbox, tool, **arguments):
        """Only on a server."""
        call = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        return self.server.admin.call("POST", f"/mcp?sandbox={sandbox.id}", request)["result"]["content"][0][
            "text"
        ]

    def browser(self):
        if self.server:
            return Browser.of(self.server.admin)
        return Browser.following(self.cli("ui", "--no-open").decode())

    def e2b_options(self):
        """Without them, the client would call E2B's cloud."""
        return options_of(json.loads(self.cli("e2b", "env", "--json")))

    @contextlib.contextmanager
    def e2b_sandbox(self):
        """E2B's handle, and Crannog's for the same sandbox."""
        with e2b.Sandbox.create(timeout=3000, **self.e2b_options()) as sandbox:
            yield sandbox, Sandbox.get(sandbox.sandbox_id, client=self.client)

    def ssh_config(self):
        if not (config := self.scratch / "ssh").exists():
            self.cli("ssh", "--setup", "--config", config, stderr=subprocess.DEVNULL)
        return config


@contextlib.contextmanager
def local():
    with tempfile.TemporaryDirectory() as scratch, temporary_home() as home:
        yield Side(home.start(), Path(scratch))


@contextlib.contextmanager
def cloud():
    with tempfile.TemporaryDirectory() as scratch, running_server() as server:
        yield Side(server.state, Path(scratch), server)
