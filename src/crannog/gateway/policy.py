"""The decision: may this sandbox reach that host? Pure functions; nothing here touches the network."""

from collections.abc import Collection
from ipaddress import ip_network

from crannog.gateway.denials import Refusal
from crannog.gateway.names import Address, Host, Network
from crannog.gateway.presets import BALANCED_RULES
from crannog.gateway.ranges import is_link_local, reserved_block, spellings
from crannog.gateway.rules import AddressRule, NameRule, Rule, parse_rule
from crannog.model.network import NetworkPolicy


class Policy:
    """A sandbox's rules and preset, with the host's package sources. `None` as a verdict means allowed."""

    __slots__ = ("_allow", "_allows_all", "_deny", "_sources", "_written")

    def __init__(self, policy: NetworkPolicy, sources: tuple[Rule, ...] = ()) -> None:
        preset = () if policy.preset == "deny-all" else sources + BALANCED_RULES
        self._written = tuple(map(parse_rule, policy.allow))
        self._allow = self._written + preset
        self._deny = tuple(map(parse_rule, policy.deny))
        self._allows_all = policy.preset == "allow-all"
        self._sources = sources

    def judge_host(self, host: Host, port: int | None) -> Refusal | None:
        """Comes before any lookup. Without a port, it asks whether some port may be open."""
        if refusal := self._denied(host, port):
            return refusal
        if self._allows_all or any(
            rule.matches(host) if port is None else rule.covers(host, port) for rule in self._allow
        ):
            return None
        return Refusal("not-allowed")

    def judge_address(
        self, host: Host, port: int, address: Address, own: Collection[Address] = ()
    ) -> Refusal | None:
        """Judges an address that an allowed `host` stands for. `own` holds the gateway's own addresses."""
        forms = spellings(address)
        for form in forms:
            if refusal := self._denied(form, port):
                return refusal
        is_source = bool(_matching(self._sources, host, port))
        for form in forms:
            block = reserved_block(form) or (ip_network(form) if form in own else None)
            if block is None or (is_source and not is_link_local(form)) or self._opens(form, port, block):
                continue
            return Refusal("private-address", f"{address} is not a public address, or is this host's own")
        return None

    def judge_claim(self, host: Host, port: int, claimed: Host | None, required: bool) -> Refusal | None:
        """Judges the host that TLS or HTTP asks for, on a connection to an allowed `host`."""
        if not isinstance(host, str):
            # An address is allowed with all that it serves, short of a denied name.
            return None if claimed is None else self._denied(claimed, port)
        if claimed == host or (claimed is None and not required):
            return None
        return Refusal("name-mismatch", f"the request names {claimed or 'no host'}")

    def lists_by_name(self, host: Host, port: int) -> bool:
        """Whether the operator chose this very name, rather than the sandbox under a wildcard."""
        rules = _matching(self._allow, host, port)
        return any(isinstance(rule, NameRule) and not rule.wildcard for rule in rules)

    def _denied(self, host: Host, port: int | None) -> Refusal | None:
        rules = _matching(self._deny, host, port)
        return Refusal("deny-rule", rule=rules[0].text) if rules else None

    def _opens(self, address: Address, port: int, block: Network) -> bool:
        # A rule wider than the block, such as 0.0.0.0/0, was not written with the block in mind.
        return any(
            isinstance(rule, AddressRule) and rule.network.prefixlen >= block.prefixlen
            for rule in _matching(self._written, address, port)
        )


def _matching(rules: tuple[Rule, ...], host: Host, port: int | None) -> list[Rule]:
    return [rule for rule in rules if rule.covers(host, port)]
