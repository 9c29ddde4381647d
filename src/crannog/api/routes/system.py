"""Routes about the daemon and its host."""

import os

from crannog.api.calls.route import ANYONE, READ, Call, Query, Routes, Stop
from crannog.model.diagnosis import Check, Health
from crannog.model.version import __version__

routes = Routes()


class StopQuery(Query):
    sandboxes: Stop = "hibernate"


@routes.add("GET", "/healthz", ANYONE, returns=Health)
async def get_health(_call: Call) -> Health:
    """Say that the daemon is up."""
    return Health(__version__, os.getpid())


@routes.add("GET", "/v1/diagnosis", READ, returns=list[Check])
async def diagnose_host(call: Call) -> list[Check]:
    """Check each thing that the host must offer."""
    return await call.control.diagnose(call.principal)


@routes.add("POST", "/v1/daemon/stop", ("server.manage",), query=StopQuery, status=204)
async def stop_daemon(call: Call) -> None:
    """Begin to stop the daemon. Its sandboxes are hibernated, deleted, or kept running for the next one."""
    call.server.stop(call.query.sandboxes)
