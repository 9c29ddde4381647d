"""What a sandbox has from its workspace, its profile and itself: variables, secrets and network rules.

It is worked out at each use, so a change holds at once.
"""

import logging
from collections.abc import Callable

from crannog.control.grants import secret_rules
from crannog.control.grants.environments import Environments
from crannog.control.grants.secrets import Secrets
from crannog.control.names import stamp
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profiles
from crannog.control.tools.mcp_servers import McpServers
from crannog.gateway.credentials import Credential
from crannog.gateway.messages import Grant
from crannog.gateway.policy import Policy
from crannog.gateway.rules import Rule, parse_rule
from crannog.model.agents import Outfit
from crannog.model.errors import CrannogError, ForbiddenError, NotFoundError
from crannog.model.network import NetworkPolicy, Preset
from crannog.model.profiles import ProfileSpec
from crannog.model.sandbox import SandboxSpec
from crannog.model.secrets import SERVICES
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import EnvironmentRecord, PolicyRecord, SecretRecord
from crannog.store.records import SandboxRecord

Layers = dict[str, NetworkPolicy]  # By origin, the widest scope first.

_PRESET = " preset"  # No rule is written so.
_WIDTHS = ("deny-all", "balanced", "allow-all")
_POLICY = "network"
_DEFAULT_PRESET: Preset = "balanced"

logger = logging.getLogger(__name__)


class Grants:
    def __init__(
        self,
        store: Store,
        profiles: Profiles,
        environments: Environments,
        secrets: Secrets,
        servers: McpServers,
        fleet: Fleet,
        sources: tuple[Rule, ...],
        clock: Callable[[], float],
    ) -> None:
        self._policies = Catalog(store, PolicyRecord)
        self._profiles = profiles
        self._environments = environments
        self._secrets = secrets
        self._servers = servers
        self._fleet = fleet
        self._sources = sources
        self._clock = clock

    def workspace_policy(self, workspace: str) -> NetworkPolicy:
        record = self._policies.get(workspace, _POLICY)
        return record.policy if record else NetworkPolicy()

    def set_workspace_policy(self, principal: Principal, policy: NetworkPolicy) -> None:
        self._policies.put(PolicyRecord(**stamp(principal, _POLICY, self._clock()), policy=policy))

    def check(self, principal: Principal, spec: SandboxSpec, profile: ProfileSpec) -> None:
        """All that a new sandbox names must exist."""
        named = [name for name in (profile.environment, spec.environment) if name]
        environments = [self._environments.find(principal, name) for name in named]
        self._secrets.require(principal, _secret_names(spec, profile, environments))

    def bound(self, principal: Principal, record: SandboxRecord, added: NetworkPolicy) -> tuple[str, ...]:
        """The sandbox's `bounded` once `added` is part of its policy. Only policy.manage may widen that."""
        if principal.has("policy.manage"):
            return tuple(each for each in record.bounded if each not in widenings(added))
        if beyond := self._beyond(self._above(record), added):
            what = f"The preset {added.preset}" if _PRESET in beyond else f"The rule {min(beyond)!r}"
            raise ForbiddenError(
                f"{what} allows more than the workspace does, which needs the scope policy.manage.",
                "`crannog --cloud policy ls` shows what is allowed.",
            )
        return tuple(dict.fromkeys((*record.bounded, *widenings(added))))

    def layers(self, record: SandboxRecord) -> Layers:
        layers, own = self._above(record), record.spec.network
        # The workspace may have been narrowed since a member added these.
        if lapsed := record.bounded and self._beyond(layers, own).intersection(record.bounded):
            allow = tuple(text for text in own.allow if text not in lapsed)
            own = NetworkPolicy(None if _PRESET in lapsed else own.preset, allow, own.deny)
        if has_own_rules_only(record) and record.spec.network.preset == "deny-all":
            layers = {origin: NetworkPolicy(each.preset, (), each.deny) for origin, each in layers.items()}
        layers[f"sandbox {record.name}"] = own
        # One that a runner named is marked with it, and opens nothing anywhere else.
        marked = (each.partition("@") for each in (record.rootfs.sources if record.rootfs else ()))
        sources = tuple(source for source, _, origin in marked if origin in ("", record.node))
        if sources and preset_of(layers)[0] != "deny-all":
            layers[f"image {record.image}"] = NetworkPolicy(allow=sources)
        # A runner may have begun to open them since the sandbox was put there.
        if (node := self._fleet.of(record)).private and not _may_go_private(record):
            layers[f"runner {node.name}"] = NetworkPolicy(deny=node.private)
        return layers

    def for_gateway(self, record: SandboxRecord) -> Grant:
        credentials = []
        for name, secret in self._secrets_of(record, self._profile_of(record)).items():
            if (use := secret.use).header and use.format:
                try:
                    value = self._secrets.value_of(secret)
                except CrannogError as error:  # The rules must reach the gateway all the same.
                    logger.error("%s", error)
                    continue
                placeholder = secret_rules.placeholder_of(name, use)
                credentials.append(Credential(name, use.hosts, use.header, use.format, placeholder, value))
        return Grant(
            merged(self.layers(record)),
            tuple(credentials),
            tuple(each for each in record.bounded if each != _PRESET),
        )

    def variables(self, record: SandboxRecord, profile: ProfileSpec | None = None) -> dict[str, str]:
        """Under its profile as that is now, unless a version of it is given."""
        profile = profile or self._profile_of(record)
        variables = (record.outfit.spec.env if record.outfit else {}) | profile.env
        for environment in self._environments_of(record, profile):
            variables |= environment.variables
        for name, secret in reversed(self._secrets_of(record, profile).items()):
            if not secret.use.readable:
                variables |= dict.fromkeys(secret.use.env, secret_rules.placeholder_of(name, secret.use))
            elif record.role != "builder":  # What a setup writes is kept as a snapshot.
                variables |= dict.fromkeys(secret.use.env, self._secrets.value_of(secret))
        if record.e2b:
            variables |= {
                "E2B_SANDBOX": "true",
                "E2B_SANDBOX_ID": record.id,
                "E2B_TEMPLATE_ID": record.e2b.template,
            }
        return variables | record.spec.env

    def withheld(self, record: SandboxRecord, *, optional_too: bool = False) -> list[str]:
        """The secrets that it should have and that its node may not."""
        if "all_secrets" in self._fleet.of(record).capabilities:
            return []
        optional = _aliases(record.outfit.spec.secrets) if record.outfit and not optional_too else []
        return [
            name
            for name, secret in self._wanted_by(record, self._profile_of(record)).items()
            if not secret.use.runners and (name not in optional or name in record.spec.secrets)
        ]

    def require_key(self, record: SandboxRecord, outfit: Outfit) -> None:
        """Its agent's. A variable of the user's own will do."""
        keys = outfit.spec.keys
        granted = self._secrets_of(record, self._profile_of(record))
        if (
            keys
            and not granted.keys() & _aliases(keys)
            and not self.variables(record).keys() & _aliases(keys)
        ):
            commands = " or ".join(f"`crannog secret set {name}`" for name in keys)
            raise NotFoundError(f"The agent {outfit.name} has no key.", f"{commands} stores one.")

    def _above(self, record: SandboxRecord) -> Layers:
        return {
            "workspace": self.workspace_policy(record.workspace),
            f"profile {record.profile}": self._profile_of(record).network,
        }

    def _beyond(self, above: Layers, own: NetworkPolicy) -> set[str]:
        ceiling = Policy(merged(above), self._sources)
        is_wider = own.preset and _WIDTHS.index(own.preset) > _WIDTHS.index(preset_of(above)[0])
        return {text for text in own.allow if not ceiling.includes(parse_rule(text))} | (
            {_PRESET} if is_wider else set()
        )

    def _profile_of(self, record: SandboxRecord) -> ProfileSpec:
        profile = self._profiles.get(record.workspace, record.profile)
        return profile.spec if profile else ProfileSpec()

    def _environments_of(self, record: SandboxRecord, profile: ProfileSpec) -> list[EnvironmentRecord]:
        names = filter(None, (profile.environment, record.spec.environment))
        return list(filter(None, (self._environments.get(record.workspace, name) for name in names)))

    def _secrets_of(self, record: SandboxRecord, profile: ProfileSpec) -> dict[str, SecretRecord]:
        wanted = self._wanted_by(record, profile)
        if not wanted or "all_secrets" in self._fleet.of(record).capabilities:
            return wanted
        return {name: secret for name, secret in wanted.items() if secret.use.runners}

    def _wanted_by(self, record: SandboxRecord, profile: ProfileSpec) -> dict[str, SecretRecord]:
        names = _secret_names(record.spec, profile, self._environments_of(record, profile))
        if record.spec.mcp or record.outfit:
            names += [name for server in self._servers.of(record).values() for name in server.secrets]
        if record.outfit:
            spec = record.outfit.spec
            if not set(keys := _aliases(spec.keys)).intersection(names):  # Two would make the agent ask.
                stored = self._secrets.granted(record, keys)
                names += [name for name in stored if name in keys][:1]
            names += _aliases(spec.secrets)
        return self._secrets.granted(record, names)


