"""Showing, changing and trying out the network rules of a workspace, a profile or a sandbox."""

import asyncio
import os
from urllib.parse import urlsplit

import msgspec

from crannog.control.grants.grants import Grants, Layers, merged, preset_of, widenings
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profiles
from crannog.control.sandboxes.registry import Registry
from crannog.gateway.messages import Configure
from crannog.gateway.names import Host, canonical_host
from crannog.gateway.policy import EVERY_PUBLIC_HOST, Policy
from crannog.gateway.presets import BALANCED_RULES
from crannog.gateway.proxy import ProxySettings
from crannog.gateway.refusal import Refusal
from crannog.gateway.resolver import Resolver
from crannog.gateway.rules import check_policy, parse_rule
from crannog.gateway.upstream import Upstream
from crannog.model.errors import InvalidRequestError, NotFoundError
from crannog.model.network import NetworkPolicy, PolicyChange, PolicyInfo, PolicyScope, RuleInfo, Verdict

_DEFAULT_PORTS = {"": 443, "https": 443, "wss": 443, "http": 80, "ws": 80, "ssh": 22}


class Policies:
    def __init__(self, registry: Registry, grants: Grants, profiles: Profiles, gateway: Configure) -> None:
        self._registry = registry
        self._grants = grants
        self._profiles = profiles
        self._sources = tuple(map(parse_rule, gateway.sources))
        self._private = None if gateway.private is None else tuple(map(parse_rule, gateway.private))
        self._upstream = Upstream(Resolver(gateway.hosts), ProxySettings(os.environ))
        self._lookup_turn = asyncio.Semaphore(4)

    def describe(self, principal: Principal, scope: PolicyScope) -> PolicyInfo:
        """For the workspace, the rules of every profile and sandbox are listed too."""
        layers = self._layers(principal, scope)
        preset, origin = preset_of(layers)
        if not (scope.sandbox or scope.profile):
            for profile in self._profiles.of(principal.workspace).values():
                layers[f"profile {profile.name}"] = profile.spec.network
            for entry in self._registry.of(principal):
                for scope_name, policy in (
                    {} if entry.is_over else self._grants.layers(entry.record)
                ).items():
                    layers.setdefault(scope_name, policy)
        return PolicyInfo(preset, origin, tuple(self._rules(layers, origin)))

    def change(self, principal: Principal, scope: PolicyScope, change: PolicyChange) -> None:
        self._layers(principal, scope)
        if scope.sandbox:
            entry = self._registry.find(
                principal, scope.sandbox, "read" if principal.has("policy.manage") else "own"
            )
            record = entry.record
            policy = _changed(f"sandbox {record.name}", record.spec.network, change)
            bounded = [
                each for each in self._grants.bound(principal, record, change) if each in widenings(policy)
            ]
            spec = msgspec.structs.replace(record.spec, network=policy)
            return self._registry.update(entry, spec=spec, bounded=tuple(bounded))
        principal.require("policy.manage")
        if not scope.profile:
            policy = _changed("workspace", self._grants.workspace_policy(principal.workspace), change)
            return self._grants.set_workspace_policy(principal, policy)
        earlier = self._profiles.find(principal, scope.profile).spec
        policy = _changed(f"profile {scope.profile}", earlier.network, change)
        self._profiles.save(principal, scope.profile, msgspec.structs.replace(earlier, network=policy))
        return None

    async def check(
        self, principal: Principal, scope: PolicyScope, target: str, method: str | None
    ) -> Verdict:
        """As the gateway would decide. An allowed name is looked up, and no connection is made."""
        layers = self._layers(principal, scope)
        host, port, path = _parse_target(target)
        policy = Policy(merged(layers), self._sources, self._private)
        outcome = Refusal("allowed", rule=policy.allowing(host, port))
        addresses = []
        try:
            addresses = await self._upstream.vet(policy, host, port, self._lookup_turn)
        except Refusal as refusal:
            outcome = (
                Refusal("allowed", refusal.detail, outcome.rule)
                if refusal.reason == "unreachable"
                else refusal
            )
        if outcome.reason == "allowed" and (screen := policy.screen(host, port, addresses)):
            if path or method:
                outcome = screen.judge(frozenset([(method or "GET").upper()]), path or "/") or outcome
            else:
                outcome.detail = "for some methods and paths only"
        action = "allow" if outcome.reason == "allowed" else "deny"
        rules = self._rules(layers, preset_of(layers)[1])
        origin = next(
            (each.origin for each in rules if (each.action, each.rule) == (action, outcome.rule)), None
        )
        return Verdict(
            host=str(host),
            port=port,
            reason=outcome.reason,
            rule=outcome.rule,
            origin=origin,
            detail=outcome.detail,
            missing=outcome.missing,
        )

    def _layers(self, principal: Principal, scope: PolicyScope) -> Layers:
        if scope.sandbox and scope.profile:
            raise InvalidRequestError("Give a sandbox or a profile, not both.")
        if scope.sandbox:
            return self._grants.layers(self._registry.find(principal, scope.sandbox, "read").record)
        layers = {"workspace": self._grants.workspace_policy(principal.workspace)}
        if scope.profile:
            layers[f"profile {scope.profile}"] = self._profiles.find(principal, scope.profile).spec.network
        return layers

    def _rules(self, layers: Layers, preset_origin: str) -> list[RuleInfo]:
        """A preset is spelt out if it is the one in force, or one of a scope that is listed after that."""
        rules = [RuleInfo("deny", rule, origin) for origin, each in layers.items() for rule in each.deny]
        rules += [RuleInfo("allow", rule, origin) for origin, each in layers.items() for rule in each.allow]
        presets = {"default": NetworkPolicy("balanced")} | layers
        origins = list(presets)
        in_force = {origin: presets[origin].preset for origin in origins[origins.index(preset_origin) :]}
        for origin, preset in in_force.items():
            if preset == "allow-all":
                rules.append(RuleInfo("allow", EVERY_PUBLIC_HOST, f"preset allow-all of {origin}"))
        if users := [origin for origin, preset in in_force.items() if preset in ("balanced", "allow-all")]:
            whose = "" if preset_origin in users else f" of {', '.join(users[:3])}{', …' * (len(users) > 3)}"
            rules += [RuleInfo("allow", rule.text, f"package source{whose}") for rule in self._sources]
            rules += [RuleInfo("allow", rule.text, f"preset balanced{whose}") for rule in BALANCED_RULES]
        return rules + [
            RuleInfo("allow", rule.text, "server, as a private address") for rule in self._private or ()
        ]


