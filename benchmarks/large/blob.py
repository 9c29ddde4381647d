"""A file of 2 GB, in and out, with the peak memory of each process on the way."""

import contextlib
import filecmp
import functools
import os
import threading

from benchmarks.large.table import MEGABYTES, plain
from benchmarks.processes import memory_of
from benchmarks.table import under, within
from tests.soak.census import children_of

SIZE = 2000 << 20
_THERE = "/tmp/blob"
_GOAL = within(2)


def _family(pid, but):
    """Its memory with that of all beneath it."""
    with contextlib.suppress(OSError, IndexError):  # It has just ended.
        return memory_of(pid) + sum(_family(child, but) for child in dict(children_of(pid)).keys() - but)
    return 0


@contextlib.contextmanager
def watching(side, box, servers, peaks):
    """Raises `peaks` to the most that each has grown by."""
    guest, done = side.home.note(box)["pid"], threading.Event()
    gauges = {
        "client": lambda: _family(os.getpid(), servers),
        "daemon": lambda: memory_of(side.pid),
        "guest": lambda: _family(guest, set()),
    }
    before = {name: gauge() for name, gauge in gauges.items()}

    def watch():
        while not done.wait(0.1):
            for name, gauge in gauges.items():
                peaks[name] = max(peaks.get(name, 0), gauge() - before[name])

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def transfer(table, near, far, size):
    source, target, peaks = near.scratch / "blob", near.scratch / "copy", {}
    with source.open("wb") as file:
        block = os.urandom(1 << 20)
        file.writelines(number.to_bytes(8) + block[8:] for number in range(size >> 20))
    peer = plain("cat to cat", 'cat "$1" | cat >"$2"', source, target)
    row = functools.partial(table.time, peer=peer, size=f"{size >> 20:,} MB")

    def both_ways(side, box, interface, up, down, goal=_GOAL):
        target.unlink()
        with watching(side, box, {near.pid, far.pid}, peaks):
            row("A file in", interface, up, goal=goal)
            row("A file out", interface, down, True, lambda _: filecmp.cmp(source, target, False), goal=goal)
        filecmp.clear_cache()
        box.files.remove(_THERE)

    def write_with(files):
        with source.open("rb") as file:
            files.write(_THERE, file)

    def save(pieces):
        with target.open("wb") as file:
            file.writelines(pieces)

    with near.e2b_sandbox() as (theirs, box):
        ways = functools.partial(both_ways, near, box)
        ways("SDK", lambda: write_with(box.files), lambda: save(box.files.read_stream(_THERE)))
        ways(
            "async SDK",
            lambda: near.awaited(box, lambda each: each.files.upload(source, _THERE)),
            lambda: near.awaited(box, lambda each: each.files.download(_THERE, target)),
        )
        ways("E2B", lambda: write_with(theirs.files), lambda: save(theirs.files.read(_THERE, "stream")), None)
        scp = functools.partial(near.run, "scp", "-F", near.ssh_config())
        there = f"{box.id}.crannog:{_THERE}"
        ways("scp", lambda: scp(source, there), lambda: scp(there, target), None)
    with far.create() as box:
        ways = functools.partial(both_ways, far, box)
        there, path = f"{box.id}:{_THERE}", f"/v1/sandboxes/{box.id}/files?path={_THERE}"
        ways(
            "`cp` --cloud",
            lambda: far.cli("cp", "-q", source, there),
            lambda: far.cli("cp", "-q", there, target),
        )
        ways("HTTP", lambda: far.curl(path, "-T", source), lambda: far.curl(path, "-o", target))
    for name, peak in peaks.items():
        table.note("Peak memory added by any of these", name, peak, MEGABYTES, goal=under(100, "MB"))


def measure(runs, near, far):
    for table, size in runs:
        transfer(table, near, far, size)
