"""What is stored of the things that define sandboxes."""

from crannog.model.network import NetworkEvent, NetworkPolicy
from crannog.model.profiles import PoolConfig, ProfileSpec
from crannog.model.providers import WEAKEST, Isolation
from crannog.model.secrets import SecretUse
from crannog.store.records import Record


class PolicyRecord(Record, kw_only=True):
    table = "policies"

    policy: NetworkPolicy
    least_isolation: Isolation = WEAKEST


class NetworkLogRecord(Record, kw_only=True):
    """Its `name` is the sandbox's id. It outlives the sandbox."""

    table = "network_logs"

    sandbox: str
    events: list[NetworkEvent]


class SecretRecord(Record, kw_only=True):
    """Its `name` is `SCOPE/SECRET`, where the scope is `workspace`, `member NAME` or `sandbox ID`."""

    table = "secrets"

    use: SecretUse
    sealed: str
    fingerprint: str


class EnvironmentRecord(Record, kw_only=True):
    table = "environments"

    variables: dict[str, str]
    secrets: tuple[str, ...]


class ProfileRecord(Record, kw_only=True):
    """Its `generation` is its version."""

    table = "profiles"

    spec: ProfileSpec


class LeaseRecord(Record, kw_only=True):
    table = "leases"

    pools: dict[str, PoolConfig]
    holder: tuple[int, str]
