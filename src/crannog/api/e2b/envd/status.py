"""What a sandbox says of itself."""

import math

from crannog.api.e2b.envd import operations
from crannog.api.e2b.route import ENVD_PORT, E2bCall, E2bRoutes
from crannog.api.routes import overview
from crannog.model.dashboard import Sample
from crannog.model.errors import UnsupportedError

routes = E2bRoutes(ENVD_PORT)


@routes.add("GET", "/health", resumes=False)
async def check_health(_call: E2bCall) -> None:
    """A call for a sandbox that does not run is refused before it comes here."""


@routes.add("GET", "/envs")
async def read_variables(call: E2bCall) -> object:
    return await call.caller.ask(operations.read_variables)


@routes.add("GET", "/metrics")
async def measure_usage(call: E2bCall) -> object:
    size = call.control.e2b.find(call.principal, call.sandbox).record.limits
    samples: list[Sample] = await call.caller.ask(overview.sample_usage)
    if not samples:
        raise UnsupportedError("The sandbox's usage cannot be measured now.")
    latest = samples[-1]
    return {
        "ts": int(latest.at),
        "cpu_count": math.ceil(size.cpus),
        "cpu_used_pct": min(latest.cpu_percent / size.cpus, 100),
        "mem_total": size.memory,
        "mem_used": latest.memory_bytes,
        "mem_total_mib": size.memory >> 20,
        "mem_used_mib": latest.memory_bytes >> 20,
        "disk_total": size.disk,
        "disk_used": latest.disk_bytes,
    }