def _may_go_private(record: SandboxRecord) -> bool:
    is_public = any(preview.public for preview in record.previews) or (record.e2b and record.e2b.is_public)
    return (record.may_go_private or record.role != "user") and not is_public


def has_own_rules_only(record: SandboxRecord) -> bool:
    """E2B's sandboxes of an earlier version do not have it in their spec."""
    return record.spec.own_rules_only or bool(record.e2b)


def widenings(policy: NetworkPolicy) -> tuple[str, ...]:
    return (*policy.allow, *[_PRESET] * bool(policy.preset))


def preset_of(layers: Layers) -> tuple[Preset, str]:
    """The narrowest scope that has one decides, and is named with it."""
    chosen = [(policy.preset, origin) for origin, policy in layers.items() if policy.preset]
    return chosen[-1] if chosen else (_DEFAULT_PRESET, "default")


def merged(layers: Layers) -> NetworkPolicy:
    return NetworkPolicy(
        preset_of(layers)[0],
        tuple(rule for policy in layers.values() for rule in policy.allow),
        tuple(rule for policy in layers.values() for rule in policy.deny),
    )


def _aliases(names: tuple[str, ...]) -> list[str]:
    """A service's secret may have been stored under the name of its variable."""
    return [each for name in names for each in (name, *(SERVICES[name].env if name in SERVICES else ()))]


def _secret_names(
    spec: SandboxSpec, profile: ProfileSpec, environments: list[EnvironmentRecord]
) -> list[str]:
    """Where two go in the same place, the first is used."""
    return [*spec.secrets, *(name for each in environments[::-1] for name in each.secrets), *profile.secrets]
