"""Secrets of a workspace, a member or a sandbox. A value goes in, and only a fingerprint comes back."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from crannog.control.grants import secret_rules
from crannog.control.lifecycle.transitions import not_usable
from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import ForbiddenError, InvalidRequestError, NotFoundError, TooLargeError
from crannog.model.secrets import SecretInfo, SecretSpec, SecretUse
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import SecretRecord
from crannog.store.records import SandboxRecord
from crannog.store.runners import RunnerRecord
from crannog.store.vault import Vault

WORKSPACE = "workspace"
MAX_SECRETS = 10_000


class Secrets:
    def __init__(self, store: Store, vault: Vault, registry: Registry, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, SecretRecord)
        self._names: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # By scope, in order.
        for record in self._catalog:
            self._index(record)
        self._store = store
        self._vault = vault
        self._registry = registry
        self._clock = clock

    def scope(self, principal: Principal, member: str | None, sandbox: str | None) -> str:
        """An empty `member` is the caller."""
        if sandbox is None:
            is_own = member is not None and member.lower() in ("", principal.member)
            principal.require("secret.manage", *["sandbox.use"] * is_own)
            return WORKSPACE if member is None else f"member {principal.member if is_own else member.lower()}"
        if member is not None:
            raise InvalidRequestError("A secret is for a member or for a sandbox, not for both.")
        entry = self._registry.find(principal, sandbox)
        if entry.is_over:
            raise not_usable(entry.record)
        return f"sandbox {entry.id}"

    def prepare(self, principal: Principal, scope: str, name: str, spec: SecretSpec) -> SecretRecord:
        """Checks and encrypts it. `keep` then stores it."""
        given = SecretUse(**{field: getattr(spec, field) for field in SecretUse.__struct_fields__})
        earlier = self._first(principal.workspace, name, (scope, f"member {principal.member}", WORKSPACE))
        is_bare = given == SecretUse(runners=given.runners)
        use = earlier.use if earlier and is_bare else secret_rules.complete(name, given)
        # A new value of the same secret keeps the grant. Another scope's is not handed down.
        is_granted = bool(earlier and earlier.name == f"{scope}/{name}" and earlier.use.runners)
        use = msgspec.structs.replace(use, runners=given.runners or is_granted)
        if not use.runners and (runner := self._runner_of(scope)):
            raise ForbiddenError(
                f"The sandbox is on the runner {runner}, and the secret is not granted to runners.",
                "Set it with --runners, or use a sandbox on `cloud`.",
            )
        value = secret_rules.checked_value(use, spec.value)
        return self._sealed(principal, f"{scope}/{name}", use, value)

    def keep(self, record: SecretRecord) -> SecretInfo:
        is_new = not self._catalog.get(record.workspace, record.name)
        if is_new and len(self._catalog.of(record.workspace)) >= MAX_SECRETS:
            raise TooLargeError(f"A workspace can have {MAX_SECRETS:,} secrets.")
        self._catalog.put(record)
        self._index(record)
        return self._describe(record)

    def grant_to_runners(self, principal: Principal, scope: str, name: str, runners: bool) -> SecretInfo:
        if not (record := self._first(principal.workspace, name, (scope,))):
            raise _missing(scope, name)
        use = msgspec.structs.replace(record.use, runners=runners)
        return self.keep(msgspec.structs.replace(record, use=use))

    def select(self, principal: Principal) -> list[SecretInfo]:
        return [
            self._describe(record)
            for record in self._catalog.of(principal.workspace)
            if self._is_listed(principal, record)
        ]

    def delete(self, principal: Principal, scope: str, name: str, *, missing_ok: bool = False) -> None:
        if record := self._first(principal.workspace, name, (scope,)):
            self._catalog.remove(record)
            del self._names[principal.workspace, scope][name]
        elif not missing_ok:
            raise _missing(scope, name)

    def exists(self, principal: Principal, name: str) -> bool:
        return bool(self._first(principal.workspace, name, (f"member {principal.member}", WORKSPACE)))

    def require(self, principal: Principal, names: Iterable[str]) -> None:
        for name in names:
            if not self.exists(principal, name):
                raise NotFoundError(
                    f"There is no secret {name!r}.", f"`crannog secret set {name}` stores it."
                )

    def granted(self, sandbox: SandboxRecord, names: Iterable[str]) -> dict[str, SecretRecord]:
        """Its own, and for each of the names its owner's or else the workspace's."""
        scopes = (f"sandbox {sandbox.id}", f"member {sandbox.owner}", WORKSPACE)
        own = self._names.get((sandbox.workspace, scopes[0]), ())
        found = {name: self._first(sandbox.workspace, name, scopes) for name in (*own, *names)}
        return {name: record for name, record in found.items() if record}

    def value_of(self, record: SecretRecord) -> str:
        return self._vault.unseal(record.sealed, _context(record.workspace, record.name))

    def hand_down(self, parent: Entry, child: Entry) -> None:
        """Not to another member's fork, where their owner could not take them back."""
        if child.record.owner == parent.record.owner:
            self.copy_to(child, self.granted(parent.record, ()).values())

    def copy_to(self, entry: Entry, records: Iterable[SecretRecord]) -> None:
        for record in records:
            owner, name = Principal(record.workspace, record.owner), record.name.rpartition("/")[2]
            self.keep(self._sealed(owner, f"sandbox {entry.id}/{name}", record.use, self.value_of(record)))

    def forget_sandbox(self, entry: Entry) -> None:
        for record in self.granted(entry.record, ()).values():
            self._catalog.remove(record)
        self._names.pop((entry.record.workspace, f"sandbox {entry.id}"), None)

    def forget_member(self, workspace: str, member: str) -> None:
        for name in list(self._names.get((workspace, f"member {member}"), ())):
            self.delete(Principal(workspace, member), f"member {member}", name, missing_ok=True)

    def recover(self) -> None:
        """A crash may have come between a sandbox's end and that of its secrets."""
        for record in self._catalog:
            kind, _, sandbox_id = record.name.rpartition("/")[0].partition(" ")
            entry = self._registry.get(sandbox_id)
            is_for_next = entry and entry.record.session and entry.record.status == "failed"
            if kind == "sandbox" and (not entry or entry.is_over) and not is_for_next:
                self._catalog.remove(record)

    def _runner_of(self, scope: str) -> str | None:
        entry = self._registry.get(scope.removeprefix("sandbox "))
        if entry and any(runner.id == entry.record.node for runner in self._store.load(RunnerRecord)):
            return entry.record.provider
        return None

    def _is_listed(self, principal: Principal, record: SecretRecord) -> bool:
        scope = record.name.rpartition("/")[0]
        if principal.has("secret.manage") or scope in (WORKSPACE, f"member {principal.member}"):
            return True
        entry = self._registry.get(scope.removeprefix("sandbox "))
        return bool(entry and principal.may("open", entry.record))

    def _index(self, record: SecretRecord) -> None:
        scope, _, name = record.name.rpartition("/")
        self._names[record.workspace, scope][name] = None

    def _sealed(self, principal: Principal, name: str, use: SecretUse, value: str) -> SecretRecord:
        return SecretRecord(
            **stamp(principal, name, self._clock()),
            use=use,
            sealed=self._vault.seal(value, _context(principal.workspace, name)),
            fingerprint=self._vault.fingerprint(value, f"{principal.workspace}/{name.rpartition('/')[0]}"),
        )

    def _first(self, workspace: str, name: str, scopes: tuple[str, ...]) -> SecretRecord | None:
        return next(filter(None, (self._catalog.get(workspace, f"{scope}/{name}") for scope in scopes)), None)

    def _describe(self, record: SecretRecord) -> SecretInfo:
        scope, _, name = record.name.rpartition("/")
        if entry := self._registry.get(scope.removeprefix("sandbox ")):
            scope = f"sandbox {entry.record.name}"
        return SecretInfo(
            **msgspec.structs.asdict(record.use),
            name=name,
            scope=scope,
            fingerprint=record.fingerprint,
            placeholder=None if record.use.readable else secret_rules.placeholder_of(name, record.use),
            updated_at=datetime.fromtimestamp(record.created_at, UTC),
        )


def _missing(scope: str, name: str) -> NotFoundError:
    return NotFoundError(f"The {scope} has no secret {name!r}.", "`crannog secret ls` lists them.")


def _context(workspace: str, name: str) -> str:
    return f"the secret {workspace}/{name}"
