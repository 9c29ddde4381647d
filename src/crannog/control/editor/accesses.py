"""A member's leave to open one sandbox in an editor, for a time. It adds nothing to the member's rights."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime

from crannog.control.lifecycle.transitions import not_usable
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.sandboxes.timelines import Timelines
from crannog.model.dashboard import Access, AccessKind, AccessRequest, Desktop
from crannog.model.errors import ForbiddenError, NotFoundError
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.store.records import AccessRecord

MAX_FOR_EACH_MEMBER = 32  # In one sandbox. The oldest gives way.
DESKTOP_INFIX = ".desktop-access-"

_ENDED = "This access has expired or was revoked."


class Accesses:
    def __init__(self, registry: Registry, timelines: Timelines, clock: Callable[[], float]) -> None:
        self._registry = registry
        self._timelines = timelines
        self._clock = clock

    def grant(self, principal: Principal, reference: str, request: AccessRequest) -> Access:
        entry, now = self._registry.find(principal, reference), self._clock()
        if entry.is_over:
            raise not_usable(entry.record)
        access = AccessRecord(
            secrets.token_hex(6), request.kind, principal.member, now, now + request.seconds
        )
        held = [*self._in_force(entry), access]
        surplus = [each for each in held if each.member == principal.member][:-MAX_FOR_EACH_MEMBER]
        self._registry.update(entry, accesses=tuple(each for each in held if each not in surplus))
        self._timelines.note(entry, now, "open", f"{access.kind} access for {access.member}")
        return _describe(access, entry, principal)

    def select(self, principal: Principal, reference: str) -> list[Access]:
        entry = self._registry.find(principal, reference, "read")
        return [_describe(access, entry, principal) for access in self._in_force(entry)]

    def revoke(self, principal: Principal, reference: str, access_id: str) -> AccessRecord:
        entry = self._registry.find(principal, reference, "read")
        held = {access.id: access for access in self._in_force(entry)}
        if not (access := held.pop(access_id, None)):
            raise NotFoundError(_ENDED)
        if not _may_revoke(access, entry, principal):
            principal.insist("manage", entry.record)
        self._registry.update(entry, accesses=tuple(held.values()))
        detail = f"{access.kind} access for {access.member}, by {principal.member}"
        self._timelines.note(entry, self._clock(), "revoke", detail)
        return access

    def forget_member(self, member: Principal) -> None:
        """Or whoever is next given that name would hold them."""
        for entry in self._registry.of(member):
            kept = tuple(each for each in entry.record.accesses if each.member != member.member)
            if kept != entry.record.accesses:
                self._registry.update(entry, accesses=kept)

    def require(
        self, principal: Principal, reference: str, access_id: str, kinds: tuple[AccessKind, ...]
    ) -> AccessKind:
        entry = self._registry.find(principal, reference)
        access = next((each for each in self._in_force(entry) if each.id == access_id), None)
        if not access:
            raise ForbiddenError(_ENDED, "Open the sandbox again in the dashboard.")
        if access.member != principal.member:
            raise ForbiddenError(f"This access is {access.member}'s.")
        if access.kind not in kinds:
            raise ForbiddenError(f"This needs {' or '.join(kinds)} access, not {access.kind}.")
        return access.kind

    def _in_force(self, entry: Entry) -> list[AccessRecord]:
        now = self._clock()
        return [] if entry.is_over else [each for each in entry.record.accesses if each.expires_at > now]


def _may_revoke(access: AccessRecord, entry: Entry, principal: Principal) -> bool:
    is_holder = access.member == principal.member and principal.may("open", entry.record)
    return is_holder or principal.may("manage", entry.record)


def _describe(access: AccessRecord, entry: Entry, principal: Principal) -> Access:
    is_own_desktop = access.kind == "desktop" and access.member == principal.member
    return Access(
        access.id,
        entry.id,
        access.kind,
        access.member,
        datetime.fromtimestamp(access.created_at, UTC),
        datetime.fromtimestamp(access.expires_at, UTC),
        _may_revoke(access, entry, principal),
        _desktop(access, entry, is_server=bool(principal.key)) if is_own_desktop else None,
    )


def _desktop(access: AccessRecord, entry: Entry, *, is_server: bool) -> Desktop:
    """SSH's proxy takes all before the side for a sandbox's name, which leads it to the access's route."""
    host = f"{entry.id}{DESKTOP_INFIX}{access.id}.{'cloud' if is_server else 'local'}.crannog"
    return Desktop(
        f"vscode://vscode-remote/ssh-remote+{host}{WORKSPACE_DIRECTORY}",
        f"ssh {host}",
        f"crannog {'--cloud ' if is_server else ''}ssh --setup",
    )
