"""What sandboxes have used, and use now."""

import msgspec


class LiveUsage(msgspec.Struct, frozen=True):
    """`cpu_percent` is of one CPU, over a fifth of a second."""

    cpu_percent: float = 0
    memory_bytes: int = 0
    disk_bytes: int = 0


class SandboxUsage(msgspec.Struct, frozen=True):
    """`cost` is None where its size has no price."""

    id: str
    name: str
    size: str
    running_seconds: float
    cost: float | None
    live: LiveUsage


class SizeUsage(msgspec.Struct, frozen=True):
    size: str
    sandboxes: int
    running_seconds: float
    cost: float | None


class UsageReport(msgspec.Struct, frozen=True):
    """`sizes` counts every sandbox that there has been; `sandboxes` lists those that there are."""

    sizes: list[SizeUsage]
    sandboxes: list[SandboxUsage]
