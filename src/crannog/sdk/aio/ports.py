"""Publishing a sandbox's ports. Where a server gives no URL, a port of this machine is forwarded."""

from crannog.model import codec
from crannog.model.errors import InvalidRequestError, NotFoundError, UnsupportedError
from crannog.model.ports import Port, PortRequest
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.paths import sandbox_path, with_query


async def select(api: AsyncApi, sandbox_id: str) -> list[Port]:
    """Unlike those in a sandbox's description, these URLs let the caller into a private preview."""
    return codec.convert(await api.call("GET", _path(sandbox_id)), list[Port])


async def publish_lasting(api: AsyncApi, sandbox_id: str, request: PortRequest) -> Port | None:
    """None if the server has no previews, so that only a forward will do."""
    try:
        return codec.convert(
            await api.call("POST", _path(sandbox_id), codec.encode(request), repeatable=True), Port
        )
    except UnsupportedError:
        if request.public or not api.client.server:
            raise
        return None


async def publish(api: AsyncApi, sandbox_id: str, port: int, host_port: int | None, public: bool) -> Port:
    request = codec.convert({"port": port, "host_port": host_port, "public": public}, PortRequest)
    if api.client.server and host_port:
        if public:
            raise InvalidRequestError("A port of this machine cannot be public.", "Leave out the host port.")
        await select(api, sandbox_id)  # A refusal comes now, not with the first connection.
    elif published := await publish_lasting(api, sandbox_id, request):
        return published
    from crannog.sdk.forwards import forward

    return forward(api.client, sandbox_id, port, host_port)


async def unpublish(api: AsyncApi, sandbox_id: str, port: int) -> None:
    from crannog.sdk.forwards import close_forwards

    was_forwarded = await runtime.in_thread(close_forwards, api.client, sandbox_id, port)
    try:
        await api.call("DELETE", with_query(_path(sandbox_id), port=port))
    except NotFoundError:
        if not was_forwarded:
            raise


def _path(sandbox_id: str) -> str:
    return f"{sandbox_path(sandbox_id)}/ports"
