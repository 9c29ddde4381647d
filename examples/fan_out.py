"""Prepares once, then works in parallel in sandboxes that each start from a snapshot of that."""

import asyncio

from crannog import AsyncSandbox, AsyncSnapshot


async def count_multiples(snapshot: AsyncSnapshot, divisor: int) -> int:
    async with await AsyncSandbox.create(snapshot=snapshot) as sandbox:
        # Each destroys the file, and no other notices.
        result = await sandbox.exec(f"awk '$1 % {divisor} == 0' numbers | wc -l && rm numbers")
        return int(result.stdout)


async def main() -> None:
    async with await AsyncSandbox.create() as sandbox:
        await sandbox.exec("seq 100000 > numbers")
        snapshot = await sandbox.snapshot()
    try:
        divisors = (2, 3, 5, 7)
        counts = await asyncio.gather(*(count_multiples(snapshot, divisor) for divisor in divisors))
        print(dict(zip(divisors, counts, strict=True)))
    finally:
        await snapshot.delete()


asyncio.run(main())
