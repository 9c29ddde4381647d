"""What a pod's status means for its sandbox."""

import msgspec

from crannog.model.errors import CrannogError, InvalidRequestError, SandboxFailedError
from crannog.providers.kubernetes.manifest import HASTY_SECONDS, SANDBOX_LABEL

_BAD_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_BAD_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class _Cause(msgspec.Struct):
    """A condition, or a container's state."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""

    @property
    def text(self) -> str:
        """A sandbox can write its own last words."""
        last = self.message.strip().rpartition("\n")[2][:500].rstrip(".")
        return "".join(filter(str.isprintable, f"{self.reason}: {last}" if last else self.reason))


class _State(msgspec.Struct):
    waiting: _Cause | None = None
    running: _Cause | None = None
    terminated: _Cause | None = None


class _Container(msgspec.Struct):
    name: str = ""
    image: str = ""
    image_id: str = msgspec.field(default="", name="imageID")
    state: _State = msgspec.field(default_factory=_State)


class _Status(_Cause, rename="camel"):
    phase: str = ""
    conditions: list[_Cause] = []
    addresses: list[dict[str, str]] = msgspec.field(default_factory=list, name="podIPs")
    init_container_statuses: list[_Container] = []
    container_statuses: list[_Container] = []


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0


class Pod(msgspec.Struct):
    metadata: _Metadata
    status: _Status = msgspec.field(default_factory=_Status)
    is_gone: bool = False

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def sandbox_id(self) -> str:
        return self.metadata.labels.get(SANDBOX_LABEL, "")

    @property
    def disk(self) -> int:
        return int(self.metadata.annotations.get("crannog/disk", 0))

    @property
    def address(self) -> str:
        return next((each["ip"] for each in self.status.addresses if "." in each["ip"]), "")

    @property
    def certificate(self) -> str:
        """Its key never leaves the pod. `setup` leaves the certificate as its last words."""
        ended = self._container("setup").state.terminated
        return ended.message if ended and ended.reason == "Completed" else ""

    @property
    def image(self) -> str:
        return self._container("sandbox").image_id.rpartition("://")[2]

    @property
    def has_started(self) -> bool:
        state = self._container("sandbox").state
        return bool(self.address and self.certificate and (state.running or state.terminated))

    @property
    def guest_ending(self) -> str | None:
        ended = self._container("sandbox").state.terminated
        return ended.text if ended else None

    @property
    def unschedulable(self) -> str | None:
        found = self._condition("PodScheduled", "False")
        return found.text if found else None

    @property
    def is_throttled(self) -> bool:
        """The kubelet starts only so many pulls in a second, and tries the others again later."""
        return any("pull QPS exceeded" in waiting.message for _, waiting in self._waiting())

    @property
    def removal(self) -> str | None:
        """Why it is ending or gone. Its files can be had until that is a `loss`."""
        if not self.is_gone and not self.metadata.deletion_timestamp:
            return None
        disruption = self._condition("DisruptionTarget", "True")
        return f"Its pod was evicted. {disruption.text}." if disruption else "Its pod was deleted."

    @property
    def loss(self) -> str | None:
        """Why its files can no longer be had."""
        if self.status.phase == "Failed" and self.status.reason:
            return f"Kubernetes ended its pod. {self.status.text}."
        if self.removal and (self.is_gone or self.metadata.deletion_grace_period_seconds <= HASTY_SECONDS):
            return self.removal
        for name in ("setup", "warden"):
            ended = self._container(name).state.terminated
            if ended and (name, ended.reason) != ("setup", "Completed"):
                return self.removal or f"The {name} container of its pod ended. {ended.text}."
        return None

    def obstacle(self, *, was_throttled: bool = False) -> CrannogError | None:
        """Why it will not start."""
        for each, waiting in self._waiting():
            will_retry = self.is_throttled or (was_throttled and waiting.reason == "ImagePullBackOff")
            if waiting.reason in _BAD_IMAGE and not will_retry:
                setting = "kubernetes_pull_secrets" if each.name == "sandbox" else "kubernetes_image"
                return InvalidRequestError(
                    f"The cluster cannot pull the image {each.image}. {waiting.text}.",
                    f"Check its name, and the setting {setting}.",
                )
            if waiting.reason in _BAD_CONTAINER:
                return SandboxFailedError(f"The {each.name} container cannot be made. {waiting.text}.")
        if (ending := self.loss or self.removal) or self.guest_ending:
            return SandboxFailedError(ending or f"The guest ended as it started. {self.guest_ending}.")
        if self.status.addresses and not self.address:
            return SandboxFailedError("The cluster gave the pod no IPv4 address.")
        return None

    def _waiting(self) -> list[tuple[_Container, _Cause]]:
        containers = (*self.status.init_container_statuses, *self.status.container_statuses)
        return [(each, each.state.waiting) for each in containers if each.state.waiting]

    def _container(self, name: str) -> _Container:
        containers = (*self.status.init_container_statuses, *self.status.container_statuses)
        return next((each for each in containers if each.name == name), _Container())

    def _condition(self, kind: str, status: str) -> _Cause | None:
        return next(
            (each for each in self.status.conditions if (each.type, each.status) == (kind, status)), None
        )
