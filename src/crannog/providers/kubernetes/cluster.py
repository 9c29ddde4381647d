"""This installation's pods, through the API server: four verbs on one resource, in one namespace."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, cast

import msgspec

from crannog.model.errors import (
    ConflictError,
    CrannogError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    ProviderOfflineError,
    QuotaError,
    UnsupportedError,
)
from crannog.providers.kubernetes.manifest import HASTY_SECONDS, INSTALLATION_LABEL
from crannog.providers.kubernetes.status import Pod

try:
    import httpx2
    from lightkube import ApiError, AsyncClient, ConfigError
    from lightkube.resources.core_v1 import Pod as PodResource
except ImportError:
    raise UnsupportedError(
        "The provider kubernetes needs a package that is not installed.",
        "Run `pip install 'crannog[kubernetes]'`.",
    ) from None

_WATCH_SECONDS = 300  # A watch that has silently died is noticed no later than this.
_PAGE = 500
_ATTEMPTS = 8
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 10
# Creates that race for a ResourceQuota get 409, and flow control answers 429.
_WORTH_REPEATING = (409, 429, 500, 502, 503, 504)


class Cluster:
    def __init__(self, namespace: str, installation: str) -> None:
        self.pods: dict[str, Pod] = {}  # By name, without those that `delete` has been asked for.
        self.on_change: Callable[[Pod], None] = lambda _: None
        self._namespace = namespace
        self._labels: dict[str, Any] = {INSTALLATION_LABEL: installation}
        self._version = ""
        self._leaving: set[str] = set()
        self._awaited: dict[str, asyncio.Queue[Pod]] = {}
        try:
            self._client = AsyncClient(namespace=namespace, timeout=httpx2.Timeout(30, connect=5))
        except (ConfigError, OSError) as error:
            raise InvalidRequestError(
                f"The provider kubernetes finds no cluster: {error}.", "Run in a pod, or set KUBECONFIG."
            ) from None
        self.place = f"the namespace {namespace} of {self._client.config.cluster.server}"

    async def refresh(self) -> None:
        listing = self._client.list(PodResource, labels=self._labels, chunk_size=_PAGE)
        with self._explaining():
            found = {pod.name: pod for pod in [_read(each) async for each in listing]}
        self._version = listing.resourceVersion
        self._leaving &= found.keys()
        for name in self.pods.keys() - found.keys():
            self._note(msgspec.structs.replace(self.pods[name], is_gone=True))
        for pod in found.values():
            self._note(pod)

    async def follow(self) -> None:
        """From the last `refresh`, until another is due, as it is once the server has forgotten that one."""
        with contextlib.suppress(TimeoutError, ConflictError), self._explaining():
            async with asyncio.timeout(_WATCH_SECONDS):
                changes = self._client.watch(PodResource, labels=self._labels, resource_version=self._version)
                async for kind, resource in changes:
                    self._note(msgspec.structs.replace(_read(resource), is_gone=kind == "DELETED"))

    @contextlib.contextmanager
    def changes_of(self, name: str) -> Iterator[asyncio.Queue[Pod]]:
        try:
            yield self._awaited.setdefault(name, asyncio.Queue())
        finally:
            del self._awaited[name]

    async def create(self, manifest: dict[str, Any]) -> None:
        pod = cast(PodResource, PodResource.from_dict(manifest))
        with self._explaining():
            await _persisting(lambda: self._client.create(pod))

    async def delete(self, name: str) -> None:
        self._leaving.add(name)
        try:
            with contextlib.suppress(NotFoundError), self._explaining():
                await _persisting(lambda: self._client.delete(PodResource, name, grace_period=HASTY_SECONDS))
        except BaseException:
            self._leaving.discard(name)
            raise
        self.pods.pop(name, None)

    async def close(self) -> None:
        await self._client.close()

    def _note(self, pod: Pod) -> None:
        if pod.is_gone:
            self.pods.pop(pod.name, None)
        if pod.name in self._leaving:
            return
        if not pod.is_gone:
            self.pods[pod.name] = pod
        if pod.name in self._awaited:
            self._awaited[pod.name].put_nowait(pod)
        self.on_change(pod)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            status = error.status if isinstance(error, ApiError) else None
            code = (status and status.code) or error.response.status_code
            raise self._refusal(code, (status and status.message) or f"HTTP status {code}") from None
        except httpx2.HTTPError as error:
            raise ProviderOfflineError(f"The cluster's API cannot be reached: {error!r}.") from None
        except (ConfigError, OSError) as error:  # The token's file, or the program that gives one.
            raise ProviderOfflineError(f"There are no credentials for the cluster: {error}.") from None

    def _refusal(self, code: int, said: str) -> CrannogError:
        message = f"The cluster refused: {said.rstrip('.')}."
        if "exceeded quota" in said:
            return QuotaError(message, "Remove some sandboxes, or raise the ResourceQuota.").retried_after(10)
        if code == 401 or (code == 403 and " cannot " in said):
            hint = f"The server must be able to create, delete, list and watch pods in {self._namespace}."
            return ForbiddenError(message, hint)
        if code == 410:
            return ConflictError(message)
        if code == 404:
            return NotFoundError(message)
        return InvalidRequestError(message) if code in (400, 403, 422) else ProviderOfflineError(message)


async def _persisting(request: Callable[[], Awaitable[object]]) -> None:
    """A pod's name is its own, so a request can be repeated."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            await request()
            return
        except ApiError as error:
            if attempt > 1 and error.status.reason == "AlreadyExists":
                return
            if attempt == _ATTEMPTS or error.response.status_code not in _WORTH_REPEATING:
                raise
            asked = error.response.headers.get("retry-after", "")
            pause = int(asked) if asked.isdecimal() else _FIRST_PAUSE_SECONDS * 2**attempt * random.random()
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))


def _read(resource: PodResource) -> Pod:
    return msgspec.convert(resource.to_dict(), Pod)
