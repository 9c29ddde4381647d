"""What is measured beside many sandboxes, whether they run or not."""

import contextlib
import functools
import json

from benchmarks.large.table import MEGABYTES, MILLISECONDS, PERCENT
from benchmarks.processes import cpu_share, memory_of
from benchmarks.table import under, within
from benchmarks.timing import answered, medians
from crannog import Sandbox


def quick_calls(side):
    """The seconds of a create with its first result, and of an exec."""
    made = []
    [create] = medians(lambda: made.append(answered(side.create())), gap=0.05)
    [command] = medians(lambda: made[0].exec(["true"]), gap=0.05)
    for sandbox in made:
        sandbox.delete()
    return create / 1000, command / 1000


def open_list(browser, stack):
    """The dashboard's rows. Its feed stays open for as long as `stack` does."""
    response = browser.request("GET", "/v1/sandbox-feed", preload_content=False)
    stack.callback(response.close)
    pieces, line = stack.enter_context(contextlib.closing(response.stream())), bytearray()
    while not line.endswith(b"\n"):
        line += next(pieces)
    return [row for row in json.loads(line)["rows"] if "many" in row.get("used_by", ())]


def measure_beside(table, side, what, count, alone, idle_seconds=3):
    """`alone` is a Peer for each of `quick_calls`. All `count` have the label `many`."""
    size, listing = f"{count:,}", f"List of {what}"
    row = functools.partial(table.time, wanted=count, found=len, size=size)
    note = functools.partial(table.note, size=size)

    def note_idle_cpu(interface):
        share = cpu_share(side.pid, idle_seconds)
        note(f"Idle CPU with {what}", interface + side.suffix, share, PERCENT, goal=under(5, "%"))

    note(f"Daemon's memory with {what}", f"daemon{side.suffix}", memory_of(side.pid), MEGABYTES)
    note_idle_cpu("daemon")
    for name, seconds, peer in zip(("create", "exec"), quick_calls(side), alone, strict=True):
        note(f"Beside {what}", name + side.suffix, seconds, MILLISECONDS, peer, within(1.5))
    row(listing, f"SDK{side.suffix}", lambda: Sandbox.list(client=side.client, label="many"))
    row(listing, f"`ls`{side.suffix}", lambda: side.cli("ls", "--label", "many").splitlines()[1:])
    with contextlib.ExitStack() as stack:
        row(listing, f"dashboard{side.suffix}", functools.partial(open_list, side.browser(), stack))
        note_idle_cpu("dashboard open")
    usage = functools.partial(side.cli, "usage")
    row(
        f"Usage of {what}",
        f"`usage`{side.suffix}",
        usage,
        wanted=True,
        found=lambda text: text.count(b"\n") > count,
    )
