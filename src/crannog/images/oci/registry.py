"""One repository of a registry, read as the OCI distribution specification says. All of it blocks."""

import re
import threading
from collections.abc import Callable, Iterator

from urllib3 import BaseHTTPResponse

from crannog.images.oci.authorization import Authorization
from crannog.images.oci.documents import MANIFEST_TYPES, Blueprint, Manifest, gather, parse, read_image
from crannog.images.oci.replies import body_of, host_of, raise_if_transient
from crannog.images.oci.streams import digest_of, drain, verified
from crannog.images.oci.transport import Guard, TransientError, Transport, discard
from crannog.model.errors import CrannogError, InvalidRequestError, NotFoundError, UnreachableError
from crannog.model.images import Login
from crannog.model.references import DIGEST, DOCKER_HUB, Reference
from crannog.model.settings import Settings

ATTEMPTS = 5
MAX_WAIT_SECONDS = 60

_FIRST_WAIT_SECONDS = 0.2
_HUB_API = "registry-1.docker.io"


def api_host(registry: str) -> str:
    return _HUB_API if registry == DOCKER_HUB else registry


def _origin_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


class RemoteRepository:
    def __init__(
        self,
        reference: Reference,
        login: Login | None,
        settings: Settings,
        ca_bundle: Callable[[], bytes],
        guard: Guard | None = None,
    ) -> None:
        self._reference = reference
        self._has_login = login is not None
        self._is_mirror = reference.registry == settings.registry_mirror
        host = api_host(reference.registry)
        self._transport = Transport(host, settings.insecure_registries, ca_bundle, guard)
        self._origins = [f"{scheme}://{host}" for scheme in self._transport.schemes]
        self._authorization = Authorization(self._transport, reference.repository, login)
        self._stand_ins: dict[str, Authorization] = {}  # By origin.
        self._closed = threading.Event()
        self._claimed_digest = ""

    def look_up(self) -> tuple[str, Blueprint]:
        """The digest that the reference stands for now, and its image."""
        version = self._reference.version
        content = gather(self.manifest(version))
        manifest = parse(content, Manifest, "manifest")
        digest = version if self._reference.is_pinned else self._claimed_digest
        if not re.fullmatch(DIGEST, digest):
            digest = digest_of(content)
        elif manifest.schema_version == 2:  # The obsolete kind is digested another way, and is refused below.
            drain(verified(iter([content]), digest))
        return digest, read_image(self, manifest)

    def manifest(self, digest: str) -> Iterator[bytes]:
        return self._read(f"manifests/{digest}", {"Accept": ", ".join(MANIFEST_TYPES)})

    def blob(self, digest: str) -> Iterator[bytes]:
        return self._read(f"blobs/{digest}", {})

    def close(self) -> None:
        """Threads that still read give up at their next step."""
        self._closed.set()
        self._transport.close()

    def _read(self, path: str, headers: dict[str, str]) -> Iterator[bytes]:
        """After a break it goes on from where it was. Only tries that bring nothing new are counted."""
        position = failures = 0
        while not self._closed.is_set():
            try:
                response = self._open(path, headers | ({"Range": f"bytes={position}-"} if position else {}))
                self._claimed_digest = response.headers.get("docker-content-digest", "")
                repeated = 0 if response.status == 206 else position
                for chunk in body_of(response):
                    chunk, repeated = chunk[repeated:], max(repeated - len(chunk), 0)
                    if chunk:
                        position, failures = position + len(chunk), 0
                        yield chunk
                return
            except TransientError as error:
                failures += 1
                self._wait(error, failures)
        raise CrannogError("The pull was given up.")

    def _wait(self, error: TransientError, failures: int) -> None:
        if error.wait and error.wait > MAX_WAIT_SECONDS:
            raise UnreachableError(f"{error.message} It asks for a wait of {error.wait:.0f} s.", error.hint)
        if failures == ATTEMPTS:
            raise UnreachableError(f"{error.message} It was tried {ATTEMPTS} times.", error.hint)
        self._closed.wait(max(error.wait or 0, _FIRST_WAIT_SECONDS * 2 ** (failures - 1)))

    def _open(self, path: str, headers: dict[str, str]) -> BaseHTTPResponse:
        if len(self._origins) > 1:
            self._origins = [self._find_origin()]
        url = f"{self._origins[0]}/v2/{self._reference.repository}/{path}"
        response = self._send(self._authorization, url, headers)
        # A registry may be only a name for another, to which it redirects. That one gets no login.
        if response.status == 401 and (origin := _origin_of(url := response.url or "")) != self._origins[0]:
            if path.startswith("manifests/") and origin not in self._stand_ins:
                self._stand_ins[origin] = Authorization(self._transport, self._reference.repository, None)
            if origin in self._stand_ins:
                discard(response)
                response = self._send(self._stand_ins[origin], url, headers)
        raise_if_transient(response)
        if response.status not in (200, 206):
            response.close()
            raise self._refusal(response, path)
        return response

    def _send(self, authorization: Authorization, url: str, headers: dict[str, str]) -> BaseHTTPResponse:
        return authorization.send(lambda login: self._transport.send(url, headers | login), _origin_of(url))

    def _find_origin(self) -> str:
        """Of a registry that may speak plain HTTP. One that wants TLS answers that with 400, or hangs up."""
        failures = []
        for origin in self._origins:
            try:
                response = self._transport.send(f"{origin}/v2/", {})
            except TransientError as error:
                failures.append(error)
                continue
            discard(response)
            raise_if_transient(response)
            if response.status != 400:
                return origin
        raise failures[0] if failures else UnreachableError(f"{self._reference.registry} is not a registry.")

    def _refusal(self, response: BaseHTTPResponse, path: str) -> CrannogError:
        """Its body is not quoted, since it could repeat the credentials."""
        host, registry = host_of(response), self._reference.registry
        if response.status == 404:
            missing = "such image" if path.startswith("manifests/") else path.replace("s/", " ", 1)
            return NotFoundError(f"{host} has no {missing}.", "Check the name and the tag.")
        if response.status in (401, 403):
            cause = "with this workspace's credentials" if self._has_login else "without credentials"
            handover = f" and `crannog image login {registry}`" if self._is_mirror else ""
            return InvalidRequestError(
                f"{host} denies access {cause} ({response.status}), or has no such image.",
                f"Check the name, or run `docker login {registry}`{handover}.",
            )
        return UnreachableError(f"{host} answered {response.status}.")
