"""Creating and killing sandboxes."""

import msgspec

from crannog.api import sandboxes
from crannog.api.e2b.route import ENVD_VERSION, E2bCall, E2bRoutes
from crannog.api.e2b.sources import source_of
from crannog.control.e2b.tokens import for_access, for_traffic, key_id_of
from crannog.model.sandbox import Seconds, Word
from crannog.store.records import E2bRecord

routes = E2bRoutes()


class NewSandbox(msgspec.Struct, rename="camel"):
    template: Word = msgspec.field(name="templateID")
    timeout: Seconds = 300
    metadata: dict[str, str] = {}
    env_vars: dict[str, str] = {}


@routes.add("POST", "/sandboxes", body=NewSandbox, status=201)
@routes.add("POST", "/v2/sandboxes", body=NewSandbox, status=201)
async def create_sandbox(call: E2bCall) -> object:
    new, control = call.body, call.control
    info = await call.caller.ask(
        sandboxes.create_sandbox,
        None,
        **source_of(call, new.template),
        env=new.env_vars,
        ttl=new.timeout,
        on_timeout="delete",
    )
    e2b = E2bRecord(template=new.template, started_at=control.e2b.clock(), metadata=new.metadata)
    control.e2b.adopt(call.principal, info.id, e2b)
    key_id = key_id_of(call.principal)
    return {
        "templateID": new.template,
        "sandboxID": info.id,
        "clientID": "crannog",
        "envdVersion": ENVD_VERSION,
        "envdAccessToken": control.e2b_tokens.token(key_id, for_access(info.id)),
        "trafficAccessToken": control.e2b_tokens.token(key_id, for_traffic(info.id)),
        "domain": call.domain,
    }


@routes.add("DELETE", "/sandboxes/{sandbox}")
async def kill_sandbox(call: E2bCall) -> None:
    call.control.e2b.find(call.principal, call.sandbox, "read")
    await call.caller.ask(sandboxes.delete_sandbox)
