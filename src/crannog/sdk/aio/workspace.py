"""Running a workspace on a server: its people, their keys, and the record of what they did."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeVar

from crannog.model import codec
from crannog.model.people import (
    AuditEntry,
    Identity,
    Invitation,
    InvitationSpec,
    KeyInfo,
    KeySpec,
    MemberChange,
    MemberInfo,
    NewKey,
    Quota,
    SandboxEvent,
    SetChange,
    TeamInfo,
    WorkspaceInfo,
    WorkspaceSpec,
)
from crannog.model.providers import Isolation, LeastIsolation, ProviderInfo
from crannog.model.scopes import Role
from crannog.model.units import Duration, parse_duration
from crannog.sdk.aio.api import api_of
from crannog.sdk.aio.http import read_frames
from crannog.sdk.arguments import strings
from crannog.sdk.client import Client
from crannog.sdk.outage import lost
from crannog.sdk.paths import named_path, with_query

T = TypeVar("T")
Names = str | Iterable[str]


class AsyncWorkspace:
    """The workspace that the client's key belongs to."""

    def __init__(self, client: Client | None = None) -> None:
        self._api = api_of(client)

    async def me(self) -> Identity:
        return await self._call("GET", "/v1/me", Identity)

    async def providers(self) -> list[ProviderInfo]:
        return await self._call("GET", "/v1/providers", list[ProviderInfo])

    async def least_isolation(self) -> Isolation:
        return (await self._call("GET", "/v1/isolation", LeastIsolation)).least

    async def require_isolation(self, least: Isolation) -> None:
        """Of all its sandboxes. Weaker ones are stopped, and keep their files."""
        await self._api.call("PUT", "/v1/isolation", codec.encode(LeastIsolation(least)), repeatable=True)

    async def members(self) -> list[MemberInfo]:
        return await self._call("GET", "/v1/members", list[MemberInfo])

    async def invite(
        self,
        member: str,
        role: Role | None = None,
        *,
        teams: Names = (),
        runs_server: bool = False,
        expires_in: Duration = "7d",
    ) -> str:
        """A link that `crannog login` takes once. For one who is a member already, it is a way back in."""
        spec = InvitationSpec(member, role, strings(teams), runs_server, parse_duration(expires_in))
        return self._link(await self._call("POST", "/v1/invitations", Invitation, spec))

    async def change_member(
        self, member: str, role: Role | None = None, *, runs_server: bool | None = None
    ) -> MemberInfo:
        return await self._call(
            "PATCH", named_path("member", member), MemberInfo, MemberChange(role, runs_server)
        )

    async def remove_member(self, member: str) -> None:
        """Their keys and streams end. Their sandboxes are hibernated and kept."""
        await self._api.call("DELETE", named_path("member", member))

    async def teams(self) -> list[TeamInfo]:
        return await self._call("GET", "/v1/teams", list[TeamInfo])

    async def create_team(self, team: str, members: Names = ()) -> TeamInfo:
        return await self._call("PUT", named_path("team", team), TeamInfo, SetChange(strings(members)))

    async def change_team(self, team: str, *, add: Names = (), remove: Names = ()) -> TeamInfo:
        return await self._call(
            "PATCH", named_path("team", team), TeamInfo, SetChange(strings(add), strings(remove))
        )

    async def delete_team(self, team: str) -> None:
        await self._api.call("DELETE", named_path("team", team))

    async def keys(self) -> list[KeyInfo]:
        return await self._call("GET", "/v1/keys", list[KeyInfo])

    async def create_key(
        self,
        name: str = "key",
        *,
        scopes: Names = (),
        expires_in: Duration = "90d",
        member: str | None = None,
    ) -> NewKey:
        spec = KeySpec(name, strings(scopes), parse_duration(expires_in), member)
        return await self._call("POST", "/v1/keys", NewKey, spec)

    async def revoke_key(self, key_id: str) -> None:
        await self._api.call("DELETE", named_path("key", key_id))

    async def audit(
        self,
        *,
        limit: int = 100,
        before: int | None = None,
        within: Duration | None = None,
        member: str | None = None,
        action: str | None = None,
        target: str | None = None,
    ) -> list[AuditEntry]:
        """Newest first. For the next page, give the last entry's id as `before`."""
        seconds = None if within is None else parse_duration(within)
        filters = {"member": member, "action": action, "target": target}
        url = with_query("/v1/audit", limit=limit, before=before, within=seconds, **filters)
        return await self._call("GET", url, list[AuditEntry])

    async def events(self, after: int | None = None) -> AsyncIterator[SandboxEvent]:
        """Changes of sandboxes' statuses, from the first step of the iteration or after an event's id."""
        try:
            response = await self._api.open("GET", with_query("/v1/events", after=after), frames=True)
            async for _, data in read_frames(response):
                yield codec.decode(data, SandboxEvent)
        except ConnectionError as error:
            raise lost(self._api.client, error) from None

    async def workspaces(self) -> list[WorkspaceInfo]:
        """This one with its quota and use; for the server's administrators, all of them."""
        return await self._call("GET", "/v1/workspaces", list[WorkspaceInfo])

    async def create_workspace(self, name: str, *, admin: str = "admin", quota: Quota | None = None) -> str:
        """Another one on the server. It returns the link for its first admin."""
        spec = WorkspaceSpec(name, admin, quota or Quota())
        return self._link(await self._call("POST", "/v1/workspaces", Invitation, spec))

    async def invite_admin(self, workspace: str, member: str = "admin") -> str:
        url = with_query(f"{named_path('workspace', workspace)}/admins", member=member)
        return self._link(await self._call("POST", url, Invitation))

    async def set_quota(self, workspace: str, quota: Quota) -> None:
        await self._api.call(
            "PUT", f"{named_path('workspace', workspace)}/quota", codec.encode(quota), repeatable=True
        )

    async def delete_workspace(self, workspace: str) -> None:
        await self._api.call("DELETE", named_path("workspace", workspace))

    def _link(self, invitation: Invitation) -> str:
        return f"{self._api.client.url}/join#{invitation.token}"

    async def _call(self, method: str, path: str, kind: type[T], body: Any = None) -> T:
        return codec.convert(await self._api.call(method, path, codec.encode(body) if body else b""), kind)
