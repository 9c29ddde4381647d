"""Who may visit a private preview: a key that may open its sandbox, shown by itself or by its token."""

import re
from collections.abc import Iterator

from starlette.datastructures import Headers
from starlette.types import Scope

from crannog.control.people.keys import Keys
from crannog.control.ports.previews import TOKEN_PATH, key_behind
from crannog.control.principal import Principal
from crannog.model.errors import ForbiddenError, UnauthenticatedError
from crannog.store.records import Preview, SandboxRecord

_TOKEN_IN_PATH = re.compile(rb"%s([^/]*)/?" % TOKEN_PATH.encode())
_HINT = "`crannog --cloud ports SANDBOX` prints a link for whoever may open the sandbox."


class Visit:
    """One request. `target` is what it asks of the sandbox, and `token` what its path began with."""

    def __init__(self, scope: Scope, *, is_tls: bool) -> None:
        self.headers = Headers(scope=scope)
        self._method = scope["method"]
        self._is_tls = is_tls
        # With that prefix, browsers let no other host set it.
        self._cookie_name = "__Host-crannog_preview" if is_tls else "crannog_preview"
        path, query, self.token = scope["raw_path"], scope["query_string"], ""
        if match := _TOKEN_IN_PATH.match(path):
            self.token, path = match[1].decode("latin-1"), b"/" + path[match.end() :]
        self.target: bytes = path + b"?" + query if query else path

    @property
    def opens_a_page(self) -> bool:
        """Such a request must not be answered at a URL with a token, which the page's script could read."""
        if destination := self.headers.get("sec-fetch-dest"):
            return destination not in ("empty", "websocket")
        return self._method == "GET" and "text/html" in self.headers.get("accept", "")

    def admit(self, keys: Keys, record: SandboxRecord, preview: Preview) -> Principal | None:
        """By the key's present rights. None for a public preview."""
        if preview.public:
            return None
        refusal: Exception = UnauthenticatedError("This preview is private.", _HINT)
        for credential in self._credentials(preview):
            try:
                if key_id := key_behind(preview, credential):
                    principal = keys.principal_of(record.workspace, key_id)
                else:
                    principal = keys.authenticate(credential)
            except UnauthenticatedError:
                continue
            if principal.may("open", record):
                return principal
            refusal = ForbiddenError("This preview is private, and your key may not open its sandbox.")
        raise refusal

    def cookie(self, preview: Preview) -> list[tuple[bytes, bytes]]:
        """The header that trades the path's token for a cookie, if it has one of this preview."""
        if not key_behind(preview, self.token):
            return []
        attributes = f"Path=/; HttpOnly; SameSite=Lax{'; Secure' if self._is_tls else ''}"
        return [(b"set-cookie", f"{self._cookie_name}={self.token}; {attributes}".encode())]

    def _credentials(self, preview: Preview) -> Iterator[str]:
        if self.token:
            yield self.token
        scheme, _, key = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            yield key.strip()
        if self._is_visitors_own(preview.origin):  # A sibling's script may have added a cookie of that name.
            for cookie in ";".join(self.headers.getlist("cookie")).split(";"):
                name, _, value = cookie.strip().partition("=")
                if name == self._cookie_name:
                    yield value

    def _is_visitors_own(self, origin: str) -> bool:
        """Previews are one site to a browser, so SameSite alone would let one use another's cookie."""
        headers = self.headers
        if headers.get("origin") == origin:
            return True
        if site := headers.get("sec-fetch-site"):
            follows_a_link = self._method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site in ("same-origin", "none") or follows_a_link
        if "origin" in headers:
            return False
        return self.opens_a_page or headers.get("referer", f"{origin}/").startswith(f"{origin}/")
