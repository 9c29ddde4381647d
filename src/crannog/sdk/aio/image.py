"""The handle of an image."""

from __future__ import annotations

import builtins
import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Self

from crannog.model import codec, errors, wire
from crannog.model.images import ImageInfo, PullProgress, PullRequest
from crannog.model.providers import ON_A_MACHINE
from crannog.model.sandbox import SandboxSpec
from crannog.sdk import arguments
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.http import read_frames
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.outage import lost
from crannog.sdk.paths import with_query

OnPull = Callable[[PullProgress], None]
OnSend = Callable[[int, int], None]  # Bytes done, and bytes in all, or 0 if that is not known.

_TRUST_SECONDS = 60
# When each daemon last had each image. One that has gone since is pulled with the login that was kept.
_seen: dict[tuple[str, str], float] = {}


class AsyncImage:
    """An image that was pulled, imported or built. `Sandbox.create(image.name)` starts from it."""

    def __init__(self, api: AsyncApi, described: object) -> None:
        self.info = codec.convert(described, ImageInfo)
        self.id = self.info.id
        self.name = self.info.name
        self._api = api

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @classmethod
    async def get(cls, name: str, *, client: Client | None = None) -> Self:
        api = api_of(client)
        return cls(api, await api.call("GET", with_query("/v1/images/inspect", name=name)))

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[Self]:
        api = api_of(client)
        return [cls(api, item) for item in await api.call("GET", "/v1/images")]

    @classmethod
    async def pull(
        cls,
        reference: str,
        *,
        refresh: bool = True,
        progress: OnPull | None = None,
        client: Client | None = None,
    ) -> Self:
        """With Docker's credentials, if it has any. Without `refresh`, one that is present will do."""
        api = api_of(client)
        unusable = None
        try:
            await cls.send_credentials(reference, client=api.client)
        except (errors.InvalidRequestError, errors.FileError) as error:
            unusable = error  # A broken configuration of Docker's must not bar a public image.
        except errors.ForbiddenError:
            pass  # This member may not keep logins, and pulls with the workspace's.
        request = codec.encode(PullRequest(reference, refresh))
        try:
            response = await api.open("POST", "/v1/images/pull", request, frames=True, repeatable=True)
            described = None
            async for kind, data in read_frames(response):
                if kind == wire.END:
                    described = codec.decode(data, object)
                elif progress:
                    progress(codec.decode(data, PullProgress))
            if described is None:
                raise ConnectionAbortedError("the stream ended early")
        except ConnectionError as error:
            raise lost(api.client, error) from None
        except errors.InvalidRequestError as error:
            if unusable and unusable.message != error.message:
                raise type(error)(error.message, str(unusable)) from None
            raise
        return cls(api, described)

    @classmethod
    async def load(
        cls,
        path: LocalPath,
        name: str | None = None,
        *,
        progress: OnSend | None = None,
        client: Client | None = None,
    ) -> builtins.list[Self]:
        """Imports a `docker save` or OCI archive, or an OCI layout's directory: one handle for each name."""
        api = api_of(client)
        await api.call(
            "GET", "/healthz"
        )  # A stream cannot be sent twice, so an old daemon is replaced first.
        body = runtime.from_blocking(_read_archive(os.path.expanduser(path), progress))
        return [cls(api, item) for item in await api.call("POST", with_query("/v1/images", name=name), body)]

    @classmethod
    async def build(
        cls,
        context: LocalPath = ".",
        name: str | None = None,
        *,
        dockerfile: LocalPath | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        builder: str | None = None,
        show_output: bool = False,
        client: Client | None = None,
    ) -> Self:
        """Runs buildah or Docker on this machine, outside any sandbox, and imports the result."""
        import tempfile

        from crannog.model.references import parse_reference
        from crannog.sdk.builders import build_archive

        if name:
            parse_reference(name)  # Before the build, which may be long.
        file = os.path.expanduser(dockerfile) if dockerfile else None
        with tempfile.TemporaryDirectory(prefix="crannog-build-") as scratch:
            archive = await runtime.in_thread(
                build_archive,
                os.path.expanduser(context),
                scratch,
                file,
                build_args or {},
                target,
                builder,
                show_output,
            )
            images = await cls.load(archive, name, client=client)
        return images[0]

    @classmethod
    async def prune(cls, *, imported: bool = False, client: Client | None = None) -> builtins.list[ImageInfo]:
        """Deletes the pulled images that nothing uses; with `imported`, the imported and built ones too."""
        api = api_of(client)
        _seen.clear()
        removed = await api.call("POST", with_query("/v1/images/prune", all=imported))
        return codec.convert(removed, builtins.list[ImageInfo])

    @staticmethod
    async def send_credentials(reference: str, *, client: Client | None = None) -> bool:
        """Hands the daemon what Docker has for the image's registry, to keep for the workspace.

        False if there is nothing, as for `host` or a directory.
        """
        from crannog.model.references import parse_reference
        from crannog.sdk.docker_config import docker_login

        if not arguments.is_in_registry(reference):
            return False
        login = await runtime.in_thread(docker_login, parse_reference(reference).registry)
        if login:
            api = api_of(client)
            await api.call("PUT", "/v1/logins", codec.encode(login), repeatable=True)
        return login is not None

    @staticmethod
    async def forget_credentials(registry: str, *, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", with_query("/v1/logins", registry=registry))

    async def delete(self) -> None:
        """Sandboxes and snapshots that use it keep their files."""
        _seen.clear()
        await self._api.call("DELETE", with_query("/v1/images", name=self.name))


async def prepare_image(api: AsyncApi, spec: SandboxSpec) -> None:
    arguments.refuse_on_server(api.client, spec.mounts)
    if spec.image and not spec.snapshot:
        await ensure_image(api, spec.image)


async def ensure_image(
    api: AsyncApi, image: str, on_pull: OnPull | None = None, on_send: OnSend | None = None
) -> None:
    """Supplies what only a client has: an archive, or credentials. `image` is from `image_reference`."""
    arguments.refuse_on_server(api.client, image=image)
    archive, key = arguments.archive_paths.get(image), (api.client.url or api.client.home, image)
    if not archive and (
        not arguments.is_in_registry(image) or _seen.get(key, 0) > time.time() - _TRUST_SECONDS
    ):
        return
    try:
        await AsyncImage.get(image, client=api.client)
        _seen[key] = time.time()
    except errors.NotFoundError:
        if archive:
            await AsyncImage.load(archive, image, progress=on_send, client=api.client)
        elif await _has_other_nodes(api):  # It is pulled where it will run, which may be all that can.
            with contextlib.suppress(errors.InvalidRequestError, errors.FileError, errors.ForbiddenError):
                await AsyncImage.send_credentials(image, client=api.client)
        else:
            await AsyncImage.pull(image, refresh=False, progress=on_pull, client=api.client)


async def _has_other_nodes(api: AsyncApi) -> bool:
    providers = await api.call("GET", "/v1/providers") if api.client.server else []
    return any(each["kind"] not in ON_A_MACHINE and each["usable"] for each in providers)


def _read_archive(path: str, progress: OnSend | None) -> Iterator[bytes]:
    from crannog.model.pack import pack

    def content() -> Iterator[bytes]:
        with open(path, "rb") as file:
            yield from iter(lambda: file.read(4 * wire.CHUNK), b"")

    try:
        done, total = 0, os.path.getsize(path) if os.path.isfile(path) else 0
        for chunk in pack(path) if arguments.is_oci_layout(path) else content():
            yield chunk
            done += len(chunk)
            if progress:
                progress(done, total)
    except OSError as error:
        raise errors.from_os_error(error) from None
