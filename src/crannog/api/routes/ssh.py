"""The route for SSH."""

import asyncio
import importlib

from crannog.api.calls.route import OPEN, SOCKET, Call, Routes
from crannog.api.routes.sandboxes import SANDBOX

routes = Routes()


@routes.add(SOCKET, f"{SANDBOX}/ssh", OPEN)
async def open_ssh(call: Call) -> None:
    """Wake the sandbox and speak SSH with it. The stream's first line is the host key."""
    with call.control.ports.tunnels.counting_ssh(call.sandbox):
        await call.control.guests.wake(call.principal, call.sandbox)
        # asyncssh is slow to import, which should hold up neither the daemon's start nor its other calls.
        server = await asyncio.to_thread(importlib.import_module, "crannog.api.ssh_server.connection")
        await server.serve(call)
