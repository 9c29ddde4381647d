"""Names this process as the holder of something that is to end when the process does."""

import contextlib
import os
from collections.abc import Iterator

from crannog.model.sandbox import Holder
from crannog.sdk.client import Client


@contextlib.contextmanager
def this_process(client: Client, thing: str) -> Iterator[Holder]:
    """The block sends the holder. If that works, `thing` is held until `let_go`."""
    if not client.server:
        yield Holder(os.getpid(), os.readlink("/proc/self/ns/pid"))
        return
    from crannog.sdk.presence import presence_at

    presence = presence_at(client.server, client.home)
    presence.hold(thing)
    try:
        yield Holder(presence=presence.token)
    except BaseException:
        presence.release(thing)
        raise


def let_go(client: Client, thing: str) -> None:
    if client.server:
        from crannog.sdk.presence import presence_at

        presence_at(client.server, client.home).release(thing)
