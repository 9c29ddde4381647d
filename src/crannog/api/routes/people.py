"""Routes for a server's workspaces, members, teams and keys."""

import contextlib
from collections.abc import Iterator

import msgspec

from crannog.api.calls.paging import by_age, by_name
from crannog.api.calls.route import ANY_KEY, ANYONE, READ, Call, Query, Routes
from crannog.api.routes.sandboxes import SANDBOX
from crannog.control.principal import Principal
from crannog.model.dashboard import Me
from crannog.model.people import (
    Invitation,
    InvitationSpec,
    JoinRequest,
    KeyInfo,
    KeySpec,
    MemberChange,
    MemberInfo,
    NewKey,
    Quota,
    SetChange,
    TeamInfo,
    WorkspaceInfo,
    WorkspaceSpec,
)
from crannog.model.sandbox import Word

routes = Routes(needs_server=True)

MEMBERS, KEYS, SERVER = ("member.manage",), ("key.manage", "member.manage"), ("server.manage",)


class AdminQuery(Query):
    member: Word = "admin"


@contextlib.contextmanager
def _changing_access(call: Call) -> Iterator[None]:
    """Streams that are no longer allowed end before the reply is sent, and a power cut does not undo it."""
    try:
        yield
    finally:
        call.server.open_calls.review()
        call.control.make_durable()


@routes.add("GET", "/v1/me", ANY_KEY, returns=Me, needs_server=False)
async def identify(call: Call) -> Me:
    """Say who the caller is, and what the key may do."""
    identity = msgspec.structs.asdict(call.control.keys.identify(call.principal))
    return Me(**identity, is_server=bool(call.control.serving))


@routes.add("POST", "/v1/join", ANYONE, body=JoinRequest, returns=NewKey, status=201)
async def join(call: Call) -> NewKey:
    """Trade an invitation's token for a key. It works once."""
    key = call.control.keys.join(call.body)
    call.control.audit.record(
        Principal(key.workspace, key.member, key=key.id), "join", call.address, target=key.member
    )
    call.control.make_durable()
    return key


@routes.add("GET", "/v1/workspaces", (*READ, *SERVER), returns=list[WorkspaceInfo], order=by_name)
async def list_workspaces(call: Call) -> list[WorkspaceInfo]:
    """List one's own workspace with its quota and use; with server.manage, all of them."""
    return call.control.workspaces.select(call.principal)


@routes.add("POST", "/v1/workspaces", SERVER, body=WorkspaceSpec, returns=Invitation, status=201)
async def create_workspace(call: Call) -> Invitation:
    """Make a workspace, and invite its first admin."""
    return call.control.workspaces.create(call.body)


@routes.add("POST", "/v1/workspaces/{name}/admins", SERVER, query=AdminQuery, returns=Invitation, status=201)
async def invite_admin(call: Call) -> Invitation:
    """Invite an admin to a workspace, such as one that has locked itself out."""
    invitation = call.control.workspaces.invite_admin(call.principal, call.name, call.query.member)
    outsider = Principal(
        call.name, f"{call.principal.member} of {call.principal.workspace}", key=call.principal.key
    )
    call.control.audit.record(outsider, "invite_admin", "", target=invitation.member)
    return invitation


@routes.add("PUT", "/v1/workspaces/{name}/quota", SERVER, body=Quota, status=204)
async def set_quota(call: Call) -> None:
    """Replace a workspace's quota."""
    call.control.workspaces.set_quota(call.name, call.body)


@routes.add("DELETE", "/v1/workspaces/{name}", SERVER, status=204)
async def delete_workspace(call: Call) -> None:
    """Delete a workspace that has no sandboxes, snapshots, images or profiles left."""
    with _changing_access(call):
        call.control.workspaces.delete(call.principal, call.name)


@routes.add("GET", "/v1/members", (*READ, *MEMBERS), returns=list[MemberInfo], order=by_name)
async def list_members(call: Call) -> list[MemberInfo]:
    """List the workspace's members."""
    return call.control.members.select(call.principal)


@routes.add("POST", "/v1/invitations", MEMBERS, body=InvitationSpec, returns=Invitation, status=201)
async def invite_member(call: Call) -> Invitation:
    """Add a member, or take one who exists, and make a one-time invitation."""
    with _changing_access(call):
        return call.control.keys.invite(call.principal, call.body)


@routes.add("PATCH", "/v1/members/{name}", MEMBERS, body=MemberChange, returns=MemberInfo)
async def change_member(call: Call) -> MemberInfo:
    """Change a member's role. Their keys follow at once."""
    with _changing_access(call):
        return call.control.members.change(call.principal, call.name, call.body)


@routes.add("DELETE", "/v1/members/{name}", MEMBERS, status=204)
async def remove_member(call: Call) -> None:
    """Remove a member with their keys and secrets. Their sandboxes are hibernated and kept."""
    async with call.control.changing(call.principal):
        with _changing_access(call):
            hibernating = call.control.workspaces.remove_member(call.principal, call.name)
    await hibernating


@routes.add("GET", "/v1/teams", (*READ, *MEMBERS), returns=list[TeamInfo], order=by_name)
async def list_teams(call: Call) -> list[TeamInfo]:
    """List the workspace's teams."""
    return call.control.members.select_teams(call.principal)


@routes.add("PUT", "/v1/teams/{name}", MEMBERS, body=SetChange, returns=TeamInfo, status=201)
async def create_team(call: Call) -> TeamInfo:
    """Make a team of the members in `add`."""
    return call.control.members.create_team(call.principal, call.name, call.body.add)


@routes.add("PATCH", "/v1/teams/{name}", MEMBERS, body=SetChange, returns=TeamInfo)
async def change_team(call: Call) -> TeamInfo:
    """Add members to a team, or take them out."""
    with _changing_access(call):
        return call.control.members.change_team(call.principal, call.name, call.body)


@routes.add("DELETE", "/v1/teams/{name}", MEMBERS, status=204)
async def delete_team(call: Call) -> None:
    """Delete a team, and end what was shared with it."""
    with _changing_access(call):
        call.control.workspaces.delete_team(call.principal, call.name)


@routes.add("GET", "/v1/keys", KEYS, returns=list[KeyInfo], order=by_age)
async def list_keys(call: Call) -> list[KeyInfo]:
    """List one's own keys; with member.manage, everyone's."""
    return call.control.keys.select(call.principal)


@routes.add("POST", "/v1/keys", KEYS, body=KeySpec, returns=NewKey, status=201)
async def create_key(call: Call) -> NewKey:
    """Make a key. This reply is the only place where it appears."""
    return call.control.keys.create(call.principal, call.body)


@routes.add("DELETE", "/v1/keys/{name}", KEYS, status=204)
async def revoke_key(call: Call) -> None:
    """Revoke a key by its id, and end its streams."""
    with _changing_access(call):
        call.control.keys.revoke(call.principal, call.name)


@routes.add("PATCH", f"{SANDBOX}/shares", ("sandbox.use",), body=SetChange, returns=list[str])
async def share_sandbox(call: Call) -> tuple[str, ...]:
    """Let members, or teams as `team:NAME`, work in one's sandbox; or stop letting them."""
    with _changing_access(call):
        return call.control.workspaces.share(call.principal, call.sandbox, call.body)
