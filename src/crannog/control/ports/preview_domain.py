"""The domain under which a server gives each published port a host, and which hosts it keeps from the API."""

import re
from typing import NamedTuple

from crannog.model.errors import InvalidRequestError
from crannog.model.serving import Serving

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = re.compile(rf"(?:\*\.)?((?:{_LABEL}\.)*(?=[a-z]){_LABEL})\.?(?::([0-9]{{1,5}}))?")
_MAX_LENGTH = 200
# As in co.uk. An ending that is not known here only makes more hosts count as kin.
_SITE = re.compile(r"[^.]+\.(?:(?:ac|co|com|edu|gov|ne|net|or|org)\.[a-z]{2}|[^.]+)$")


class PreviewDomain(NamedTuple):
    name: str
    port: int
    is_tls: bool

    def origin(self, label: str) -> str:
        scheme, usual_port = ("https", 443) if self.is_tls else ("http", 80)
        return f"{scheme}://{label}.{self.name}{'' if self.port == usual_port else f':{self.port}'}"

    def label_in(self, host: str) -> str | None:
        """`host` is in lower case, with no port."""
        return host.removesuffix(f".{self.name}") if host.endswith(f".{self.name}") else None

    def shares_cookies_with(self, host: str) -> bool:
        """A page's script can set a cookie for every host of its site. No browser lets it for `localhost`."""
        site = _site_of(self.name)
        return host != "localhost" and (host == site or host.endswith(f".{site}"))


def preview_domain_of(serving: Serving | None) -> PreviewDomain | None:
    if not serving or serving.preview_domain is None:
        return None
    match = _DOMAIN.fullmatch(serving.preview_domain.lower())
    if not match or len(match[1]) > _MAX_LENGTH or not 0 < int(match[2] or 1) < 1 << 16:
        raise InvalidRequestError(
            f"--preview-domain takes a DNS name or `none`, not {serving.preview_domain!r}.",
            "Write it as previews.example, with :PORT if browsers use another port than the server's.",
        )
    port = int(match[2] or (443 if serving.behind_proxy else serving.port))
    domain = PreviewDomain(match[1], port, serving.behind_proxy or bool(serving.tls_cert))
    if domain.shares_cookies_with(serving.host.lower().rstrip(".")):
        raise InvalidRequestError(
            f"Previews under {domain.name} would share cookies with the server at {serving.host}.",
            "Give previews a registered domain of their own.",
        )
    return domain


def _site_of(name: str) -> str:
    match = _SITE.search(name)
    return match[0] if match else name
