"""API keys and invitations. Only a digest of each is kept; they are random, so a quick hash is enough."""

import contextlib
import hashlib
import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import msgspec

from crannog.control.names import stamp
from crannog.control.people.members import Members, require_rank_of
from crannog.control.principal import Principal
from crannog.model.errors import (
    ConflictError,
    DiskFullError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    TooLargeError,
    UnauthenticatedError,
)
from crannog.model.people import Identity, Invitation, InvitationSpec, JoinRequest, KeyInfo, KeySpec, NewKey
from crannog.model.scopes import ALL_SCOPES, SCOPES, scopes_of
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.people import KeyRecord, MemberRecord

MAX_KEYS = 200  # For each member.

_LOGIN_SECONDS = 365 * 86400
_NOTE_USE_SECONDS = 60
_HINT = "`crannog login URL` takes a key or an invitation link."


class Keys:
    def __init__(self, store: Store, members: Members, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, KeyRecord)
        self._by_digest = {record.digest: (record.workspace, record.name) for record in self._catalog}
        self._workspaces = {record.name: record.workspace for record in self._catalog}
        self._members = members
        self._clock = clock

    def __iter__(self) -> Iterator[KeyRecord]:
        return iter(self._catalog)

    def keep_browsers(self, principal: Principal, browsers: dict[str, float]) -> None:
        if key := self._key_of(principal):
            self._catalog.put(msgspec.structs.replace(key, browsers=tuple(browsers.items())))

    def authenticate(self, key: str) -> Principal:
        return self.principal_of(*self._by_digest.get(digest_of(key), ("", "")))

    def principal_by_id(self, key_id: str) -> Principal:
        return self.principal_of(self._workspaces.get(key_id, ""), key_id)

    def principal_of(self, workspace: str, key_id: str) -> Principal:
        """What that key may do now."""
        record, member = self._valid(workspace, key_id, is_invitation=False)
        if self._clock() - (record.used_at or 0) > _NOTE_USE_SECONDS:
            record.used_at = self._clock()
            with contextlib.suppress(DiskFullError):  # Its holder may be here to make room.
                self._catalog.put(record)
        scopes, teams = _in_force(record, member), self._members.teams_of(member)
        return Principal(record.workspace, member.name, scopes, teams, record.name)

    def identify(self, principal: Principal) -> Identity:
        member, key = self._members.get(principal.workspace, principal.member), self._key_of(principal)
        role, scopes = member.role if member else "admin", _in_order(principal.scopes)
        expires_at = _moment(key.expires_at) if key else None
        return Identity(principal.member, principal.workspace, role, scopes, principal.key, expires_at)

    def create(self, principal: Principal, spec: KeySpec) -> NewKey:
        member = self._members.find(principal, spec.member or principal.member)
        self._require_charge_of(principal, member)
        if unknown := set(spec.scopes) - ALL_SCOPES:
            raise InvalidRequestError(f"There is no scope {min(unknown)!r}.", f"Use {', '.join(SCOPES)}.")
        if beyond := set(spec.scopes) - (principal.scopes & scopes_of(member.role, member.runs_server)):
            raise ForbiddenError(f"A key cannot have {min(beyond)}, which its member or its maker lacks.")
        maker = self._key_of(principal)
        inherited = maker.scopes if maker and member.name == principal.member else _ceiling(principal)
        ends = [
            self._clock() + spec.expires_in if spec.expires_in else None,
            maker.expires_at if maker else None,
        ]
        expires_at = min(filter(None, ends), default=None)
        return self._issue(member, spec.name, spec.scopes or inherited, expires_at)

    def select(self, principal: Principal) -> list[KeyInfo]:
        """One's own, or with member.manage everyone's."""
        return [
            _describe(record, member)
            for record in self._catalog.of(principal.workspace)
            if not record.is_invitation
            and (record.owner == principal.member or principal.has("member.manage"))
            and (member := self._members.get(record.workspace, record.owner))
        ]

    def revoke(self, principal: Principal, key_id: str) -> None:
        if not (record := self._catalog.get(principal.workspace, key_id)):
            raise NotFoundError(
                f"There is no key {key_id[:16]!r}.", "`crannog --cloud key ls` has their ids."
            )
        self._require_charge_of(principal, self._members.find(principal, record.owner))
        self._drop(record)

    def revoke_all(self, member: MemberRecord, *, invitations_only: bool = False) -> None:
        for record in self._of(member):
            if record.is_invitation or not invitations_only:
                self._drop(record)

    def invite(self, principal: Principal, spec: InvitationSpec) -> Invitation:
        """It takes the place of the member's earlier invitation."""
        earlier = self._members.get(principal.workspace, spec.member)
        if earlier and earlier.name == principal.member:  # Or a key could outlive itself.
            raise ConflictError(
                "You cannot invite yourself.", "`crannog --cloud key create` makes another key."
            )
        member = self._members.admit(principal, spec)
        self.revoke_all(member, invitations_only=True)
        expires_at = self._clock() + spec.expires_in
        token, _ = self._mint(
            "crninv", member, "invitation", _ceiling(principal) if earlier else None, expires_at
        )
        return Invitation(member.name, member.workspace, token, datetime.fromtimestamp(expires_at, UTC))

    def join(self, request: JoinRequest) -> NewKey:
        invitation, member = self._valid(
            *self._by_digest.get(digest_of(request.token), ("", "")), is_invitation=True
        )
        self._drop(invitation)
        return self._issue(member, request.name, invitation.scopes, self._clock() + _LOGIN_SECONDS)

    def _valid(self, workspace: str, key_id: str, *, is_invitation: bool) -> tuple[KeyRecord, MemberRecord]:
        what = "invitation" if is_invitation else "key"
        record = self._catalog.get(workspace, key_id)
        member = record and self._members.get(record.workspace, record.owner)
        if not record or not member or record.is_invitation != is_invitation:
            fate = "was used already" if is_invitation else "was revoked"
            raise UnauthenticatedError(f"The {what} is unknown to this server, or {fate}.", _HINT)
        if record.expires_at is not None and record.expires_at <= self._clock():
            raise UnauthenticatedError(f"The {what} has expired.", _HINT)
        return record, member

    def _require_charge_of(self, principal: Principal, member: MemberRecord) -> None:
        if member.name == principal.member:
            return principal.require("key.manage")
        principal.require("member.manage")
        return require_rank_of(principal, member)

    def _issue(
        self, member: MemberRecord, label: str, scopes: tuple[str, ...] | None, expires_at: float | None
    ) -> NewKey:
        for record in self._of(member):
            if record.expires_at is not None and record.expires_at <= self._clock():
                self._drop(record)
        if len(self._of(member)) >= MAX_KEYS:
            raise TooLargeError(f"A member can have {MAX_KEYS} keys.", "Revoke some.")
        secret, record = self._mint("crn", member, label, scopes, expires_at)
        self._members.note_joined(member)
        return NewKey(
            **msgspec.structs.asdict(_describe(record, member)), workspace=member.workspace, key=secret
        )

    def _mint(
        self,
        kind: str,
        member: MemberRecord,
        label: str,
        scopes: tuple[str, ...] | None,
        expires_at: float | None,
    ) -> tuple[str, KeyRecord]:
        key_id = secrets.token_hex(6)
        secret = f"{kind}_{key_id}_{secrets.token_hex(24)}"
        record = KeyRecord(
            **stamp(Principal(member.workspace, member.name), f"key-{key_id}", self._clock()),
            label=label,
            digest=digest_of(secret),
            scopes=scopes,
            expires_at=expires_at,
            is_invitation=kind != "crn",
        )
        self._catalog.put(record)
        self._by_digest[record.digest] = record.workspace, record.name
        self._workspaces[record.name] = record.workspace
        return secret, record

    def _drop(self, record: KeyRecord) -> None:
        self._catalog.remove(record)
        del self._by_digest[record.digest]
        self._workspaces.pop(record.name, None)

    def _of(self, member: MemberRecord) -> list[KeyRecord]:
        return [record for record in self._catalog.of(member.workspace) if record.owner == member.name]

    def _key_of(self, principal: Principal) -> KeyRecord | None:
        return self._catalog.get(principal.workspace, principal.key or "")


def _ceiling(maker: Principal) -> tuple[str, ...] | None:
    """Whoever makes a key for another could keep it, so it must not grow with that member's role."""
    return None if maker.scopes == ALL_SCOPES else _in_order(maker.scopes)


def _in_force(record: KeyRecord, member: MemberRecord) -> frozenset[str]:
    of_member = scopes_of(member.role, member.runs_server)
    return of_member if record.scopes is None else of_member.intersection(record.scopes)


def _describe(record: KeyRecord, member: MemberRecord) -> KeyInfo:
    scopes, created_at = _in_order(_in_force(record, member)), datetime.fromtimestamp(record.created_at, UTC)
    times = _moment(record.expires_at), _moment(record.used_at)
    return KeyInfo(record.name, record.label, record.owner, scopes, created_at, *times)


def _in_order(scopes: frozenset[str]) -> tuple[str, ...]:
    return tuple(scope for scope in SCOPES if scope in scopes)


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