def _changed(origin: str, policy: NetworkPolicy, change: PolicyChange) -> NetworkPolicy:
    check_policy(change)
    policy = NetworkPolicy() if change.replace else policy
    own, unwanted = set(map(parse_rule, (*policy.allow, *policy.deny))), set(map(parse_rule, change.remove))
    for rule in unwanted - own:
        raise NotFoundError(
            f"The {origin} has no rule {rule.text!r} of its own.",
            "`crannog policy ls` shows where each rule comes from. A preset's can only be denied.",
        )

    def combined(*texts: str) -> tuple[str, ...]:
        return tuple(rule.text for rule in dict.fromkeys(map(parse_rule, texts)) if rule not in unwanted)

    allow, deny = combined(*policy.allow, *change.allow), combined(*policy.deny, *change.deny)
    check_policy(changed := NetworkPolicy(change.preset or policy.preset, allow, deny))
    return changed


def _parse_target(target: str) -> tuple[Host, int, str]:
    try:
        if "/" not in target and "[" not in target and target.count(":") > 1:
            return canonical_host(target), _DEFAULT_PORTS[""], ""
        url = urlsplit(target if "://" in target else f"//{target}")
        host = canonical_host((url.hostname or "").encode("idna").decode())
        return host, url.port or _DEFAULT_PORTS[url.scheme], url.path or "/" * bool(url.scheme)
    except (ValueError, KeyError):
        raise InvalidRequestError(
            f"{target[:300]!r} is not a destination.", "Write host, host:port or an HTTP URL."
        ) from None
