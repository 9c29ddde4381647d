"""The MCP tools through each transport, beside the same work through the SDK."""

import contextlib
import json
import subprocess
from functools import partial

from benchmarks.table import compare
from benchmarks.timing import expect
from tests.server.support import running_server
from tests.support import CRANNOG, temporary_home


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


@contextlib.contextmanager
def relay(home, *options):
    """With no client library, so that only Crannog is timed."""
    argv = [*CRANNOG, "mcp", "serve", *options]
    with subprocess.Popen(argv, env=home.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(line):
            process.stdin.write(line)
            process.stdin.flush()
            return json.loads(process.stdout.readline())["result"]

        yield ask


def start_up(home):
    with relay(home) as ask:
        expect(ask(request("initialize", protocolVersion="2025-11-25"))["protocolVersion"], "2025-11-25")


def main():
    with running_server() as server, temporary_home() as home:
        member = server.admin.invite("ada")
        near, far = home.start().create(), member.create()
        near.exec("seq 1000 >small; seq 12000000 >large")
        with relay(home, "--sandbox", near.id) as ask:

            def tool(title, name, arguments, same, rounds=20):
                line = request("tools/call", name=name, arguments=arguments)

                def call():
                    return expect(ask(line)["isError"], False)

                compare(f"MCP on stdio: {title}", call, "SDK", same, rounds=rounds, gap=0.1)

            for title, command in (("`true`", "true"), ("100 KB of output", "head -c 100000 large")):
                tool(f"`run` of {title}", "run", {"command": command}, partial(near.exec, command))
            tool("`read` of 1,000 lines", "read", {"path": "small"}, partial(near.files.read_text, "small"))
            last = {"path": "large", "offset": 11_999_990}
            tool("`read` of the end of 97 MB", "read", last, partial(near.files.read_text, "large"), rounds=5)
            edit = {"path": "small", "old_string": "1000", "new_string": "1000."}
            tool("`edit`", "edit", edit, lambda: near.files.write("small", near.files.read_bytes("small")))
        line = request("tools/call", name="run", arguments={"command": "true"})

        def call():
            return expect(member.call("POST", f"/mcp?sandbox={far.id}", line)["result"]["isError"], False)

        compare("MCP on a server: `run` of `true`", call, "SDK", lambda: far.exec("true"), gap=0.1)

        def whole():
            return start_up(home)

        compare(
            "`mcp serve`: start, `initialize`, exit", whole, "`crannog ls`", lambda: home.cli("ls"), rounds=9
        )


if __name__ == "__main__":
    main()
