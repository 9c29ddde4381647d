"""Publishing a sandbox's ports."""

from crannog.model import codec
from crannog.model.ports import Port, PortRequest
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.paths import sandbox_path, with_query


async def publish(api: AsyncApi, sandbox_id: str, port: int, host_port: int | None, public: bool) -> Port:
    body = codec.encode(PortRequest(port, host_port))
    return codec.convert(
        await api.call("POST", f"{sandbox_path(sandbox_id)}/ports", body, repeatable=True), Port
    )


async def unpublish(api: AsyncApi, sandbox_id: str, port: int) -> None:
    await api.call("DELETE", with_query(f"{sandbox_path(sandbox_id)}/ports", port=port))
