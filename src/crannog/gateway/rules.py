"""The text of allow and deny rules, and what each one matches."""

import abc
import functools
import ipaddress
import re
from dataclasses import dataclass, field
from typing import Literal

from crannog.gateway.names import Host, Network, canonical_address, canonical_name, split_port
from crannog.gateway.request_filter import RequestFilter, parse_filter
from crannog.model.errors import InvalidRequestError
from crannog.model.network import NetworkPolicy

MAX_RULES = 500
MAX_RULE_BYTES = 600

_HINT = (
    "Write host, *.host, **.host, an address or a CIDR range, each with an optional :port; "
    "or narrow one, as in 'GET,HEAD host/path/**'."
)
# A slash and a number make a range if they follow an address, and otherwise begin the path.
_PARTS = re.compile(
    r"(?:(?P<methods>[A-Za-z, ]+) +)?"
    r"(?P<target>\[[^\]]*\][^/]*|(?:[0-9.]+|[^/]*:[^/]*:[^/]*)/[0-9]*(?::[^/]*)?(?=/|\Z)|[^/]*)"
    r"(?P<path>/.*)?",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Rule(abc.ABC):
    """Two spellings of one rule are equal. With a `filter`, it is about some HTTP requests only."""

    text: str = field(compare=False)
    port: int | None
    filter: RequestFilter | None

    @abc.abstractmethod
    def matches(self, host: Host) -> bool:
        """Whether the rule is about this host, on whichever port."""

    @abc.abstractmethod
    def _has_hosts_of(self, other: "Rule") -> bool: ...

    def includes(self, other: "Rule") -> bool:
        return (
            self.port in (None, other.port)
            and self.filter in (None, other.filter)
            and self._has_hosts_of(other)
        )

    def covers(self, host: Host, port: int | None) -> bool:
        """No port stands for every port."""
        return self.port in (None, port) and self.matches(host)


@dataclass(frozen=True, slots=True)
class NameRule(Rule):
    name: str
    wildcard: Literal["", "*", "**"] = ""

    def matches(self, host: Host) -> bool:
        if not isinstance(host, str):
            return False
        if self.wildcard == "**":
            return host.endswith(f".{self.name}")
        return self.name == (host.partition(".")[2] if self.wildcard else host)

    def _has_hosts_of(self, other: Rule) -> bool:
        if not isinstance(other, NameRule):
            return False
        if other.wildcard:
            return self.wildcard in ("**", other.wildcard) and self.matches(f"any.{other.name}")
        return self.matches(other.name)


@dataclass(frozen=True, slots=True)
class AddressRule(Rule):
    network: Network

    def matches(self, host: Host) -> bool:
        return not isinstance(host, str) and host in self.network

    def _has_hosts_of(self, other: Rule) -> bool:
        return isinstance(other, AddressRule) and all(
            map(self.matches, (other.network[0], other.network[-1]))
        )


def check_policy(policy: NetworkPolicy) -> None:
    """Raises InvalidRequestError, naming the first bad rule."""
    texts = (*policy.allow, *policy.deny)
    if len(texts) > MAX_RULES:
        raise InvalidRequestError(
            f"The network policy has {len(texts)} rules; the limit is {MAX_RULES}.",
            "A wildcard or a CIDR range can stand for many.",
        )
    for text in texts:
        parse_rule(text)


@functools.lru_cache(maxsize=4 * MAX_RULES)
def parse_rule(text: str) -> Rule:
    try:
        return _parse(text)
    except ValueError as error:
        raise InvalidRequestError(f"Bad network rule {text[:MAX_RULE_BYTES]!r}: {error}.", _HINT) from None


def _parse(text: str) -> Rule:
    if len(text.encode()) > MAX_RULE_BYTES:
        raise ValueError("it is too long")
    if "://" in text:
        raise ValueError("a rule names a host, not a URL")
    parts = _PARTS.fullmatch(text)
    assert parts
    target, port = split_port(parts["target"])
    common = text, port, parse_filter((parts["methods"] or "").replace(" ", ","), parts["path"] or "")
    if ":" in target or "/" in target or target.replace(".", "").isdigit():
        return AddressRule(*common, _parse_network(target))
    if target.startswith("**."):
        return NameRule(*common, _parse_name(target[3:]), "**")
    if target.startswith("*."):
        return NameRule(*common, _parse_name(target[2:]), "*")
    return NameRule(*common, _parse_name(target))


def _parse_network(text: str) -> Network:
    if "%" in text:
        raise ValueError("an address in a rule has no zone")
    network = ipaddress.ip_network(text)
    first = canonical_address(str(network.network_address))
    if first.version != network.version:
        return ipaddress.IPv4Network((first, network.prefixlen - 96))
    return network


def _parse_name(text: str) -> str:
    if text.isascii():
        return canonical_name(text)
    encoded = text.encode("idna")
    # Python has the older IDNA, which turns some letters into others and so names another host.
    if encoded.decode("idna").lower() != text.lower():
        raise ValueError("write this name in its xn-- form")
    return canonical_name(encoded.decode())
