"""The daemon as a team's server: on TCP, with a key for every call."""

import asyncio
import functools
import ipaddress
import logging
import signal
import socket
import ssl
import time
from typing import Any

import msgspec
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp

from crannog.api.calls.browser_checks import authenticate_browser, proof_in
from crannog.api.calls.route import Raw
from crannog.api.e2b.hosts import with_e2b
from crannog.control.ports.preview_domain import preview_domain_of
from crannog.control.principal import Principal
from crannog.daemon.backup_socket import offer_backups
from crannog.daemon.metrics import Metrics
from crannog.daemon.protocol import BoundedHttp
from crannog.daemon.server import Daemon
from crannog.daemon.tls_port import serve_tls
from crannog.gateway.rules import AddressRule, parse_rule
from crannog.gateway.sources import PackageSources
from crannog.model.diagnosis import require_hard_limits
from crannog.model.errors import ConflictError, InvalidRequestError, UnauthenticatedError, UnsupportedError
from crannog.model.serving import NO_PREVIEWS, Serving
from crannog.model.settings import Settings
from crannog.model.tasks import cancel_all
from crannog.model.whole_file import write_durably
from crannog.store.database import Store

_LOOPBACK_PREVIEWS = "preview.localhost"

logger = logging.getLogger(__name__)


class TeamServer(Daemon):
    def __init__(self, settings: Settings, sources: PackageSources, lock: int, store: Store | None) -> None:
        assert settings.serving
        self._key_file = settings.home / "admin.key"
        self._listener = _bind(settings.serving)
        self._serving = _completed(settings.serving, *self._listener.getsockname()[:2])
        super().__init__(msgspec.structs.replace(settings, serving=self._serving), sources, lock, store)
        self._metrics = Metrics(self.control, self.open_calls)
        self._tls_ports: list[asyncio.Task[None]] = []

    def authenticate(self, request: HTTPConnection) -> Principal:
        self.control.confirm_lead()
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            if proof_in(request):
                return authenticate_browser(self.control, request)
            raise UnauthenticatedError(
                "This server needs a key.", "Run `crannog login URL`, or set CRANNOG_API_KEY."
            )
        return self.control.keys.authenticate(key.strip())

    def note_call(self, name: str, principal: Principal, status: int, began: float) -> None:
        seconds = time.perf_counter() - began
        self._metrics.note_call(name, status, seconds)
        fields = {"status": status, "seconds": round(seconds, 6), "workspace": principal.workspace}
        logger.info("%s", name, extra={"fields": fields | {"member": principal.member}})

    def metrics(self) -> Raw:
        return self._metrics.render()

    async def open_dashboard(self, port: int | None) -> None:
        if port:
            raise InvalidRequestError("A server has its dashboard on its own port.", "Leave out --port.")

    async def open_e2b(self, port: int | None) -> None:
        if port:
            raise InvalidRequestError("A server serves E2B's API on its own port.", "Leave out --port.")

    def close_e2b(self) -> None:
        raise UnsupportedError(
            "A server always serves E2B's API.",
            "`crannog --cloud key revoke` revokes a key with its E2B key.",
        )

    async def _tend_ports(self) -> None:
        pass

    async def _prepare(self) -> None:
        require_hard_limits(await self.control.check_host(), "serve tenants")
        self.control.workspaces.found_server(
            lambda key: write_durably(str(self._key_file), f"{key}\n".encode()),
            again=self._serving.new_admin_key,
        )
        offer_backups(self.control, self._key_file.parent)
        # Whoever presses Ctrl+C expects nothing to be left running. SIGTERM is a restart.
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self.stop, "hibernate")

    def _app(self) -> ASGIApp:
        return with_e2b(self, self.control.ports.previews.domain, super()._app())

    def _http_options(self) -> dict[str, Any]:
        return super()._http_options() | {
            "http": functools.partial(BoundedHttp, self.control.ports.previews.domain),
            "proxy_headers": self._serving.behind_proxy,
            "timeout_keep_alive": 75,
            "timeout_graceful_shutdown": 10,
        }

    def _listen(self) -> list[socket.socket]:
        host, port = self._listener.getsockname()[:2]
        url = (
            f"{'https' if self._serving.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        )
        print(url, flush=True)
        if self._key_file.exists():
            fields = {"url": url, "admin_key": str(self._key_file)}
            logger.warning(
                "Serving. To sign in: crannog login %s <%s", url, self._key_file, extra={"fields": fields}
            )
        else:  # The server that led first has it.
            logger.warning("Serving on %s", url, extra={"fields": {"url": url}})
        if not (context := _tls_context(self._serving)):
            return [self._listener]
        self._tls_ports = [asyncio.create_task(serve_tls(self._listener, context, self._new_connection))]
        return []

    def _new_connection(self) -> BoundedHttp:
        config, state = self._http.config, self._http.server_state
        return BoundedHttp(
            self.control.ports.previews.domain, config=config, server_state=state, app_state={}
        )

    async def _stop_listening(self) -> None:
        await cancel_all(self._tls_ports)


def check_serving(serving: Serving) -> None:
    for rule in map(parse_rule, serving.allow_private):
        if not isinstance(rule, AddressRule) or rule.filter:
            raise InvalidRequestError(f"--allow-private takes an address or a range, not {rule.text!r}.")
    if serving.preview_domain != NO_PREVIEWS:
        preview_domain_of(serving)
    if serving.tls_key and not serving.tls_cert:
        raise InvalidRequestError("--tls-key needs --tls-cert.")
    _tls_context(serving)


def _tls_context(serving: Serving) -> ssl.SSLContext | None:
    if not serving.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(serving.tls_cert, serving.tls_key, "")
    except OSError as error:
        raise InvalidRequestError(
            f"The TLS certificate and key cannot be used: {error.strerror}.",
            "Give them as PEM, with no password.",
        ) from None
    return context


def check_address(serving: Serving) -> None:
    """For a standby, which listens only once it leads."""
    _bind(serving).close()


def _completed(serving: Serving, address: str, port: int) -> Serving:
    """With the port that it got, and a preview domain that is a name or None."""
    domain = serving.preview_domain
    # A certificate would hardly cover the default, and behind a proxy the browser is on another machine.
    is_direct = not (serving.behind_proxy or serving.tls_cert)
    if domain is None and is_direct and address in ("127.0.0.1", "::1"):
        domain = _LOOPBACK_PREVIEWS
    return msgspec.structs.replace(
        serving, port=port, preview_domain=None if domain == NO_PREVIEWS else domain
    )


def _bind(serving: Serving) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(serving.host, serving.port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or serving.tls_cert or serving.behind_proxy):
            raise InvalidRequestError(
                f"On {serving.host}, keys would cross the network in the clear.",
                "Give --tls-cert and --tls-key, or --behind-proxy if a proxy in front does TLS.",
            )
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConflictError(f"Cannot listen on {serving.host}:{serving.port}: {cause}.") from None
