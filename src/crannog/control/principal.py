"""Who is asking, and what that lets them do with a sandbox."""

from typing import Literal

import msgspec

from crannog.model.errors import ForbiddenError
from crannog.model.scopes import ALL_SCOPES
from crannog.store.records import Record, SandboxRecord

# To `open` is to reach files, processes or output. To `own` is to decide who else may.
Need = Literal["read", "manage", "open", "own"]

_OVERRIDES: dict[Need, tuple[str, ...]] = {
    "read": ("sandbox.read", "sandbox.manage", "sandbox.ide.access"),
    "manage": ("sandbox.manage",),
    "open": ("sandbox.ide.access",),
    "own": (),
}


class Principal(msgspec.Struct, frozen=True):
    """One without a `key` is the local user, or the daemon itself."""

    workspace: str
    member: str
    scopes: frozenset[str] = ALL_SCOPES
    teams: tuple[str, ...] = ()
    key: str | None = None

    def has(self, *scopes: str) -> bool:
        """Any one of them."""
        return not self.scopes.isdisjoint(scopes)

    def require(self, *scopes: str) -> None:
        if not self.has(*scopes):
            raise ForbiddenError(
                f"This needs the scope {' or '.join(scopes)}, which the key of {self.member} lacks.",
                "`crannog --cloud key scopes` says which role has it.",
            )

    def may(self, need: Need, record: Record) -> bool:
        if record.workspace != self.workspace:
            return False
        if not self.key or self.has(*_OVERRIDES[need]):
            return True
        is_shared = (
            need in ("read", "open")
            and isinstance(record, SandboxRecord)
            and any(
                name in record.shared_with for name in (self.member, *(f"team:{team}" for team in self.teams))
            )
        )
        return self.has("sandbox.use") and (record.owner == self.member or is_shared)

    def insist(self, need: Need, record: Record) -> None:
        if self.may(need, record):
            return
        if record.owner == self.member:
            self.require("sandbox.use")
        scope = f"Others need the scope {_OVERRIDES[need][0]}." if _OVERRIDES[need] else ""
        raise ForbiddenError(f"{record.name} belongs to {record.owner or 'the workspace'}.", scope)


def workspace_itself(workspace: str) -> Principal:
    """For what all its members share, and which must therefore hold no member's secret."""
    return Principal(workspace, "")
