"""A sandbox as E2B's clients expect to read it."""

import math
from datetime import UTC, datetime

from crannog.api.e2b.route import ENVD_VERSION, E2bCall
from crannog.control.e2b.sandboxes import e2b_of
from crannog.control.e2b.tokens import for_access, for_hosts, for_traffic, key_id_of
from crannog.control.lifecycle.transitions import has_processes
from crannog.store.records import SandboxRecord

_NEVER = 32503680000  # The year 3000, for one whose deadline was lifted outside E2B's API.


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat().replace("+00:00", "Z")


def cpu_count(record: SandboxRecord) -> int:
    return math.ceil(record.limits.cpus)


def opened(call: E2bCall, record: SandboxRecord) -> dict[str, object]:
    """For a caller who may open it."""
    tokens, key_id = call.control.e2b_tokens, key_id_of(call.principal)
    return _common(record) | {
        "envdAccessToken": tokens.token(key_id, for_access(record.id)),
        "trafficAccessToken": tokens.token(key_id, for_traffic(record.id)),
        "domain": _domain(call, record),
    }


def listed(call: E2bCall, record: SandboxRecord) -> dict[str, object]:
    e2b, is_paused = e2b_of(record), call.control.e2b.is_paused(record)
    ends_at = record.expires_at or _NEVER
    return _common(record) | {
        "startedAt": moment(e2b.started_at),
        "endAt": moment(ends_at),
        "diskSizeMB": record.limits.disk >> 20,
        "metadata": e2b.metadata if call.principal.may("open", record) else {},
        "state": "paused" if is_paused else "running",
        "pausedRetentionSeconds": e2b.retention,
        "expiresAt": moment(ends_at + e2b.retention) if is_paused and e2b.retention else None,
        "volumeMounts": [],
    }


def detailed(call: E2bCall, record: SandboxRecord) -> dict[str, object]:
    e2b = e2b_of(record)
    details = listed(call, record) | {
        "allowInternetAccess": e2b.internet,
        "lifecycle": {"autoResume": e2b.auto_resume, "onTimeout": "pause" if e2b.auto_pause else "kill"},
    }
    if e2b.network:
        details["network"] = e2b.network
    if details["state"] == "paused":
        details["pauseMode"] = "full" if e2b.keeps == "memory" and has_processes(record) else "filesystem"
    if call.principal.may("open", record):
        details["domain"] = _domain(call, record)
    return details


def _common(record: SandboxRecord) -> dict[str, object]:
    template = e2b_of(record).template
    return {
        "sandboxID": record.id,
        "templateID": template,
        "alias": template,
        "clientID": "crannog",
        "envdVersion": ENVD_VERSION,
        "cpuCount": cpu_count(record),
        "memoryMB": record.limits.memory >> 20,
    }


def _domain(call: E2bCall, record: SandboxRecord) -> str:
    """Unless its creator chose, the hosts carry a token. No wildcard certificate would cover that label."""
    if not call.domain:
        return "previews.invalid"
    name = call.domain.origin("").partition("://.")[2]
    if call.domain.is_tls or e2b_of(record).is_public is not None:
        return name
    return f"{call.control.e2b_tokens.label(key_id_of(call.principal), for_hosts(record.id))}.{name}"
