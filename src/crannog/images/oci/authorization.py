"""Answers a registry's challenge, by Basic authentication or with a token from the server that it names."""

import base64
import re
import threading
from collections.abc import Callable
from urllib.parse import urlencode

import msgspec
from urllib3 import BaseHTTPResponse

from crannog.images.oci.documents import gather
from crannog.images.oci.replies import body_of, raise_if_transient
from crannog.images.oci.transport import Transport, discard
from crannog.model.errors import UnreachableError
from crannog.model.images import Login

_PARAMETER = r'(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))'
_MAX_CHALLENGE = 4096


class _Grant(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None


class Authorization:
    """Nothing is sent until it is asked for. The threads of one pull share a token."""

    def __init__(self, transport: Transport, repository: str, login: Login | None) -> None:
        self._transport = transport
        self._repository = repository
        self._login = login
        self._lock = threading.Lock()
        self._headers: dict[str, str] = {}

    def send(self, request: Callable[[dict[str, str]], BaseHTTPResponse], origin: str) -> BaseHTTPResponse:
        response = request(sent := self._headers)
        # A challenge from wherever a redirect led is not the registry's, and gets no credentials.
        if response.status != 401 or not (response.url or "").startswith(f"{origin}/"):
            return response
        discard(response)
        with self._lock:
            if self._headers is sent:
                self._headers = self._answer(response.headers.get("www-authenticate", "")[:_MAX_CHALLENGE])
        return request(self._headers) if self._headers else response

    def _answer(self, challenge: str) -> dict[str, str]:
        bearer = re.search(r"(?i)(?:^|,)\s*bearer\s(.*)", challenge)
        if not bearer:
            return _basic(self._login)
        found = reversed(re.findall(_PARAMETER, bearer[1]))
        parameters = {name.lower(): re.sub(r"\\(.)", r"\1", quoted) or bare for name, quoted, bare in found}
        # A password that has lapsed must not bar a public image.
        token = (self._login and self._token(parameters, self._login)) or self._token(parameters, None)
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _token(self, parameters: dict[str, str], login: Login | None) -> str | None:
        realm = parameters.get("realm", "")
        wanted = {"scope": parameters.get("scope") or f"repository:{self._repository}:pull"}
        wanted |= {"service": parameters["service"]} if "service" in parameters else {}
        response = None
        if login and login.identity_token:
            wanted_by_form = {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            form = urlencode(wanted | wanted_by_form | {"client_id": "crannog"}).encode()
            response = self._transport.send(
                realm, {"Content-Type": "application/x-www-form-urlencoded"}, form
            )
        if response is None or response.status in (404, 405):  # Not every server has OAuth 2.
            query = urlencode(wanted | {"scope": wanted["scope"].split()}, doseq=True)  # One for each scope.
            response = self._transport.send(f"{realm}{'&' if '?' in realm else '?'}{query}", _basic(login))
        with response:
            raise_if_transient(response)
            if response.status != 200:
                return None
            try:
                grant = msgspec.json.decode(gather(body_of(response)), type=_Grant)
            except (msgspec.DecodeError, RecursionError, UnicodeError):
                grant = _Grant()
        token = grant.token or grant.access_token or ""
        if not re.fullmatch(r"[!-~]+", token):
            raise UnreachableError("The registry's token server did not answer with a token.")
        return token


def _basic(login: Login | None) -> dict[str, str]:
    if not login or not login.password:
        return {}
    return {
        "Authorization": "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
    }
