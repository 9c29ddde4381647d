"""A server's tenants, and what happens when one of them or a member of one goes."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec

from crannog.control.grants.secrets import Secrets
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import check_name, stamp
from crannog.control.people.keys import Keys
from crannog.control.people.members import Members, checked_member_name
from crannog.control.ports.ports import Ports
from crannog.control.principal import Principal, workspace_itself
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes.registry import Registry
from crannog.model.errors import ConflictError, NotFoundError
from crannog.model.people import (
    Invitation,
    InvitationSpec,
    KeySpec,
    Quota,
    SetChange,
    WorkspaceInfo,
    WorkspaceSpec,
)
from crannog.model.scopes import scopes_of
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.people import WorkspaceRecord

FIRST_WORKSPACE, FIRST_ADMIN = "default", "admin"

_MUST_GO_FIRST = ("sessions", "snapshots", "images", "profiles", "runners")


class Workspaces:
    def __init__(
        self,
        store: Store,
        catalog: Catalog[WorkspaceRecord],
        members: Members,
        keys: Keys,
        quotas: Quotas,
        secrets: Secrets,
        registry: Registry,
        lifecycle: Lifecycle,
        ports: Ports,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._members = members
        self._keys = keys
        self._quotas = quotas
        self._secrets = secrets
        self._registry = registry
        self._lifecycle = lifecycle
        self._ports = ports
        self._clock = clock
        self.on_member_removed: list[Callable[[Principal], object]] = []
        self.on_team_deleted: list[Callable[[str, str], object]] = []

    def found_server(self, keep_key: Callable[[str], None], *, again: bool) -> None:
        """Makes the first admin and a key, unless that was done before. The workspace is recorded last."""
        is_new = not self._catalog.get(FIRST_WORKSPACE, FIRST_WORKSPACE)
        if is_new or again:
            server = workspace_itself(FIRST_WORKSPACE)
            self._members.admit(server, InvitationSpec(FIRST_ADMIN, "admin", runs_server=True))
            keep_key(self._keys.create(server, KeySpec("admin.key", expires_in=0, member=FIRST_ADMIN)).key)
        if is_new:
            self._put(FIRST_WORKSPACE, Quota())
        self._store.sync()

    def select(self, principal: Principal) -> list[WorkspaceInfo]:
        return [
            WorkspaceInfo(
                each.name,
                each.quota,
                self._quotas.used(each.name),
                datetime.fromtimestamp(each.created_at, UTC),
            )
            for each in self._catalog
            if each.name == principal.workspace or principal.has("server.manage")
        ]

    def create(self, spec: WorkspaceSpec) -> Invitation:
        check_name(spec.name)
        checked_member_name(spec.admin)
        if self._catalog.get(spec.name, spec.name):
            raise ConflictError(f"There is a workspace named {spec.name} already.")
        self._put(spec.name, spec.quota)
        return self._keys.invite(_an_admin_of(spec.name), InvitationSpec(spec.admin, "admin"))

    def invite_admin(self, principal: Principal, workspace: str, member: str) -> Invitation:
        """Elsewhere the caller acts as an admin would, and so cannot pass for one who runs the server."""
        self._find(workspace)
        for scope in scopes_of("admin"):
            principal.require(scope)
        acting = principal if workspace == principal.workspace else _an_admin_of(workspace)
        return self._keys.invite(acting, InvitationSpec(member, "admin"))

    def set_quota(self, name: str, quota: Quota) -> None:
        """What is over a new quota goes on, and nothing more is let in."""
        self._catalog.put(msgspec.structs.replace(self._find(name), quota=quota))

    def delete(self, principal: Principal, name: str) -> None:
        """With its members, keys, secrets, rules and logs."""
        self._find(name)
        if name in (FIRST_WORKSPACE, principal.workspace):
            raise ConflictError("The server's first workspace, and your own, cannot be deleted.")
        entries = [entry for entry in self._registry if entry.record.workspace == name]
        held = ["sandboxes"] if any(entry.record.status != "destroyed" for entry in entries) else []
        if held := held + [table for table in _MUST_GO_FIRST if self._store.has_any(table, name)]:
            raise ConflictError(f"The workspace {name} still has {' and '.join(held)}.", "Remove them first.")
        for entry in entries:
            self._registry.forget(entry)
        self._store.drop_workspace(name)

    def remove_member(self, principal: Principal, name: str) -> Awaitable[object]:
        """They are out at once. What it returns is done when their sandboxes are hibernated."""
        member = self._members.remove(principal, name)
        self._keys.revoke_all(member)
        self._secrets.forget_member(member.workspace, member.name)
        self._unshare(principal, member.name)
        owner = Principal(member.workspace, member.name)
        for listener in self.on_member_removed:
            listener(owner)
        owned = [entry for entry in self._registry.of(owner) if entry.record.owner == member.name]
        for entry in owned:
            self._registry.update(entry, holder=None)
            self._ports.unpublish_all(entry)
        return asyncio.gather(*map(self._lifecycle.stop_anywhere, owned))

    def delete_team(self, principal: Principal, name: str) -> None:
        self._members.delete_team(principal, name)
        self._unshare(principal, f"team:{name}")
        for listener in self.on_team_deleted:
            listener(principal.workspace, name)

    def share(self, principal: Principal, reference: str, change: SetChange) -> tuple[str, ...]:
        entry = self._registry.find(principal, reference, "own")
        added, gone = (
            [self._members.audience(principal, each) for each in names]
            for names in (change.add, change.remove)
        )
        shared_with = tuple(
            each for each in dict.fromkeys((*entry.record.shared_with, *added)) if each not in gone
        )
        self._registry.update(entry, shared_with=shared_with)
        return shared_with

    def _unshare(self, principal: Principal, audience: str) -> None:
        """Or whoever is next given that name would find them open."""
        for entry in self._registry.of(workspace_itself(principal.workspace)):
            if audience in (shared_with := entry.record.shared_with):
                self._registry.update(
                    entry, shared_with=tuple(each for each in shared_with if each != audience)
                )

    def _put(self, name: str, quota: Quota) -> None:
        self._catalog.put(WorkspaceRecord(**stamp(workspace_itself(name), name, self._clock()), quota=quota))

    def _find(self, name: str) -> WorkspaceRecord:
        if record := self._catalog.get(name, name):
            return record
        raise NotFoundError(f"There is no workspace {name!r}.", "`crannog --cloud workspace ls` lists them.")


def _an_admin_of(workspace: str) -> Principal:
    return Principal(workspace, "", scopes_of("admin"))
