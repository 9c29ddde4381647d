"""A server's runners: their records, their credentials, and letting them in."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from crannog.control.images.images import Images
from crannog.control.names import check_name, new_id, stamp
from crannog.control.nodes.base import News, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.node import RunnerNode
from crannog.control.nodes.runner.protocol import Hello, digest_of
from crannog.control.people.members import Members
from crannog.control.principal import Principal, workspace_itself
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.gateway.rules import AddressRule, parse_rule
from crannog.images.library import HOST_IMAGE
from crannog.model.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    TooLargeError,
    UnauthenticatedError,
    UnsupportedError,
)
from crannog.model.providers import AUTO, CLOUD, DECLARATIONS
from crannog.model.references import ARCHIVES, UNNAMED, parse_reference
from crannog.model.runners import WHOLE_WORKSPACE, RunnerChange, RunnerInfo, RunnerSpec
from crannog.model.settings import Settings
from crannog.model.version import __version__
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.runners import RunnerRecord

MAX_RUNNERS = 200  # In each workspace.
MAX_LABELS = 64
TOKEN_SECONDS = 86400

_RESERVED = (AUTO, CLOUD, "local", *DECLARATIONS)


class Runners:
    def __init__(
        self,
        store: Store,
        fleet: Fleet,
        news: News,
        registry: Registry,
        members: Members,
        images: Images,
        snapshots: Snapshots,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        """It adds a node to the fleet for each runner that is stored."""
        self.news = news
        self.layers_in_use: Callable[[], set[str]] = snapshots.layers.in_use
        self._store = store
        self._catalog = Catalog(store, RunnerRecord)
        self._fleet = fleet
        self._registry = registry
        self._members = members
        self._images = images
        self._snapshots = snapshots
        self._clock = clock
        self._nodes: dict[str, RunnerNode] = {}
        self._by_digest: dict[str, RunnerNode] = {}
        for record in self._catalog if settings.serving else ():
            self._enter(record)

    def select(self, principal: Principal) -> list[RunnerInfo]:
        return [self._describe(self._nodes[each.id]) for each in self._catalog.of(principal.workspace)]

    def add(self, principal: Principal, name: str, spec: RunnerSpec) -> RunnerInfo:
        check_name(name)
        if name.lower() in _RESERVED:
            raise InvalidRequestError(f"{name!r} cannot be a runner's name, since it means another provider.")
        if self._catalog.get(principal.workspace, name):
            raise ConflictError(
                f"There is a runner named {name} already.", f"`crannog runner rotate {name}` renews its key."
            )
        if len(self._catalog.of(principal.workspace)) >= MAX_RUNNERS:
            raise TooLargeError(f"A workspace can have {MAX_RUNNERS} runners.")
        record = RunnerRecord(
            **stamp(principal, name, self._clock(), new_id("run")),
            serves=self._audience(principal, spec.serves),
            labels=spec.labels,
        )
        self._catalog.put(record)
        return self._with_token(self._enter(record))

    def change(self, principal: Principal, name: str, change: RunnerChange) -> RunnerInfo:
        """Sandboxes that it has stay."""
        record = (node := self._find(principal, name)).record
        labels = {key: value for key, value in record.labels.items() if key not in change.unlabel}
        if len(labels := labels | change.labels) > MAX_LABELS:
            raise TooLargeError(f"A runner can have {MAX_LABELS} labels.")
        self._save(
            node,
            serves=record.serves if change.serves is None else self._audience(principal, change.serves),
            labels=labels,
            draining=record.draining if change.draining is None else change.draining,
        )
        return self._describe(node)

    async def rotate(self, principal: Principal, name: str) -> RunnerInfo:
        """One that is pending gets a new token. One that is offline changes its credential on its return."""
        node = self._find(principal, name)
        if node.status == "pending":
            return self._with_token(node)
        self._save(node, rotation_due=True)
        if node.online.is_set():
            await self.finish_rotation(node)
        else:
            node.link.is_stale = True
        return self._describe(node)

    async def finish_rotation(self, node: RunnerNode) -> None:
        """The runner makes the new one and keeps both, so a lost answer locks nobody out."""
        if node.record.rotation_due:
            digest, epoch = await node.link.call(protocol.Ask("rotate"), protocol.Digest), node.epoch
            if node.record.rotation_due and epoch == node.epoch:
                self._save(node, digest=self._unused(digest), rotation_due=False)

    def revoke(self, principal: Principal, name: str) -> RunnerInfo:
        node = self._find(principal, name)
        self._save(node, digest="", token_expires_at=None, rotation_due=False)
        node.link.reset()
        return self._describe(node)

    async def remove(self, principal: Principal, name: str, *, force: bool) -> None:
        node, owner = self._find(principal, name), workspace_itself(principal.workspace)
        snapshots = [each for each in self._snapshots.of(owner) if each.node == node.id]
        counts = {
            "sandboxes": len(self._users_of(node)),
            "snapshots": sum(not each.setup for each in snapshots),
        }
        if not force and (held := [f"{what} ({count})" for what, count in counts.items() if count]):
            raise ConflictError(
                f"The runner {name} still has {' and '.join(held)}.", "With --force they are lost."
            )
        self._catalog.remove(node.record)
        self._store.sync()
        self._by_digest.pop(node.record.digest, None)
        del self._nodes[node.id]
        self._fleet.remove(node)
        for entry in self._registry:
            if entry.record.node == node.id and entry.record.status != "destroyed":
                self.news.lost(node, entry.id, f"Its runner {name} was removed.")
                node.link.post(protocol.Act(entry.id, "delete"))
        for snapshot in snapshots:
            if snapshot.setup:
                self._snapshots.delete(owner, snapshot.id)
        node.layers.keep_only(set())
        try:
            await node.link.tell(protocol.Ask("alive"), protocol.SandboxIds)  # It answers after the rest.
        finally:
            await node.close()

    def wind_up(self) -> None:
        """Their links are about to be cut, and no call may wait for them to come back."""
        for node in self._nodes.values():
            node.wind_up()

    def forget_team(self, workspace: str, team: str) -> None:
        """Or whichever team is next given that name would have its runners."""
        for record in self._catalog.of(workspace):
            if team in record.serves and team != WHOLE_WORKSPACE:
                self._save(
                    self._nodes[record.id], serves=tuple(each for each in record.serves if each != team)
                )

    def authenticate(self, secret: str) -> RunnerNode:
        node = self._by_digest.get(digest_of(secret))
        if not node or 0 < (node.record.token_expires_at or 0) <= self._clock():
            raise UnauthenticatedError(
                "The runner's token or credential is unknown to this server, used, expired or revoked.",
                "`crannog runner add` gives a token, and `crannog runner rotate` does for a pending runner.",
            )
        return node

    def admit(self, secret: str, hello: Hello) -> RunnerNode:
        """A token is spent here, for the credential that the runner has made and stored."""
        node = self.authenticate(secret)
        if hello.protocol != protocol.VERSION:
            raise UnsupportedError(f"The server is Crannog {__version__}, which this runner does not fit.")
        check_ranges(hello.private)
        node.link.check(hello)
        facts: dict[str, Any] = {
            field: getattr(hello, field)
            for field in ("private", "cpus", "many_ids", "version", "provider", "isolation")
        }
        if node.record.token_expires_at:
            facts |= {"digest": self._unused(hello.digest), "token_expires_at": None}
        if msgspec.structs.replace(node.record, **facts) != node.record:
            self._save(node, **facts)
        return node

    def teams_of(self, workspace: str, member: str) -> tuple[str, ...]:
        record = self._members.get(workspace, member)
        return self._members.teams_of(record) if record else ()

    def check_image(self, node: Node, workspace: str, image: str) -> None:
        """A runner pulls for itself, and is sent neither images nor logins."""
        if image == HOST_IMAGE:
            return
        owner, reference = workspace_itself(workspace), parse_reference(image)
        try:
            is_imported = not self._images.get(owner, image).digest
        except NotFoundError:
            is_imported = reference.registry in (ARCHIVES, UNNAMED)
        if is_imported:
            raise UnsupportedError(
                f"The image {image} was imported on the server, so the runner {node.name} cannot have it.",
                "Push it to a registry that the runner can reach.",
            )

    def has_login(self, workspace: str, image: str) -> bool:
        owner = workspace_itself(workspace)
        return image != HOST_IMAGE and bool(self._images.logins.find(owner, parse_reference(image).registry))

    def _enter(self, record: RunnerRecord) -> RunnerNode:
        self._nodes[record.id] = node = RunnerNode(record, self)
        if record.digest:
            self._by_digest[record.digest] = node
        self._fleet.add(node)
        return node

    def _find(self, principal: Principal, name: str) -> RunnerNode:
        if record := self._catalog.get(principal.workspace, name):
            return self._nodes[record.id]
        raise NotFoundError(f"There is no runner {name!r}.", "`crannog --cloud runner ls` lists them.")

    def _save(self, node: RunnerNode, **changes: Any) -> None:
        if node.id not in self._nodes:
            raise NotFoundError(f"The runner {node.name} was removed.")
        self._catalog.put(record := msgspec.structs.replace(node.record, **changes))
        self._by_digest.pop(node.record.digest, None)
        if record.digest:
            self._by_digest[record.digest] = node
        node.follow(record)
        self._store.sync()

    def _unused(self, digest: str | None) -> str:
        if not digest or digest in self._by_digest:
            raise InvalidRequestError("The runner must make a new credential.")
        return digest

    def _with_token(self, node: RunnerNode) -> RunnerInfo:
        token = f"crnrun_{secrets.token_hex(24)}"
        self._save(node, digest=digest_of(token), token_expires_at=self._clock() + TOKEN_SECONDS)
        return self._describe(node, token)

    def _audience(self, principal: Principal, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name != WHOLE_WORKSPACE:
                self._members.audience(principal, f"team:{name}")
        return tuple(dict.fromkeys(names))

    def _users_of(self, node: Node) -> list[Entry]:
        present = self._registry.of(workspace_itself(node.workspace or ""))
        return [entry for entry in present if entry.record.node == node.id and not entry.is_over]

    def _describe(self, node: RunnerNode, token: str | None = None) -> RunnerInfo:
        record = node.record
        return RunnerInfo(
            record.name,
            node.status,
            record.serves,
            record.labels,
            record.draining,
            record.private,
            len(self._users_of(node)),
            record.cpus,
            record.version,
            record.rotation_due,
            datetime.fromtimestamp(record.created_at, UTC),
            token,
            record.provider,
        )


def check_ranges(ranges: tuple[str, ...]) -> None:
    for rule in map(parse_rule, ranges):
        if not isinstance(rule, AddressRule) or rule.filter:
            raise InvalidRequestError(f"--allow-private takes an address or a range, not {rule.text!r}.")
