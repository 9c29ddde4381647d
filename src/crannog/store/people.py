"""What is stored of a server's tenants."""

from crannog.model.people import Quota
from crannog.model.scopes import Role
from crannog.store.records import Record


class WorkspaceRecord(Record, kw_only=True):
    table = "workspaces"

    quota: Quota


class MemberRecord(Record, kw_only=True):
    """One who `is_removed` is remembered, since sandboxes still have that owner."""

    table = "members"

    role: Role
    runs_server: bool = False
    has_joined: bool = False
    is_removed: bool = False


class TeamRecord(Record, kw_only=True):
    table = "teams"

    members: tuple[str, ...]


class KeyRecord(Record, kw_only=True):
    """A key, or an invitation. Its `name` is its id, and its `owner` the member that it stands for."""

    table = "keys"

    label: str
    digest: str
    scopes: tuple[str, ...] | None  # None follows the member's role.
    expires_at: float | None
    is_invitation: bool = False
    used_at: float | None = None
    browsers: tuple[tuple[str, float], ...] = ()  # The digest of each of its sessions, and when that ends.
