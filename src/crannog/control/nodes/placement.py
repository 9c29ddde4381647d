"""Chooses the node of a new sandbox."""

import contextlib
from collections import Counter

from crannog.control.grants.grants import Grants
from crannog.control.nodes.base import RUNNER, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profiles
from crannog.control.sandboxes.registry import Registry
from crannog.model.errors import ConflictError, CrannogError, ForbiddenError, ProviderOfflineError
from crannog.model.providers import AUTO, ProviderInfo, strength
from crannog.store.records import SandboxRecord


class Placement:
    def __init__(self, fleet: Fleet, registry: Registry, grants: Grants, profiles: Profiles) -> None:
        self._fleet = fleet
        self._registry = registry
        self._grants = grants
        self._profiles = profiles

    def select(self, principal: Principal) -> list[ProviderInfo]:
        loads, required = (
            self._loads(principal.workspace),
            self._profiles.requirements.of(principal.workspace),
        )
        default = self._fleet.own(required.least)
        return [
            ProviderInfo(
                node.name,
                node.kind,
                node.status,
                node is default,
                node.serves(principal.workspace, principal.member)
                and not lack
                and required.is_met_by(node.isolation),
                tuple(sorted(node.capabilities)),
                dict(node.labels),
                node.opens_private,
                loads[node.id, node.name],
                node.isolation,
                f"{lack.detail}. {lack.fix}".strip() if lack else None,
            )
            for node in self._fleet.known_to(principal.workspace)
            for lack in [node.lack]
        ]

    def place(
        self, record: SandboxRecord, wanted: str | None, near: Node | None, *, is_session: bool
    ) -> Node:
        """Writes the node into the record. `near` has the snapshot that it starts from."""
        record.may_go_private = is_session or wanted not in (None, AUTO)
        least = self._profiles.required_of(record).least
        if wanted not in (None, AUTO):
            return self.put(
                record, self._fleet.named(Principal(record.workspace, record.owner), wanted, least)
            )
        default, known = self._fleet.own(least), self._fleet.known_to(record.workspace)
        own = self._fleet.own(least, near.id) if near else default
        candidates = [node for node in known if node.kind == RUNNER and node.status == "online"]
        if candidates:
            loads = self._loads()
            candidates.sort(key=lambda node: loads[node.id, node.name] / node.cpus)
            candidates = self._fleet.preferred([*candidates, own])
        if near and all(node.id != near.id for node in known):  # Its files stay in their network.
            candidates = []
        elif near:
            if near.opens_private and not is_session:
                raise ForbiddenError(
                    f"The snapshot is on the runner {near.name}, which opens private ranges.",
                    f"Name it: --sandbox-provider {near.name}.",
                )
            if near.kind == RUNNER:
                return self.put(record, near)
            if near.id == own.id and near in known and strength(near.isolation) >= strength(own.isolation):
                default = own = near  # What ran behind a wall is not moved to a weaker one unasked.
            candidates = [own]
        for node in candidates:
            # Hostile code must not find itself in a private network because nobody said where to run it.
            if is_session or not node.opens_private:
                with contextlib.suppress(CrannogError):
                    self.put(record, node)
                    if node.suits(record) and not self._grants.withheld(record, optional_too=True):
                        return node
        if labels := record.spec.runner_labels:
            shown = ", ".join(f"{key}={value}" for key, value in labels.items())
            raise ProviderOfflineError(
                f"No online runner with {shown} can take this sandbox.",
                "One that opens private ranges must be named. `crannog providers` lists them.",
            )
        return self.put(record, default)

    def put(self, record: SandboxRecord, node: Node) -> Node:
        """Raises if the sandbox cannot be there."""
        record.provider, record.node, record.isolation = node.name, node.id, node.isolation
        if not node.serves(record.workspace, record.owner):
            raise ForbiddenError(
                f"The runner {node.name} does not serve {record.owner or 'this workspace'}.",
                "`crannog providers` shows which do.",
            )
        if node.is_draining:
            raise ProviderOfflineError(f"The runner {node.name} is draining, and takes no new sandboxes.")
        if missing := [
            key for key, value in record.spec.runner_labels.items() if node.labels.get(key) != value
        ]:
            raise ConflictError(f"The provider {node.name} lacks the label {missing[0]}.")
        node.check(record)
        self._profiles.required_of(record).insist(node.name, node.isolation)
        if record.outfit and record.outfit.revision:
            node.require("packages")
        if withheld := self._grants.withheld(record):
            raise ForbiddenError(
                f"The secret {withheld[0]} is not granted to runners, so {node.name} cannot have it.",
                f"`crannog secret set {withheld[0]} --runners` grants it.",
            )
        return node

    def _loads(self, workspace: str | None = None) -> Counter[tuple[str, str]]:
        records = (entry.record for entry in self._registry.active() if not entry.is_over)
        return Counter(
            (each.node, each.provider)
            for each in records
            if each.kept != "disk" and workspace in (None, each.workspace)
        )
