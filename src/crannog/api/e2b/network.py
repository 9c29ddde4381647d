"""E2B's network rules as Crannog's. For E2B an allow rule wins, and for Crannog a deny rule."""

import contextlib
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import msgspec

from crannog.api.e2b.errors import refuse_any
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.routes import network
from crannog.control.e2b.sandboxes import e2b_of
from crannog.gateway.rules import MAX_RULES
from crannog.model.e2b import Network
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.network import NetworkPolicy

routes = E2bRoutes()

Range = IPv4Network | IPv6Network

_EVERYTHING = IPv4Network("0.0.0.0/0")


class NetworkRequest(Network, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A field that is not known might have been a restriction."""

    internet: bool | None = msgspec.field(name="allow_internet_access", default=None)
    expose_localhost_ports: bool | None = None
    dns_servers: Any = None
    egress_proxy: Any = None
    https_ports: Any = None
    rules: Any = None

    def checked(self) -> Network:
        refuse_any(
            {
                "network.rules, which transform requests": self.rules,
                "network.egressProxy": self.egress_proxy,
                "network.httpsPorts": self.https_ports,
                "network.dnsServers": self.dns_servers,
                "hiding ports that listen on localhost": self.expose_localhost_ports is False,
            }
        )
        return Network(self.allow_out, self.deny_out, self.allow_public_traffic, self.mask_request_host)


@routes.add("PUT", "/sandboxes/{sandbox}/network", body=NetworkRequest)
async def update_network(call: E2bCall) -> None:
    entry = call.control.e2b.find(call.principal, call.sandbox, "read")
    wanted, internet = call.body.checked(), call.body.internet
    kept = e2b_of(entry.record).network or Network()
    refuse_any(
        {
            "changing allowPublicTraffic": wanted.allow_public_traffic
            not in (None, kept.allow_public_traffic),
            "changing maskRequestHost": wanted.mask_request_host not in (None, kept.mask_request_host),
        }
    )
    policy = policy_for(wanted, internet)
    await call.caller.ask(
        network.change_policy, None, sandbox=entry.id, replace=True, **msgspec.structs.asdict(policy)
    )
    changed = msgspec.structs.replace(kept, allow_out=wanted.allow_out, deny_out=wanted.deny_out)
    call.control.e2b.amend(entry, network=changed, internet=internet)


def policy_for(wanted: Network | None, internet: bool | None) -> NetworkPolicy:
    """Clients ask for the internet unless told not to, so that alone widens nothing."""
    allow, deny = (wanted.allow_out or (), wanted.deny_out or ()) if wanted else ((), ())
    if len(allow) + len(deny) > MAX_RULES:  # Before each range is compared with every other.
        raise TooLargeError(f"allowOut and denyOut have more than {MAX_RULES} rules.")
    allowed, denied = {text: _range(text) for text in allow}, [_denied_range(text) for text in deny]
    # E2B's wildcard stands for any number of labels.
    rules = tuple(
        str(span) if span else f"*{text}" if text.startswith("*.") else text
        for text, span in allowed.items()
        if span != _EVERYTHING
    )
    is_open = _EVERYTHING in allowed.values()
    if (internet is False or _EVERYTHING in denied) and not is_open:
        return NetworkPolicy("deny-all", rules)
    for span in filter(None, allowed.values()):
        denied = [rest for each in denied for rest in _without(each, span)]
        if len(denied) > MAX_RULES:
            raise TooLargeError(f"denyOut less allowOut comes to more than {MAX_RULES} ranges.")
    return NetworkPolicy("allow-all" if is_open else None, rules, tuple(map(str, denied)))


def _range(text: str) -> Range | None:
    with contextlib.suppress(ValueError):
        return ip_network(text, strict=False)
    return None


def _denied_range(text: str) -> Range:
    if not (span := _range(text)):
        raise InvalidRequestError(f"denyOut takes addresses and CIDR ranges, not {text!r}.")
    return span


def _without(span: Any, other: Any) -> list[Range]:
    if span.version != other.version or not span.overlaps(other):
        return [span]
    return [] if span.subnet_of(other) else list(span.address_exclude(other))
