"""Where the host gets its packages, so that a sandbox can get them from the same places."""

import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

from crannog.gateway import host_tools
from crannog.gateway.host_tools import NpmSettings, StockIndex
from crannog.gateway.names import HOST_LOOPBACK_NAME, Host, canonical_host, join_port
from crannog.gateway.trust import host_ca_bundle

_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_PIP_URL_OPTIONS = ("index-url", "extra-index-url", "find-links")


@dataclass(frozen=True)
class PackageSources:
    """The two configuration texts are empty where the host uses the tool's stock source."""

    endpoints: tuple[tuple[str, int], ...]
    pip_conf: str
    npmrc: str
    ca_bundle: bytes


@dataclass(frozen=True)
class _Source:
    """A URL as a sandbox should use it."""

    scheme: str
    host: Host
    port: int
    path: str

    @property
    def authority(self) -> str:
        return join_port(self.host, None if self.port == _DEFAULT_PORTS[self.scheme] else self.port)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def learn_sources(*, with_mirrors: bool = True) -> PackageSources:
    """Blocks for as long as the slowest of pip, npm and apt takes to start.

    Without mirrors, each tool has its stock source, whatever the host has configured.
    """
    with ThreadPoolExecutor() as threads:
        pip = threads.submit(host_tools.pip_settings)
        npm = threads.submit(host_tools.npm_settings)
        stock_index = threads.submit(host_tools.pip_stock_index)
        apt = threads.submit(host_tools.apt_repositories)
    stock_registry = npm.result().stock_registry
    stock_npm = NpmSettings({"registry": stock_registry}, stock_registry)
    pip_sources, pip_conf = _for_pip(pip.result() if with_mirrors else {}, stock_index.result())
    npm_sources, npmrc = _for_npm(npm.result() if with_mirrors else stock_npm)
    apt_sources = [
        source for source in _parse(*apt.result()) if with_mirrors or _is_the_distributions(source)
    ]
    sources = (*pip_sources, *npm_sources, *apt_sources)
    return PackageSources(
        endpoints=tuple(dict.fromkeys((str(source.host), source.port) for source in sources)),
        pip_conf=pip_conf,
        npmrc=npmrc,
        ca_bundle=host_ca_bundle((pip.result().get("cert"), npm.result().values.get("cafile"))),
    )


def _is_the_distributions(source: _Source) -> bool:
    home = urlsplit(platform.freedesktop_os_release().get("HOME_URL", "")).hostname
    return bool(home and str(source.host).endswith(f".{home.removeprefix('www.')}"))


def _parse(*urls: str) -> list[_Source]:
    """Keeps the http(s) URLs, without their user, password, query and fragment."""
    sources = []
    for url in urls:
        try:
            parts = urlsplit(url)
            host = canonical_host(parts.hostname or "")
            port = parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)
        except ValueError:
            continue
        # A password with a bare slash in it ends the authority early, and would pass for a path.
        if parts.scheme in _DEFAULT_PORTS and "@" not in url.partition(parts.netloc)[2].replace("/@", ""):
            host = HOST_LOOPBACK_NAME if str(host) in _LOOPBACK_HOSTS else host
            sources.append(_Source(parts.scheme, host, port, parts.path))
    return sources


def _for_pip(settings: dict[str, str], stock: StockIndex | None) -> tuple[list[_Source], str]:
    stock_index = _parse(stock.url) if stock else []
    options = {option: _parse(*settings.get(option, "").split()) for option in _PIP_URL_OPTIONS}
    if _same(options["index-url"], stock_index):
        options["index-url"] = []
    configured = [source for sources in options.values() for source in sources]

    # pip exempts the loopback from needing TLS, but would not know it under its other name.
    trusted = settings.get("trusted-host", "").lower().split()
    exempt = [
        source.authority
        for source in configured
        if {join_port(source.host, None), join_port(source.host, source.port)}.intersection(trusted)
        or (source.host == HOST_LOOPBACK_NAME and source.scheme == "http")
    ]
    values = {option: [source.url for source in sources] for option, sources in options.items()}
    values["trusted-host"] = list(dict.fromkeys(exempt))
    lines = "".join(f"{option} = {' '.join(words)}\n" for option, words in values.items() if words)

    in_use = configured if options["index-url"] else stock_index + configured
    if stock and any(source.host == index.host for source in in_use for index in stock_index):
        in_use = in_use + _parse(f"https://{stock.file_host}")
    return in_use, lines and f"[global]\n{lines}"


def _for_npm(settings: NpmSettings) -> tuple[list[_Source], str]:
    stock = _parse(settings.stock_registry)
    registries = {key: _parse(url) for key, url in settings.values.items() if key.endswith("registry")}
    lines = [
        f"{key}={source.url}\n"
        for key, sources in registries.items()
        for source in sources
        # npm prints stars in place of what it takes for a token.
        if "***" not in source.path and not (key == "registry" and _same(sources, stock))
    ]
    return [source for sources in registries.values() for source in sources], "".join(lines)


def _same(first: list[_Source], second: list[_Source]) -> bool:
    return [source.url.rstrip("/") for source in first] == [source.url.rstrip("/") for source in second]
