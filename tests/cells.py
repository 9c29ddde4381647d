"""The processes of a cell, as the host sees them."""

from pathlib import Path


def programs(home, sandbox):
    """The /proc directories of the keeper's children."""
    keeper = home.note(sandbox)["pid"]
    return [Path("/proc", pid) for pid in Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split()]


def status(process):
    lines = (line.partition(":") for line in (process / "status").read_text().splitlines())
    return {name: value.split() for name, _, value in lines}


def filters_of(process):
    """Those that the tests themselves run under are not counted."""
    return int(status(process)["Seccomp_filters"][0]) - int(status(Path("/proc/self"))["Seccomp_filters"][0])
