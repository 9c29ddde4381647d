"""The real daemon, made to die after a chosen step: a write to the store, or a call of the provider.

The file `die-at` in its home holds the number of steps to go. Each line of input forks a daemon, which spares
it the imports, and is answered with its pid and later with its exit status.
"""

import contextlib
import functools
import inspect
import os
import signal
import sys
from pathlib import Path

import crannog.daemon.server  # noqa: F401
from crannog.control.guests.process_link import ProcessLink
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.sandboxes.registry import Registry
from crannog.daemon import __main__ as entry
from crannog.gateway.sources import learn_sources
from crannog.providers.native.forkserver_client import ForkServerProcess
from crannog.providers.native.layers import NativeLayers
from crannog.providers.native.provider import NativeProvider
from crannog.providers.native.startup import Startup
from crannog.store.database import Store
from crannog.store.session_events import EventTable

FUSE = Path(sys.argv[1], "die-at")


def step():
    with (
        contextlib.suppress(FileNotFoundError),
        FUSE.open("r+") as fuse,
    ):  # The test may remove it at any time.
        if left := int(fuse.read() or 1000):
            fuse.seek(0)
            fuse.write(f"{left - 1:<8}")
        else:
            FUSE.unlink()
            os.kill(os.getpid(), signal.SIGKILL)


def with_steps(method):
    @functools.wraps(method)
    def plain(*arguments, **options):
        result = method(*arguments, **options)
        step()
        return result

    @functools.wraps(method)
    async def awaited(*arguments, **options):
        result = await method(*arguments, **options)
        step()
        return result

    return awaited if inspect.iscoroutinefunction(method) else plain


for owner, names in {
    Store: "add",
    EventTable: "add",
    ProcessLink: "ask write",
    Registry: "update",
    Lifecycle: "revive",
    NativeProvider: "start freeze thaw _kill stop delete",
    Startup: "_make_directories",
    ForkServerProcess: "_send",
    NativeLayers: "_job merge",
}.items():
    for name in names.split():
        setattr(owner, name, with_steps(getattr(owner, name)))

sources = learn_sources()
entry.learn_sources = lambda: sources
for _ in sys.stdin:
    if not (pid := os.fork()):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.exit(entry.main(sys.argv[1]))
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
