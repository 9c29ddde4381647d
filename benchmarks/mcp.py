"""The MCP tools through each transport, beside the same work through the SDK."""

import contextlib
import json
import statistics
import subprocess
import time

from benchmarks.side_by_side import expect
from tests.mcp_server.support import over_http, over_stdio
from tests.server.support import running_server
from tests.support import CRANNOG, temporary_home

GAP = 0.1
DONE = "[Exit code 0]"


def report(name, *sides, rounds=40):
    """The sides take turns."""
    samples = [[] for _ in sides]
    for _ in range(rounds):
        for work, times in zip(sides, samples, strict=True):
            time.sleep(GAP)
            start = time.perf_counter()
            work()
            times.append((time.perf_counter() - start) * 1000)
    print(f"| {name} |", *(f"{statistics.median(times):.1f} ms |" for times in samples), flush=True)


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
        with relay(home, "--sandbox", near.id) as ask:

            def compare(name, tool, arguments, same, **options):
                line = request("tools/call", name=tool, arguments=arguments)
                path = f"/mcp?sandbox={far.id}"
                report(
                    name,
                    lambda: expect(ask(line)["isError"], False),
                    lambda: same(near),
                    lambda: expect(member.call("POST", path, line)["result"]["isError"], False),
                    lambda: same(far),
                    **options,
                )

            def run(name, command, **options):
                compare(name, "run", {"command": command}, lambda each: each.exec(command), **options)

            for each in (near, far):
                each.exec("seq 1000 >small; seq 12000000 >large")
            print("| | stdio | SDK, local | `/mcp` | SDK, server |\n|---|---|---|---|---|")
            run("`run` of `true`", "true")
            run("`run` that prints 100 KB", "head -c 100000 large")
            run("`run` that prints 1 GB", "head -c 1G /dev/zero", rounds=3)
            compare(
                "`read` of 1,000 lines", "read", {"path": "small"}, lambda each: each.files.read_text("small")
            )
            last = {"path": "large", "offset": 11_999_990}
            compare(
                "`read` of the end of 97 MB",
                "read",
                last,
                lambda each: each.files.read_text("large"),
                rounds=5,
            )
            edit = {"path": "small", "old_string": "1000", "new_string": "1000."}
            compare(
                "`edit`", "edit", edit, lambda each: each.files.write("small", each.files.read_bytes("small"))
            )
        with over_stdio(home.env, "--sandbox", near.id) as local, over_http(member) as remote:
            print("\n| With the official client | stdio | `/mcp` |\n|---|---|---|")
            sides = [lambda each=each: expect(each.run(command="true"), DONE) for each in (local, remote)]
            report("`run` of `true`", *sides)
        print("\n| | `mcp serve`: start, `initialize` and exit | `crannog ls` |\n|---|---|---|")
        report("With the daemon running", lambda: start_up(home), lambda: home.cli("ls"), rounds=20)


if __name__ == "__main__":
    main()
