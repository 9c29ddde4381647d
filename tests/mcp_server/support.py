"""The official MCP client, for tests that are not asynchronous."""

import contextlib
import functools
import re

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support import CRANNOG, PATIENCE


class Model:
    """`model.run(command=...)` gives the text of a call that worked, and `refused` of one that did not."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, progress_callback=None, **arguments):
        call = functools.partial(self.client.call_tool, tool, arguments, progress_callback=progress_callback)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        return self.begin(tool, **arguments).result(PATIENCE)

    def refused(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error, result
        return result.content[0].text

    def __getattr__(self, tool):
        def call(**arguments):
            result = self.call(tool, **arguments)
            assert not result.is_error, result
            return result.content[0].text

        return call


@contextlib.contextmanager
def _connected(transport, mode):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(transport, mode=mode)) as client,
    ):
        yield Model(portal, client)


def over_stdio(env, *options, cwd=None, mode="auto"):
    command, *arguments = map(str, [*CRANNOG, "mcp", "serve", *options])
    return _connected(
        stdio_client(StdioServerParameters(command=command, args=arguments, env=env, cwd=cwd)), mode
    )


def over_http(caller, query="", mode="auto"):
    @contextlib.asynccontextmanager
    async def transport():
        headers = {"Authorization": f"Bearer {caller.key}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
            streamable_http_client(f"{caller.server.url}/mcp?{query}", http_client=http) as streams,
        ):
            yield streams

    return _connected(transport(), mode)


def signed_in(caller):
    return caller.server.client_env | {"CRANNOG_URL": caller.server.url, "CRANNOG_API_KEY": caller.key}


def file_named_in(text):
    return re.search(r"/tmp/crannog-output/\w+\.\w+", text)[0]
