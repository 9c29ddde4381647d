"""A team's server over loopback TCP, with keys and its audit log, beside the local daemon."""

import asyncio
import statistics
import time

from benchmarks.side_by_side import ECHO, expect, medians
from crannog import AsyncSandbox, Sandbox
from tests.server.support import running_server
from tests.support import temporary_home


def compare(name, *sides):
    remote, local = medians(*sides, rounds=40)
    print(f"| {name} | {remote:.1f} ms | {local:.1f} ms | {remote / local:.2f}x | 1.5x |", flush=True)


def first_result(client):
    def work():
        sandbox = Sandbox.create(client=client)
        expect(sandbox.exec(ECHO).stdout, "hi\n")
        return sandbox

    work().delete()
    return work, lambda sandbox: sandbox.delete()


async def fan_out(client, count):
    async def answer():
        sandbox = await AsyncSandbox.create(client=client)
        expect((await sandbox.exec(ECHO)).stdout, "hi\n")

    await asyncio.gather(*(answer() for _ in range(count)))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    print("| | Server | Local | Ratio | Goal |\n|---|---|---|---|---|")
    with running_server() as server, temporary_home() as home:
        member = server.admin.invite("ada")
        remote, local = member.client, home.start().client
        compare("Create to first result", first_result(remote), first_result(local))
        with Sandbox.create(client=remote) as far, Sandbox.create(client=local) as near:
            compare("Exec", lambda: far.exec(ECHO), lambda: near.exec(ECHO))
        took = [seconds(lambda: asyncio.run(fan_out(remote, 500))) for _ in range(4)]
        print(
            f"| 500 at once from one async client answer | {statistics.median(took):.1f} s | | | No error |"
        )
        expect(len(Sandbox.list(client=remote, status="running")), 2000)
        time.sleep(10)
        for name, work in (
            ("The list of 2,000, by the SDK", lambda: Sandbox.list(client=remote, status="running")),
            ("The same, as one page of JSON", lambda: member.request("GET", "/v1/sandboxes?limit=5000")),
        ):
            times = [(time.sleep(0.3), seconds(work))[1] for _ in range(15)]
            print(f"| {name} | {statistics.median(times) * 1000:.0f} ms | | | 100 ms |", flush=True)


if __name__ == "__main__":
    main()
