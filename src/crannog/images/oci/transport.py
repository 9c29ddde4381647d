"""Single HTTP requests to registries and their helpers: TLS, proxies, redirects, and what may be plain."""

import contextlib
import functools
import ipaddress
import ssl
import urllib.request
from collections.abc import Callable
from typing import Protocol
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, parse_url

from crannog.model.errors import InvalidRequestError, UnreachableError
from crannog.model.version import __version__

_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 8
_CONNECTIONS = 8
_WORTH_DRAINING = 16 << 10
_FAILURES = (OSError, exceptions.HTTPError)
_HEADERS = {"User-Agent": f"crannog/{__version__}", "Accept-Encoding": "identity"}

_Route = Callable[[dict[str, str], bytes | None], BaseHTTPResponse]


class Guard(Protocol):
    def addresses(self, scheme: str, host: str, port: int | None, by_proxy: bool) -> list[str] | None:
        """Those that may be connected to, or None if the name may be used as it is. It raises a refusal."""


class TransientError(UnreachableError):
    """It may well work on another try, after `wait` seconds if the server has said so."""

    wait: float | None = None


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Transport:
    """For one registry. No message has more of a URL than its host, since the rest may be a signature."""

    def __init__(
        self, registry: str, insecure: tuple[str, ...], ca_bundle: Callable[[], bytes], guard: Guard | None
    ) -> None:
        self._guard = guard
        self._insecure = insecure
        self._ca_bundle = ca_bundle
        self._is_local = is_loopback(_parse(f"//{registry}").host)
        self._pools: dict[tuple[str | None, str | None], urllib3.PoolManager] = {}
        self.schemes = ["https"]
        if self._is_local or registry in insecure:
            self.schemes = ["http", "https"] if self._is_local else ["https", "http"]

    def send(self, url: str, headers: dict[str, str], form: bytes | None = None) -> BaseHTTPResponse:
        """Credentials, in the headers or the form, go only to the scheme, host and port of `url`."""
        first = target = _parse(url)
        for _ in range(_MAX_REDIRECTS):
            if (target.scheme, target.netloc) != (first.scheme, first.netloc):
                headers, form = (
                    {name: text for name, text in headers.items() if name != "Authorization"},
                    None,
                )
            response = self._send_once(target, headers, form)
            if response.status not in _REDIRECTS or "location" not in response.headers:
                response.url = target.url
                return response
            discard(response)
            target = _parse(response.headers["location"], target.url)
        raise UnreachableError(f"{first.netloc} redirects more than {_MAX_REDIRECTS} times.")

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.clear()

    def _send_once(self, url: Url, headers: dict[str, str], form: bytes | None) -> BaseHTTPResponse:
        # A registry elsewhere must not steer requests to this machine's own plain services.
        may_be_plain = url.netloc in self._insecure or (self._is_local and is_loopback(url.host))
        if url.scheme != "https" and not (url.scheme == "http" and may_be_plain):
            raise InvalidRequestError(
                f"The registry points to {url.netloc}, without HTTPS.",
                "The setting insecure_registries lists the hosts that may do without.",
            )
        proxy = _proxy_for(url)
        try:
            *others, last = self._routes(url, proxy)
            for route in others:
                with contextlib.suppress(exceptions.ConnectTimeoutError, exceptions.ProxyError):
                    return route(headers, form)
            return last(headers, form)
        except _FAILURES as error:
            raise explain(error, url.netloc or "") from None

    def _routes(self, url: Url, proxy: str | None) -> list[_Route]:
        """With a guard, the name is not looked up again: the very address that passed is connected to."""
        scheme, host = url.scheme or "", url.host or ""
        addresses = self._guard.addresses(scheme, host, url.port, bool(proxy)) if self._guard else None
        if addresses is None:
            return [functools.partial(_request, self._pool(url, proxy), url.url, {})]
        named = {"server_hostname": host.strip("[]")} if scheme == "https" else {}
        pools = [
            # The proxy's loopback is not this host's.
            self._pool(url, None if is_loopback(address) else proxy).connection_from_host(
                address, url.port, scheme, named
            )
            for address in addresses
        ]
        return [
            functools.partial(_request, pool, url.request_uri, {"Host": url.netloc or ""}) for pool in pools
        ]

    def _pool(self, url: Url, proxy: str | None) -> urllib3.PoolManager:
        if (url.scheme, proxy) not in self._pools:
            context = _trust(self._ca_bundle()) if url.scheme == "https" else None
            self._pools[url.scheme, proxy] = (
                _through(proxy, context)
                if proxy
                else urllib3.PoolManager(maxsize=_CONNECTIONS, ssl_context=context)
            )
        return self._pools[url.scheme, proxy]


def discard(response: BaseHTTPResponse) -> None:
    """A short body is read, so that the next request needs no new connection and handshake."""
    if response.length_remaining is not None and response.length_remaining <= _WORTH_DRAINING:
        response.drain_conn()
        response.release_conn()
    response.close()


def _proxy_for(url: Url) -> str | None:
    direct = is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc or "")
    return None if direct else urllib.request.getproxies().get(url.scheme or "")


def _request(
    pool: urllib3.PoolManager | urllib3.HTTPConnectionPool,
    target: str,
    naming: dict[str, str],
    headers: dict[str, str],
    form: bytes | None,
) -> BaseHTTPResponse:
    return pool.urlopen(
        "POST" if form else "GET",
        target,
        body=form,
        headers=_HEADERS | headers | naming,
        redirect=False,
        retries=False,
        timeout=_TIMEOUT,
        preload_content=False,
        decode_content=False,
        assert_same_host=False,
    )


def explain(error: BaseException, host: str) -> UnreachableError:
    """The library's own words may quote the URL or the reply."""
    while inner := [each for each in (error.__cause__, *error.args) if isinstance(each, _FAILURES)]:
        error = inner[0]
    if isinstance(error, ssl.SSLCertVerificationError):
        return UnreachableError(
            f"The certificate of {host} is not trusted: {error.verify_message}.",
            "Add its authority to the host's CA bundle or SSL_CERT_FILE, and run `crannog daemon stop`.",
        )
    if isinstance(error, ssl.SSLError):
        return TransientError(
            f"TLS with {host} failed: {error.reason}.",
            "If it speaks plain HTTP, add it to the setting insecure_registries.",
        )
    cause = "it timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", None)
    return TransientError(f"The connection to {host} failed: {cause or 'it broke off'}.")


def _parse(url: str, base: str = "") -> Url:
    try:
        parsed = parse_url(urljoin(base, url))
    except ValueError:
        raise InvalidRequestError("The address of the registry, or one that it gave, is malformed.") from None
    return parsed._replace(auth=None)


def _through(proxy: str, context: ssl.SSLContext | None) -> urllib3.ProxyManager:
    try:
        url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        headers = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
        address = url._replace(auth=None).url
        return urllib3.ProxyManager(address, proxy_headers=headers, maxsize=_CONNECTIONS, ssl_context=context)
    except ValueError:  # The URL may hold a password, so no message quotes it.
        raise InvalidRequestError("The daemon's proxy variable is not an http:// or https:// URL.") from None


@functools.lru_cache(maxsize=1)
def _trust(ca_bundle: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca_bundle.decode() or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many a company's own authority would not pass.
    return context
