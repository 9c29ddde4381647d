"""A workspace's members and teams. Nobody grants more than they have, or changes someone who has more."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from crannog.control.names import check_name, stamp
from crannog.control.principal import Principal
from crannog.model.errors import ConflictError, ForbiddenError, InvalidRequestError, NotFoundError
from crannog.model.people import InvitationSpec, MemberChange, MemberInfo, SetChange, TeamInfo
from crannog.model.scopes import scopes_of
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.people import MemberRecord, TeamRecord

_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,127}")


class Members:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._members = Catalog(store, MemberRecord)
        self._teams = Catalog(store, TeamRecord)
        self._clock = clock

    def get(self, workspace: str, name: str) -> MemberRecord | None:
        record = self._members.get(workspace, name.lower())
        return record if record and not record.is_removed else None

    def find(self, principal: Principal, name: str) -> MemberRecord:
        if record := self.get(principal.workspace, name):
            return record
        raise NotFoundError(f"There is no member {name!r}.", "`crannog --cloud member ls` lists them.")

    def select(self, principal: Principal) -> list[MemberInfo]:
        return [self._describe(each) for each in self._members.of(principal.workspace) if not each.is_removed]

    def teams_of(self, member: MemberRecord) -> tuple[str, ...]:
        return tuple(team.name for team in self._teams.of(member.workspace) if member.name in team.members)

    def admit(self, principal: Principal, spec: InvitationSpec) -> MemberRecord:
        """Adds the member, or brings one who exists into line with `spec`."""
        name = checked_member_name(spec.member)
        teams = [self._team(principal, team).name for team in spec.teams]
        if self.get(principal.workspace, name):
            self.change(principal, name, MemberChange(spec.role, spec.runs_server or None))
        else:
            record = MemberRecord(
                **stamp(principal, name, self._clock()),
                role=spec.role or "member",
                runs_server=spec.runs_server,
            )
            require_rank_of(principal, record)
            self._members.put(record)
        for team in teams:
            self.change_team(principal, team, SetChange(add=(name,)))
        return self.find(principal, name)

    def note_joined(self, record: MemberRecord) -> None:
        if not record.has_joined:
            self._members.put(msgspec.structs.replace(record, has_joined=True))

    def change(self, principal: Principal, name: str, change: MemberChange) -> MemberInfo:
        earlier = self.find(principal, name)
        given = {field: value for field, value in msgspec.structs.asdict(change).items() if value is not None}
        record = msgspec.structs.replace(earlier, **given)
        require_rank_of(principal, earlier)
        require_rank_of(principal, record)
        if record != earlier:
            _refuse_for_oneself(principal, record)
            self._members.put(record)
        return self._describe(record)

    def remove(self, principal: Principal, name: str) -> MemberRecord:
        record = self.find(principal, name)
        require_rank_of(principal, record)
        _refuse_for_oneself(principal, record)
        for team in self.teams_of(record):
            self.change_team(principal, team, SetChange(remove=(record.name,)))
        self._members.put(msgspec.structs.replace(record, is_removed=True))
        return record

    def select_teams(self, principal: Principal) -> list[TeamInfo]:
        return [TeamInfo(team.name, team.members) for team in self._teams.of(principal.workspace)]

    def create_team(self, principal: Principal, name: str, members: tuple[str, ...]) -> TeamInfo:
        check_name(name)
        if self._teams.get(principal.workspace, name):
            raise ConflictError(f"There is a team named {name} already.")
        return self._put_team(principal, name, [self.find(principal, each).name for each in members])

    def change_team(self, principal: Principal, name: str, change: SetChange) -> TeamInfo:
        earlier = self._team(principal, name).members
        added, gone = (
            [self.find(principal, each).name for each in names] for names in (change.add, change.remove)
        )
        return self._put_team(principal, name, [each for each in (*earlier, *added) if each not in gone])

    def delete_team(self, principal: Principal, name: str) -> None:
        self._teams.remove(self._team(principal, name))

    def audience(self, principal: Principal, name: str) -> str:
        """A member's name, or `team:NAME`, as a sandbox is shared with it."""
        if name.startswith("team:"):
            return f"team:{self._team(principal, name.removeprefix('team:')).name}"
        return self.find(principal, name).name

    def _team(self, principal: Principal, name: str) -> TeamRecord:
        if team := self._teams.get(principal.workspace, name):
            return team
        raise NotFoundError(f"There is no team {name!r}.", "`crannog --cloud team ls` lists them.")

    def _put_team(self, principal: Principal, name: str, members: list[str]) -> TeamInfo:
        team = TeamRecord(**stamp(principal, name, self._clock()), members=tuple(dict.fromkeys(members)))
        self._teams.put(team)
        return TeamInfo(name, team.members)

    def _describe(self, record: MemberRecord) -> MemberInfo:
        created_at = datetime.fromtimestamp(record.created_at, UTC)
        teams = self.teams_of(record)
        return MemberInfo(record.name, record.role, record.runs_server, teams, record.has_joined, created_at)


def checked_member_name(name: str) -> str:
    if not name.isascii() or not _NAME.fullmatch(name.lower()):
        raise InvalidRequestError(
            f"{name!r} cannot be a member's name.", "Use letters, digits and the signs of an email address."
        )
    return name.lower()


def require_rank_of(principal: Principal, member: MemberRecord) -> None:
    if lacking := scopes_of(member.role, member.runs_server) - principal.scopes:
        raise ForbiddenError(
            f"For {member.name}, that needs scopes which your key lacks: {', '.join(sorted(lacking))}."
        )


def _refuse_for_oneself(principal: Principal, record: MemberRecord) -> None:
    """So a workspace is never left without an admin."""
    if principal.key and record.name == principal.member:
        raise ConflictError("You cannot remove yourself or change your own role.", "Another admin can.")
