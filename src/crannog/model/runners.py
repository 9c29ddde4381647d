"""Runners: users' own machines, which dial out to a server and run sandboxes for it."""

from datetime import datetime

import msgspec

from crannog.model.providers import NATIVE, ProviderStatus
from crannog.model.sandbox import Labels, Names

WHOLE_WORKSPACE = "workspace"
LINK_PATH = "/v1/runner-link"
TOKEN_VARIABLE = "CRANNOG_RUNNER_TOKEN"
CREDENTIAL_FILE = "runner.key"
REFUSED_EXIT_CODE = 3


class RunnerSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`serves` holds `workspace` or names of teams. With none, it serves nobody."""

    serves: Names = ()
    labels: Labels = {}


class RunnerChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is left out stays. `labels` are added, and the keys in `unlabel` removed."""

    serves: Names | None = None
    labels: Labels = {}
    unlabel: Names = ()
    draining: bool | None = None


class RunnerInfo(msgspec.Struct, frozen=True):
    """`token` is given once, by the call that made it. `private` are the ranges that the runner opens."""

    name: str
    status: ProviderStatus
    serves: tuple[str, ...]
    labels: dict[str, str]
    draining: bool
    private: tuple[str, ...]
    sandboxes: int
    cpus: int
    version: str | None
    rotation_due: bool
    created_at: datetime
    token: str | None = None
    provider: str = NATIVE


class RunnerOptions(msgspec.Struct, frozen=True):
    """How a runner's process was asked to run. `authority` is the PEM to trust for the server."""

    url: str
    authority: str | None = None
    allow_private: tuple[str, ...] = ()
    trust_mirrors: bool = False
    enrol_only: bool = False
    provider: str | None = None
