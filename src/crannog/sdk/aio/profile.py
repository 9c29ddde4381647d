"""Profiles, and the pools that they keep."""

from __future__ import annotations

import builtins
import contextlib
import os
from typing import Any

import msgspec

from crannog.model import codec
from crannog.model.errors import FileError, InvalidRequestError, from_os_error
from crannog.model.profiles import UPLOADED, PoolConfig, PoolInfo, ProfileInfo, ProfileSpec, Step
from crannog.model.units import parse_duration
from crannog.sdk import arguments
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.image import AsyncImage, ensure_image
from crannog.sdk.client import Client
from crannog.sdk.paths import named_path, with_query

_DURATIONS = ("setup_timeout", "idle_timeout", "ttl")


class AsyncProfile:
    """Named definitions of sandboxes. The keywords of `create` and `edit` are the fields of `ProfileSpec`."""

    @classmethod
    async def create(cls, name: str, *, client: Client | None = None, **fields: Any) -> ProfileInfo:
        return await cls.save(name, _with(ProfileSpec(), fields), version=-1, client=client)

    @classmethod
    async def edit(cls, name: str, *, client: Client | None = None, **fields: Any) -> ProfileInfo:
        """Replaces the fields that are given, as the next version."""
        earlier = await cls.get(name, client=client)
        return await cls.save(name, _with(earlier.spec, fields), version=earlier.version, client=client)

    @staticmethod
    async def save(
        name: str, spec: ProfileSpec, *, version: int | None = None, client: Client | None = None
    ) -> ProfileInfo:
        """Makes or replaces it; with `version`, only if that is still the present one."""
        spec = msgspec.structs.replace(spec, image=arguments.image_reference(spec.image))
        api = api_of(client)
        spec = msgspec.structs.replace(spec, setup=tuple([await _uploaded(api, each) for each in spec.setup]))
        if spec.image in arguments.archive_paths:
            await ensure_image(api, spec.image)
        with contextlib.suppress(InvalidRequestError, FileError):  # The image may well be public.
            await AsyncImage.send_credentials(spec.image, client=api.client)
        url = with_query(named_path("profile", name), version=version)
        return codec.convert(await api.call("PUT", url, codec.encode(spec)), ProfileInfo)

    @staticmethod
    async def get(name: str, *, client: Client | None = None) -> ProfileInfo:
        return codec.convert(await api_of(client).call("GET", named_path("profile", name)), ProfileInfo)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[ProfileInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/profiles"), builtins.list[ProfileInfo])

    @staticmethod
    async def delete(name: str, *, client: Client | None = None) -> None:
        """A built-in one returns to how it came."""
        await api_of(client).call("DELETE", named_path("profile", name))


class AsyncPool:
    """A profile's ready sandboxes. Every create of that profile claims one."""

    @staticmethod
    async def set(profile: str, config: PoolConfig, *, client: Client | None = None) -> None:
        """It is kept for good, and fills in the background."""
        await api_of(client).call("PUT", named_path("pool", profile), codec.encode(config), repeatable=True)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[PoolInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/pools"), builtins.list[PoolInfo])

    @staticmethod
    async def warm_up(profile: str, *, client: Client | None = None) -> PoolInfo:
        """Returns once it has its floor, or raises why it cannot."""
        reply = await api_of(client).call("POST", f"{named_path('pool', profile)}/warm", repeatable=True)
        return codec.convert(reply, PoolInfo)

    @staticmethod
    async def clear(profile: str, *, client: Client | None = None) -> PoolInfo:
        """Drains it, looks up its image's tag again, reruns its setup, and returns once it has its floor."""
        reply = await api_of(client).call("POST", f"{named_path('pool', profile)}/clear", repeatable=True)
        return codec.convert(reply, PoolInfo)


async def _uploaded(api: AsyncApi, step: str | list[str] | Step) -> str | list[str] | Step:
    """A step that copies local files becomes one that copies their archive."""
    if not isinstance(step, Step) or not step.copy or step.copy.startswith(UPLOADED):
        return step
    from crannog.model.pack import pack

    source = os.path.abspath(os.path.expanduser(step.copy))
    name = None if os.path.isdir(source) else os.path.basename(source)
    try:
        os.stat(source)
        chunks = pack(source, (lambda entry, _: setattr(entry, "name", name)) if name else None)
        reply = await api.call("POST", "/v1/uploads", runtime.from_blocking(chunks))
    except OSError as error:
        raise from_os_error(error) from None
    return msgspec.structs.replace(step, copy=reply["name"], path=name or step.path)


def _with(spec: ProfileSpec, fields: dict[str, Any]) -> ProfileSpec:
    for name, value in fields.items():
        if name in _DURATIONS and value is not None:
            fields[name] = parse_duration(value)
        elif name in ("setup", "secrets") and isinstance(value, str):
            fields[name] = [value]
        elif name == "network" and isinstance(value, str):
            fields[name] = {"preset": value}
        elif name == "image":
            fields[name] = arguments.image_reference(value)
    return codec.convert(msgspec.to_builtins(spec) | msgspec.to_builtins(fields), ProfileSpec)
