"""A workspace's MCP servers."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from crannog.control.grants.secrets import WORKSPACE, Secrets
from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.control.tools import literal_keys, mcp_rules
from crannog.gateway.names import join_port
from crannog.gateway.rules import parse_rule
from crannog.model.errors import InvalidRequestError, NotFoundError, TooLargeError
from crannog.model.secrets import SecretSpec
from crannog.model.tools import McpServer, McpServerInfo
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import SecretRecord
from crannog.store.records import SandboxRecord
from crannog.store.tools import McpServerRecord

MAX_SERVERS = 1000


class McpServers:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, McpServerRecord)
        self._clock = clock
        # Each gives a workspace's copies of definitions, whose secrets must stay.
        self.copies: list[Callable[[str], Iterable[McpServer | None]]] = []

    def check(self, name: str, server: McpServer) -> None:
        """Refuses a definition that cannot work, or that holds a credential."""
        mcp_rules.check_form(name, server)
        mcp_rules.refuse_literal_keys(name, server)

    def put(self, principal: Principal, name: str, given: McpServer, secrets: Secrets) -> McpServerInfo:
        """A key in a header becomes a secret for the server's host. All is checked before any is stored."""
        mcp_rules.check_form(name, given)
        sealed = _seal_headers(principal, name, given, secrets)
        server = msgspec.structs.replace(
            given,
            headers={header: value for header, value in given.headers.items() if header not in sealed},
            secrets=tuple(dict.fromkeys((*given.secrets, *(_own_secret(name, each) for each in sealed)))),
        )
        self.check(name, server)
        secrets.require(principal, given.secrets)
        _check_reach(principal, name, given, secrets)
        earlier = self._catalog.get(principal.workspace, name)
        if not earlier and len(self._catalog.of(principal.workspace)) >= MAX_SERVERS:
            raise TooLargeError(f"A workspace can have {MAX_SERVERS:,} MCP servers.")
        for secret in sealed.values():
            secrets.keep(secret)
        self._catalog.put(record := McpServerRecord(**stamp(principal, name, self._clock()), server=server))
        if earlier:
            self._drop_own_secrets(principal, earlier, secrets)
        return _info(record)

    def select(self, principal: Principal) -> list[McpServerInfo]:
        return [_info(record) for record in self._catalog.of(principal.workspace)]

    def delete(self, principal: Principal, name: str, secrets: Secrets) -> None:
        self._catalog.remove(record := self._find(principal, name))
        self._drop_own_secrets(principal, record, secrets)

    def named(self, principal: Principal, names: Iterable[str]) -> dict[str, McpServer]:
        return {name: self._find(principal, name).server for name in names}

    def of(self, sandbox: SandboxRecord) -> dict[str, McpServer]:
        """Those that it names, as they are now, and those of its agent's package."""
        records = (self._catalog.get(sandbox.workspace, name) for name in sandbox.spec.mcp)
        toolkit = sandbox.outfit and sandbox.outfit.toolkit
        return {each.name: each.server for each in records if each} | (toolkit.mcp if toolkit else {})

    def _find(self, principal: Principal, name: str) -> McpServerRecord:
        if not (record := self._catalog.get(principal.workspace, name)):
            raise NotFoundError(f"There is no MCP server {name!r}.", "`crannog mcp ls` lists them.")
        return record

    def _drop_own_secrets(self, principal: Principal, gone: McpServerRecord, secrets: Secrets) -> None:
        in_use = {secret for each in self._catalog.of(principal.workspace) for secret in each.server.secrets}
        copies = [each for holder in self.copies for each in holder(principal.workspace) if each]
        in_use.update(*(each.secrets for each in copies))
        for secret in set(gone.server.secrets) - in_use:
            if secret.startswith(_own_secret(gone.name, "")):
                secrets.delete(principal, WORKSPACE, secret, missing_ok=True)


def _own_secret(server: str, header: str) -> str:
    return f"mcp.{server}.{header.lower()}"


def _seal_headers(
    principal: Principal, name: str, server: McpServer, secrets: Secrets
) -> dict[str, SecretRecord]:
    """The gateway writes secrets only into TLS that leaves the sandbox."""
    if not server.url or not (address := mcp_rules.address_of(server.url)).is_tls or address.is_in_sandbox:
        return {}
    sealed = {}
    for header, text in server.headers.items():
        if literal_keys.is_key(header, text) and not literal_keys.REFERENCE.search(text):
            scheme = match[0] if (match := re.match("[A-Za-z-]{1,16} +", text)) else ""
            spec = SecretSpec(
                value=text.removeprefix(scheme),
                hosts=(join_port(address.host, address.port),),
                header=header,
                format=scheme + "{}",
            )
            scope = secrets.scope(principal, None, None)
            sealed[header] = secrets.prepare(principal, scope, _own_secret(name, header), spec)
    return sealed


def _check_reach(principal: Principal, name: str, server: McpServer, secrets: Secrets) -> None:
    """A secret that would never be sent shows only as a puzzling 401, much later."""
    if not server.url or (address := mcp_rules.address_of(server.url)).is_in_sandbox:
        return
    for secret in secrets.select(principal):
        if secret.name not in server.secrets or secret.readable or secret.scope != WORKSPACE:
            continue
        if not address.is_tls:
            raise InvalidRequestError(
                f"The secret {secret.name} is sent only over HTTPS, which {name} lacks."
            )
        if not any(parse_rule(host).covers(address.host, address.port) for host in secret.hosts):
            raise InvalidRequestError(
                f"The secret {secret.name} is for {', '.join(secret.hosts)}, so {name} would never get it.",
                f"Store one with `crannog secret set NAME --host {address.host}`.",
            )


def _info(record: McpServerRecord) -> McpServerInfo:
    return McpServerInfo(
        record.name, record.server, record.owner, datetime.fromtimestamp(record.created_at, UTC)
    )
