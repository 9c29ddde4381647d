"""Routes for secrets and environments."""

from typing import Annotated

import msgspec

from crannog.api.calls.paging import by_name
from crannog.api.calls.route import USE, Call, Query, Routes
from crannog.control.grants.environments import describe_environment
from crannog.model.sandbox import Word
from crannog.model.secrets import EnvironmentChange, EnvironmentInfo, SecretChange, SecretInfo, SecretSpec

routes = Routes()

SECRETS = "secret.manage"

SECRET = "/v1/secrets/{name}"
ENVIRONMENT = "/v1/environments/{name}"


class SecretScope(Query):
    """The workspace's, unless one of these is given. An empty `member` is the caller."""

    member: Annotated[str, msgspec.Meta(pattern=r"^[\w.@+-]{0,128}\Z")] | None = None
    sandbox: Word | None = None


def _scope(call: Call) -> str:
    return call.control.secrets.scope(call.principal, call.query.member, call.query.sandbox)


@routes.add(
    "GET",
    "/v1/secrets",
    (*USE, SECRETS),
    returns=list[SecretInfo],
    order=lambda item: f"{item.name} {item.scope}",
)
async def list_secrets(call: Call) -> list[SecretInfo]:
    """List secrets, with a fingerprint in place of each value."""
    return call.control.secrets.select(call.principal)


@routes.add("PUT", SECRET, (*USE, SECRETS), query=SecretScope, body=SecretSpec, returns=SecretInfo)
async def set_secret(call: Call) -> SecretInfo:
    """Store or rotate a secret. The next request of a sandbox carries the new value."""
    secrets = call.control.secrets
    async with call.control.changing(call.principal):
        return secrets.keep(secrets.prepare(call.principal, _scope(call), call.name, call.body))


@routes.add("PATCH", SECRET, (*USE, SECRETS), query=SecretScope, body=SecretChange, returns=SecretInfo)
async def change_secret(call: Call) -> SecretInfo:
    """Grant a secret to runners, or take it back from them."""
    async with call.control.changing(call.principal):
        return call.control.secrets.grant_to_runners(
            call.principal, _scope(call), call.name, call.body.runners
        )


@routes.add("DELETE", SECRET, (*USE, SECRETS), query=SecretScope, status=204)
async def delete_secret(call: Call) -> None:
    """Delete a secret, and cut the requests that are using it."""
    async with call.control.changing(call.principal):
        call.control.secrets.delete(call.principal, _scope(call), call.name)


@routes.add("GET", "/v1/environments", (*USE, SECRETS), returns=list[EnvironmentInfo], order=by_name)
async def list_environments(call: Call) -> list[EnvironmentInfo]:
    """List environments."""
    return call.control.environments.select(call.principal)


@routes.add("GET", ENVIRONMENT, (*USE, SECRETS), returns=EnvironmentInfo)
async def get_environment(call: Call) -> EnvironmentInfo:
    """Describe an environment."""
    return describe_environment(call.control.environments.find(call.principal, call.name))


@routes.add("PATCH", ENVIRONMENT, (SECRETS,), body=EnvironmentChange, returns=EnvironmentInfo)
async def change_environment(call: Call) -> EnvironmentInfo:
    """Make or change an environment. Processes started afterwards have its new variables."""
    async with call.control.changing(call.principal):
        return call.control.environments.change(call.principal, call.name, call.body)


@routes.add("DELETE", ENVIRONMENT, (SECRETS,), status=204)
async def delete_environment(call: Call) -> None:
    """Delete an environment that nothing uses, and the secrets that were imported into it."""
    users = call.control.sandboxes.using_environment(call.principal, call.name)
    users += call.control.sessions.using(call.principal.workspace, "environment", call.name)
    async with call.control.changing(call.principal):
        call.control.environments.delete(call.principal, call.name, users)
