"""The tools `ports` and `snapshot`, which make something for the user."""

from typing import Annotated

from msgspec import Meta

from crannog.api.calls.caller import Caller
from crannog.api.mcp_server.tool import Arguments, tool
from crannog.api.routes.ports import list_ports, publish_port
from crannog.api.routes.snapshots import take_snapshot
from crannog.model.ports import Port
from crannog.model.snapshots import SnapshotInfo


class Ports(Arguments):
    port: Annotated[int, Meta(ge=0, le=65535, description="The port to publish. Leave it out to list.")] = 0


class Snapshot(Arguments):
    name: Annotated[str, Meta(description="Optional. Letters, digits and dashes, and not yet in use.")] = ""


@tool("Publish a port", idempotent=True)
async def ports(caller: Caller, given: Ports) -> str:
    """Get a private URL at which the user can open a server that runs in the sandbox, or list the ports that
    have one. Start the server first, with `run` and `background`. The URL does not work inside the sandbox:
    there, use localhost and the port."""
    published: list[Port] = await caller.ask(list_ports)
    if given.port:  # Publishing one again would undo the user's choice to make it public.
        published = [each for each in published if each.port == given.port]
        published = published or [await caller.ask(publish_port, port=given.port)]
    return "\n".join(f"Port {each.port}: {each.url}" for each in published) or "No port is published."


@tool("Take a snapshot")
async def snapshot(caller: Caller, given: Snapshot) -> str:
    """Save the sandbox's files as they are now, so that the user can start new sandboxes from them. Running
    processes and directories shared from the user's machine are not saved. You cannot restore it yourself."""
    saved: SnapshotInfo = await caller.ask(take_snapshot, name=given.name or None)
    return f"Saved. The user can create a sandbox from it with the option --snapshot {saved.name}"
