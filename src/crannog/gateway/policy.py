"""The decision: may this sandbox reach that host? Pure functions; nothing here touches the network."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from crannog.gateway.names import Address, Host, Network, join_port
from crannog.gateway.presets import BALANCED_RULES
from crannog.gateway.ranges import is_link_local, reserved_block, spellings
from crannog.gateway.refusal import Refusal
from crannog.gateway.request_filter import Request, read_request
from crannog.gateway.rules import AddressRule, NameRule, Rule, parse_rule
from crannog.model.errors import InvalidRequestError
from crannog.model.network import NetworkPolicy

EVERY_PUBLIC_HOST = "**"


@dataclass(frozen=True, slots=True)
class Screen:
    """The rules about one connection's requests. A request needs one rule of each group in `allow`."""

    authority: str
    allow: list[list[Rule]]
    deny: list[Rule]

    def judge(self, methods: frozenset[str], target: str) -> Refusal | None:
        try:
            request = read_request(methods, target)
        except ValueError as error:
            return Refusal("bad-request", str(error))
        for rule in self.deny:
            if rule.filter and rule.filter.denies(request):
                return Refusal("deny-rule", str(request), rule.text)
        if all(any(rule.filter and rule.filter.allows(request) for rule in group) for group in self.allow):
            return None
        return Refusal("not-allowed", str(request), missing=self._rule_for(request))

    def _rule_for(self, request: Request) -> tuple[str, ...]:
        with contextlib.suppress(InvalidRequestError):
            if "*" not in request.path:  # The sandbox chose the path, and must not get a wildcard proposed.
                return (parse_rule(str(request).replace(" /", f" {self.authority}/", 1)).text,)
        return ()


class Policy:
    """A sandbox's rules and preset, with the host's package sources. `None` as a verdict means allowed."""

    __slots__ = (
        "_allow",
        "_allows_all",
        "_deny",
        "_has_filters",
        "_private",
        "_sources",
        "_unvouched",
        "_written",
    )

    def __init__(
        self,
        policy: NetworkPolicy,
        sources: tuple[Rule, ...] = (),
        private: tuple[Rule, ...] | None = None,
        unvouched: tuple[str, ...] = (),
    ) -> None:
        """With `private`, those rules alone open private addresses. No operator wrote the `unvouched`."""
        self._private, self._unvouched = private, unvouched
        preset = () if policy.preset == "deny-all" else sources + BALANCED_RULES
        self._written = tuple(map(parse_rule, policy.allow))
        self._allow = self._written + preset
        self._deny = tuple(map(parse_rule, policy.deny))
        self._allows_all = policy.preset == "allow-all"
        self._has_filters = any(rule.filter for rule in self._written + self._deny)
        self._sources = sources

    def judge_host(self, host: Host, port: int | None) -> Refusal | None:
        """Comes before any lookup. Without a port, it asks whether some port may be open."""
        if refusal := self._denied(host, port):
            return refusal
        if self.allowing(host, port):
            return None
        is_sensitive = not isinstance(host, str) and is_link_local(host)
        return Refusal("not-allowed", missing=() if is_sensitive else (join_port(host, port),))

    def allowing(self, host: Host, port: int | None) -> str | None:
        """The text of the widest rule that allows it, whatever the deny rules say."""
        rules = [rule for rule in self._allow if rule.covers(host, port or rule.port)]
        whole = next((rule.text for rule in rules if not rule.filter), None)
        return whole or (EVERY_PUBLIC_HOST if self._allows_all else rules[0].text if rules else None)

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
            if block is None or (is_source and not is_link_local(form)) or self._opening(form, port, block):
                continue
            return Refusal(
                "private-address",
                f"{address} is not a public address, or is this host's own",
                missing=() if is_link_local(form) or self._private is not None else (join_port(form, port),),
            )
        return None

    def judge_claim(self, host: Host, port: int, claimed: Host | None, required: bool) -> Refusal | None:
        """Judges the host that TLS or HTTP asks for, on a connection to an allowed `host`."""
        if claimed == host or (claimed is None and not (required and isinstance(host, str))):
            return None
        if isinstance(host, str) or claimed is None:
            return Refusal("name-mismatch", f"the request names {claimed or 'no host'}")
        # An address is allowed with all that it serves, short of a name that a deny rule is about.
        rules = _matching(self._deny, claimed, port)
        return (
            Refusal("deny-rule", f"{claimed} was asked for by its address", rules[0].text) if rules else None
        )

    def screen(self, host: Host, port: int, addresses: Sequence[Address]) -> Screen | None:
        """For an allowed connection. None if no rule is about its requests, so it need not be opened."""
        if not self._has_filters:
            return None
        forms = [form for address in addresses for form in spellings(address)]
        groups = [] if self._allows_all else [_matching(self._allow, host, port)]
        for form in forms:
            groups.append(self._opening(form, port, reserved_block(form) or ip_network(form)))
        allow = [group for group in groups if group and all(rule.filter for rule in group)]
        deny = [rule for each in (host, *forms) for rule in _matching(self._deny, each, port)]
        return Screen(join_port(host, port), allow, deny) if allow or deny else None

    def includes(self, rule: Rule) -> bool:
        """Whether all that the rule would allow is allowed already, whatever the deny rules say."""
        return self._allows_all or any(own.includes(rule) for own in self._allow)

    def lists_by_name(self, host: Host, port: int) -> bool:
        """Whether the operator chose this very name, rather than the sandbox under a wildcard."""
        rules = _matching(self._allow, host, port)
        return any(
            isinstance(rule, NameRule) and not rule.wildcard and rule.text not in self._unvouched
            for rule in rules
        )

    def _denied(self, host: Host, port: int | None) -> Refusal | None:
        rules = [rule for rule in _matching(self._deny, host, port) if not rule.filter]
        return Refusal("deny-rule", rule=rules[0].text) if rules else None

    def _opening(self, address: Address, port: int, block: Network) -> list[Rule]:
        # A rule wider than the block, such as 0.0.0.0/0, was not written with the block in mind.
        return [
            rule
            for rule in _matching(self._written if self._private is None else self._private, address, port)
            if isinstance(rule, AddressRule) and rule.network.prefixlen >= block.prefixlen
        ]


def _matching(rules: tuple[Rule, ...], host: Host, port: int | None) -> list[Rule]:
    return [rule for rule in rules if rule.covers(host, port)]
