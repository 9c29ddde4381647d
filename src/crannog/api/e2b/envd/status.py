"""What a sandbox says of itself."""

from crannog.api.e2b.envd import operations
from crannog.api.e2b.route import ENVD_PORT, E2bCall, E2bRoutes

routes = E2bRoutes(ENVD_PORT)


@routes.add("GET", "/health", resumes=False)
async def check_health(_call: E2bCall) -> None:
    """A call for a sandbox that does not run is refused before it comes here."""


@routes.add("GET", "/envs")
async def read_variables(call: E2bCall) -> object:
    return await call.caller.ask(operations.read_variables)
