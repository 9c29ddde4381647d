"""The handle of an image."""

from crannog.model.sandbox import SandboxSpec
from crannog.sdk.aio.api import AsyncApi


class AsyncImage:
    pass


async def prepare_image(api: AsyncApi, spec: SandboxSpec) -> None:
    pass
