"""A server's workspaces, members, teams and keys, and its records of what they did."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.sandbox import Kept, Seconds, Status, Word
from crannog.model.scopes import Role

Words = Annotated[tuple[Word, ...], Meta(max_length=1000)]
Amount = Annotated[int, Meta(ge=0, le=1 << 60)]


class Identity(msgspec.Struct, frozen=True):
    """`key` is the id of the caller's key. The local daemon has none."""

    member: str
    workspace: str
    role: Role
    scopes: tuple[str, ...]
    key: str | None
    expires_at: datetime | None


class Quota(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """None is no limit. `memory` and `disk` add up the sandboxes' sizes, and `disk` the snapshots too."""

    sandboxes: Amount | None = None
    memory: Amount | None = None
    disk: Amount | None = None
    creates_per_second: Annotated[float, Meta(ge=0.001, le=1e6)] | None = None


class WorkspaceSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Word
    admin: Word = "admin"
    quota: Quota = Quota()


class WorkspaceInfo(msgspec.Struct, frozen=True):
    name: str
    quota: Quota
    used: Quota
    created_at: datetime


class InvitationSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without a `role`, a new one is a `member`, and one who exists stays as they are."""

    member: Word
    role: Role | None = None
    teams: Words = ()
    runs_server: bool = False
    expires_in: Annotated[float, Meta(gt=0, le=90 * 86400)] = 7 * 86400


class Invitation(msgspec.Struct, frozen=True):
    """The link is the server's URL, then `/join#` and the token."""

    member: str
    workspace: str
    token: str
    expires_at: datetime


class JoinRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    token: Word
    name: Word = "login"


class MemberChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    role: Role | None = None
    runs_server: bool | None = None


class MemberInfo(msgspec.Struct, frozen=True):
    name: str
    role: Role
    runs_server: bool
    teams: tuple[str, ...]
    has_joined: bool
    created_at: datetime


class SetChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    add: Words = ()
    remove: Words = ()


class TeamInfo(msgspec.Struct, frozen=True):
    name: str
    members: tuple[str, ...]


class KeySpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without `scopes` it has those of the key that makes it. It never outlasts that key; 0 is as long."""

    name: Word = "key"
    scopes: Words = ()
    expires_in: Seconds = 90 * 86400
    member: Word | None = None


class KeyInfo(msgspec.Struct, frozen=True):
    """`scopes` are those in force: its own, so far as its member still has them."""

    id: str
    name: str
    member: str
    scopes: tuple[str, ...]
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class NewKey(KeyInfo, frozen=True):
    """The only time that `key` is shown."""

    workspace: str
    key: str


class AuditEntry(msgspec.Struct, frozen=True):
    """`action` is the operation's id in the OpenAPI document. `outcome` is `ok`, or an error's code."""

    id: int
    at: datetime
    member: str
    key: str
    address: str
    action: str
    target: str
    detail: str
    outcome: str


class SandboxEvent(msgspec.Struct, frozen=True):
    id: int
    at: datetime
    event: Literal["create", "start", "fail", "pause", "thaw", "hibernate", "destroy"]
    sandbox: str
    name: str
    owner: str
    status: Status
    kept: Kept | None
    processes_kept: bool = False
