"""Routes for runners, and the one on which they dial in."""

import asyncio
import contextlib

from starlette.websockets import WebSocket, WebSocketDisconnect

from crannog.api.calls.paging import by_name
from crannog.api.calls.route import ANYONE, SOCKET, Call, Query, Routes
from crannog.control.nodes.runner.protocol import Hello
from crannog.control.principal import Principal
from crannog.model import codec
from crannog.model.errors import InvalidRequestError
from crannog.model.runners import LINK_PATH, RunnerChange, RunnerInfo, RunnerSpec
from crannog.providers.multiplexer.multiplexer import Pipe

routes = Routes(needs_server=True)

RUNNERS = ("runner.manage",)
RUNNER = "/v1/runners/{name}"

_HELLO_SECONDS = 10


class RemoveQuery(Query):
    force: bool = False


@routes.add("GET", "/v1/runners", RUNNERS, returns=list[RunnerInfo], order=by_name)
async def list_runners(call: Call) -> list[RunnerInfo]:
    """List the workspace's runners."""
    return call.control.runners.select(call.principal)


@routes.add("PUT", RUNNER, RUNNERS, body=RunnerSpec, returns=RunnerInfo, status=201)
async def add_runner(call: Call) -> RunnerInfo:
    """Add a runner. The reply has its one-time token."""
    return call.control.runners.add(call.principal, call.name, call.body)


@routes.add("PATCH", RUNNER, RUNNERS, body=RunnerChange, returns=RunnerInfo)
async def change_runner(call: Call) -> RunnerInfo:
    """Change whom a runner serves, its labels, or whether it is draining."""
    return call.control.runners.change(call.principal, call.name, call.body)


@routes.add("DELETE", RUNNER, RUNNERS, query=RemoveQuery, status=204)
async def remove_runner(call: Call) -> None:
    """Remove a runner. With `force`, the sandboxes that it still has fail."""
    await call.control.runners.remove(call.principal, call.name, force=call.query.force)


@routes.add("POST", f"{RUNNER}/rotate", RUNNERS, returns=RunnerInfo)
async def rotate_runner(call: Call) -> RunnerInfo:
    """Have a runner replace its credential. For a pending one, the reply has a new token."""
    return await call.control.runners.rotate(call.principal, call.name)


@routes.add("POST", f"{RUNNER}/revoke", RUNNERS, returns=RunnerInfo)
async def revoke_runner(call: Call) -> RunnerInfo:
    """End a runner's credential and its link. It is pending again."""
    return call.control.runners.revoke(call.principal, call.name)


@routes.add(SOCKET, LINK_PATH, ANYONE)
async def link_runner(call: Call) -> None:
    """The link of a runner, whose token or credential takes the place of a key."""
    runners, socket = call.control.runners, call.socket
    secret = socket.headers.get("authorization", "").removeprefix("Bearer ")
    await runners.authenticate(secret).arrivals.pay()
    await socket.accept()
    pipe = _pipe_of(socket)
    with contextlib.suppress(ConnectionError):
        try:
            hello = codec.decode(await asyncio.wait_for(pipe.receive(), _HELLO_SECONDS), Hello)
        except TimeoutError:
            raise InvalidRequestError("The runner did not say hello.") from None
        was_pending = runners.authenticate(secret).status == "pending"
        node = runners.admit(secret, hello)
        if was_pending:
            who = Principal(node.record.workspace, f"runner {node.name}", key=node.id)
            address = socket.client.host if socket.client else ""
            call.control.audit.record(who, "enrol_runner", address, target=node.name)
        await node.link.serve(hello, pipe)


def _pipe_of(socket: WebSocket) -> Pipe:
    async def send(message: bytes) -> None:
        try:
            await socket.send_bytes(message)
        except (WebSocketDisconnect, RuntimeError):  # The second is how uvicorn says that it is closed.
            raise ConnectionResetError from None

    async def receive() -> bytes:
        message: bytes | None = (await socket.receive()).get("bytes")
        if message is None:
            raise ConnectionResetError
        return message

    return Pipe(send, receive)
