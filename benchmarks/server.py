"""A team's server over loopback TCP, with keys and its audit log, beside the local daemon."""

import asyncio

from benchmarks.table import compare, row, within
from benchmarks.timing import answered, async_answered, first_result, timed
from crannog import AsyncSandbox, Sandbox
from tests.server.support import running_server
from tests.support import temporary_home


async def fan_out(client, count):
    async def answer():
        await async_answered(await AsyncSandbox.create(client=client))

    await asyncio.gather(*(answer() for _ in range(count)))


def main():
    with running_server() as server, temporary_home() as home:
        remote, local = server.admin.invite("ada").client, home.start().client
        compare(
            "Server: create to first result", first_result(remote), "local", first_result(local), within(1.5)
        )
        with Sandbox.create(client=remote) as far, Sandbox.create(client=local) as near:
            compare("Server: exec", lambda: answered(far), "local", lambda: answered(near), within(1.5))
        row(
            "500 created at once by one async client all answer",
            timed(lambda: asyncio.run(fan_out(remote, 500))),
        )


if __name__ == "__main__":
    main()
