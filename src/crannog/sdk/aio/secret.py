"""Secrets, and the environments that bundle them with variables."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping

from crannog.model import codec
from crannog.model.secrets import EnvironmentChange, EnvironmentInfo, SecretChange, SecretInfo, SecretSpec
from crannog.sdk.aio.api import api_of
from crannog.sdk.arguments import strings
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.dotenv_file import read_dotenv
from crannog.sdk.paths import named_path, with_query


class AsyncSecret:
    """A secret is the workspace's, unless `member` or `sandbox` is given. `member=""` is you."""

    @staticmethod
    async def set(
        name: str,
        value: str,
        *,
        service: str | None = None,
        hosts: str | Iterable[str] = (),
        env: str | Iterable[str] = (),
        header: str | None = None,
        format: str | None = None,
        readable: bool = False,
        runners: bool = False,
        member: str | None = None,
        sandbox: str | None = None,
        client: Client | None = None,
    ) -> SecretInfo:
        """With only a value, it rotates a secret that exists."""
        spec = SecretSpec(
            value=value,
            service=service,
            hosts=strings(hosts),
            env=strings(env),
            header=header,
            format=format,
            readable=readable,
            runners=runners,
        )
        url = with_query(named_path("secret", name), member=member, sandbox=sandbox)
        reply = await api_of(client).call("PUT", url, codec.encode(spec), repeatable=True)
        return codec.convert(reply, SecretInfo)

    @staticmethod
    async def grant(
        name: str,
        *,
        runners: bool,
        member: str | None = None,
        sandbox: str | None = None,
        client: Client | None = None,
    ) -> SecretInfo:
        """Says whether a secret that exists may be sent to runners."""
        url = with_query(named_path("secret", name), member=member, sandbox=sandbox)
        reply = await api_of(client).call("PATCH", url, codec.encode(SecretChange(runners)), repeatable=True)
        return codec.convert(reply, SecretInfo)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[SecretInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/secrets"), builtins.list[SecretInfo])

    @staticmethod
    async def delete(
        name: str, *, member: str | None = None, sandbox: str | None = None, client: Client | None = None
    ) -> None:
        await api_of(client).call(
            "DELETE", with_query(named_path("secret", name), member=member, sandbox=sandbox)
        )


class AsyncEnvironment:
    """A named set of variables and secrets, for `Sandbox.create(environment=...)`."""

    @staticmethod
    async def set(
        name: str,
        variables: Mapping[str, str] | None = None,
        *,
        secrets: str | Iterable[str] = (),
        file: LocalPath | None = None,
        remove: str | Iterable[str] = (),
        client: Client | None = None,
    ) -> EnvironmentInfo:
        """Makes it, or adds to it. What looks like a credential in the .env `file` is kept as a secret."""
        imported = {} if file is None else read_dotenv(file)
        change = EnvironmentChange(dict(variables or {}), strings(secrets), imported, strings(remove))
        reply = await api_of(client).call("PATCH", named_path("environment", name), codec.encode(change))
        return codec.convert(reply, EnvironmentInfo)

    @staticmethod
    async def get(name: str, *, client: Client | None = None) -> EnvironmentInfo:
        return codec.convert(
            await api_of(client).call("GET", named_path("environment", name)), EnvironmentInfo
        )

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[EnvironmentInfo]:
        return codec.convert(
            await api_of(client).call("GET", "/v1/environments"), builtins.list[EnvironmentInfo]
        )

    @staticmethod
    async def delete(name: str, *, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", named_path("environment", name))
