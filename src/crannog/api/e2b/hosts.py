"""Takes the requests for `PORT-ID.DOMAIN`, the host that E2B's clients give a sandbox's port."""

import re
import secrets

from starlette.types import ASGIApp, Receive, Scope, Send

from crannog.api.calls.route import Server
from crannog.api.e2b.app import E2bApp
from crannog.api.e2b.errors import SandboxDownError
from crannog.api.e2b.identity import SANDBOX_HEADER, TRAFFIC_HEADER
from crannog.api.e2b.resuming import admit_traffic
from crannog.api.e2b.route import ENVD_PORT, INTERPRETER_PORT
from crannog.api.previews.admission import Visit
from crannog.api.previews.front import Admitted, Front
from crannog.control.e2b.sandboxes import e2b_of
from crannog.control.e2b.tokens import for_hosts, for_traffic
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.control.principal import Principal
from crannog.model.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from crannog.store.records import Preview, SandboxRecord

_LABEL = re.compile(r"([1-9][0-9]{0,4})-(sb-[0-9a-f]{12})(?:\.([0-9a-f]{60}))?")
_NO_LINKS = secrets.token_hex(32)  # Nothing is signed with it, so no link's token opens these hosts.
_NO_REFERRER = ((b"referrer-policy", b"same-origin"),)  # Or each link would give away a host's token.
_HINT = f"Send the header {TRAFFIC_HEADER}, or create the sandbox with allow_public_traffic set to true."


def with_e2b(server: Server, domain: PreviewDomain | None, others: ASGIApp | None = None) -> ASGIApp:
    app = E2bApp(server, domain, others)
    return _Hosts(server, domain, app) if domain else app


class _Hosts(Front):
    """Any other host under the domain is a preview's."""

    def __init__(self, server: Server, domain: PreviewDomain, api: ASGIApp) -> None:
        super().__init__(server, domain, api)
        self._own_ports = E2bApp(server, domain)

    async def _serve(self, label: str, scope: Scope, receive: Receive, send: Send) -> None:
        match = _LABEL.fullmatch(label)
        if not match or int(match[1]) not in (ENVD_PORT, INTERPRETER_PORT) or scope["peer"].can_switch:
            return await super()._serve(label, scope, receive, send)
        named = {SANDBOX_HEADER.encode(): match[2].encode(), b"e2b-sandbox-port": match[1].encode()}
        scope["headers"] = [*(each for each in scope["headers"] if each[0] not in named), *named.items()]
        return await self._own_ports(scope, receive, send)

    async def _prepare(self, label: str, visit: Visit) -> None:
        if match := _LABEL.fullmatch(label):
            self._admit(label, visit)
            await admit_traffic(self._control, match[2])

    def _admit_again(self, label: str, visit: Visit) -> None:
        super()._admit_again(label, visit)
        match = _LABEL.fullmatch(label)
        if match and (entry := self._control.e2b.get(match[2])) and self._control.e2b.is_paused(entry.record):
            raise SandboxDownError(entry.id, is_paused=True)

    def _admit(self, label: str, visit: Visit) -> Admitted:
        if not (match := _LABEL.fullmatch(label)):
            return super()._admit(label, visit)
        if (port := int(match[1])) >= 1 << 16 or port in (ENVD_PORT, INTERPRETER_PORT):
            raise NotFoundError("No port is published at this address.")
        if not (entry := self._control.e2b.get(match[2])):
            raise SandboxDownError(match[2])
        e2b = e2b_of(entry.record)
        principal = None if e2b.is_public else self._visitor(entry.record, match[3], visit)
        preview = Preview(port, label, self._domain.origin(label), _NO_LINKS, bool(e2b.is_public))
        mask = e2b.network and e2b.network.mask_request_host
        host = mask.replace("${PORT}", match[1]) if mask else None
        return Admitted(entry, preview, principal, host, _NO_REFERRER if match[3] else ())

    def _visitor(self, record: SandboxRecord, in_host: str | None, visit: Visit) -> Principal:
        tokens = self._control.e2b_tokens
        try:
            if in_host and e2b_of(record).is_public is None:
                principal = tokens.behind_label(in_host, for_hosts(record.id))
            else:
                principal = tokens.behind_token(visit.headers.get(TRAFFIC_HEADER, ""), for_traffic(record.id))
        except UnauthenticatedError:
            raise ForbiddenError("The sandbox's ports are private.", _HINT) from None
        principal.insist("open", record)
        return principal
