"""A server's published ports: each has a host of its own, and unless it is public a token for each key."""

import hmac
import secrets

import msgspec

from crannog.control.ports.preview_domain import PreviewDomain
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import InvalidRequestError, NotFoundError, TooLargeError, UnsupportedError
from crannog.model.ports import Port, PortRequest
from crannog.store.records import Preview

MAX_PORTS = 64
TOKEN_PATH = "/_crannog/"  # In the path, not the query, so that a path can be appended to the URL.


class Previews:
    def __init__(self, registry: Registry, domain: PreviewDomain | None) -> None:
        self.domain = domain
        self._registry = registry
        self._sandbox_ids: dict[str, str] = {}
        for entry in registry:
            if entry.record.previews and not entry.is_over:  # The domain may have changed.
                moved = [
                    msgspec.structs.replace(each, origin=self._origin_of(each))
                    for each in entry.record.previews
                ]
                registry.note(entry, previews=tuple(moved))
                self._sandbox_ids |= {each.label: entry.id for each in moved}

    def publish(self, principal: Principal, entry: Entry, request: PortRequest) -> Port:
        """The owner's latest call says whether it is public."""
        if request.host_port:
            raise InvalidRequestError(
                "A server opens no port of its own for a sandbox.", "The CLI and SDK forward one of yours."
            )
        if not self.domain:
            raise UnsupportedError(
                "This server has no preview domain, so a port cannot have a URL on it.",
                "Its operator can give it --preview-domain.",
            )
        if request.public:
            principal.insist("own", entry.record)
        previews = {each.port: each for each in entry.record.previews}
        if not (preview := previews.get(request.port)):
            if len(previews) >= MAX_PORTS:
                raise TooLargeError(f"A sandbox can publish {MAX_PORTS} ports.")
            label = f"{request.port}-{secrets.token_hex(16)}"
            preview = Preview(request.port, label, self.domain.origin(label), secrets.token_hex(32))
        if principal.may("own", entry.record):
            preview = msgspec.structs.replace(preview, public=request.public)
        self._keep(entry, tuple((previews | {preview.port: preview}).values()))
        return describe_preview(preview, principal)

    def unpublish(self, entry: Entry, port: int | None = None) -> None:
        """Without a port, all of them."""
        self._keep(entry, tuple(each for each in entry.record.previews if port not in (None, each.port)))

    def take_over(self, entry: Entry, previews: tuple[Preview, ...], *, may_be_public: bool) -> None:
        """Those of a sandbox that is gone, at the same URLs."""
        taken = {
            each.port: msgspec.structs.replace(
                each, origin=self._origin_of(each), public=each.public and may_be_public
            )
            for each in previews
        }
        self._keep(entry, tuple((taken | {each.port: each for each in entry.record.previews}).values()))

    def forget(self, entry: Entry) -> None:
        for preview in entry.record.previews:
            self._sandbox_ids.pop(preview.label, None)

    def find(self, label: str) -> tuple[Entry, Preview]:
        entry = self._registry.get(self._sandbox_ids.get(label, ""))
        for preview in entry.record.previews if entry and not entry.is_over else ():
            if entry and preview.label == label:
                return entry, preview
        raise NotFoundError("No port is published at this address.")

    def _origin_of(self, preview: Preview) -> str:
        return self.domain.origin(preview.label) if self.domain else ""

    def _keep(self, entry: Entry, previews: tuple[Preview, ...]) -> None:
        earlier = entry.record.previews
        if previews != earlier:
            self._registry.update(entry, previews=previews)
            for preview in earlier:
                self._sandbox_ids.pop(preview.label, None)
            self._sandbox_ids |= {each.label: entry.id for each in previews}


def describe_preview(preview: Preview, opener: Principal | None = None) -> Port:
    """Only for an `opener`, who must be allowed to open the sandbox, does a private URL let anyone in."""
    way_in = TOKEN_PATH + _token(preview, opener.key) if opener and opener.key and not preview.public else ""
    return Port(preview.port, None, preview.origin + way_in, preview.public)


def key_behind(preview: Preview, token: str) -> str | None:
    """The id of the key for which this port's token was made."""
    key_id = f"key-{token.partition('_')[2].partition('_')[0]}"
    return key_id if hmac.compare_digest(token.encode(), _token(preview, key_id).encode()) else None


def _token(preview: Preview, key_id: str) -> str:
    proof = hmac.digest(preview.secret.encode(), key_id.encode(), "sha256").hex()[:48]
    return f"crnport_{key_id.removeprefix('key-')}_{proof}"
