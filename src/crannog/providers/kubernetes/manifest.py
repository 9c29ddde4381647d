"""A sandbox's pod: `setup` confines its network, `warden` talks to the server, and `sandbox` is the image."""

import secrets
from typing import Any

from crannog.guest import linux
from crannog.guest.confinement import WORKLOAD_CAPABILITIES
from crannog.model.addresses import RESOLVER_ADDRESS
from crannog.model.settings import Settings
from crannog.model.sizes import Limits
from crannog.providers.kit import kit_command
from crannog.providers.kubernetes.layout import HELPER_MEMORY, KIT, PRIVATE, SERVER_VARIABLE

INSTALLATION_LABEL = "crannog/installation"
SANDBOX_LABEL = "crannog/sandbox"
HASTY_SECONDS = 1  # The grace of Crannog's own deletions.

_WORKLOAD = [
    name.removeprefix("CAP_")
    for name, number in vars(linux).items()
    if name.startswith("CAP_") and WORKLOAD_CAPABILITIES >> number & 1
]
_ON_FILES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP", "SYS_CHROOT"]
_HELPER_LIMITS = {"cpu": "1", "memory": str(HELPER_MEMORY), "ephemeral-storage": "512Mi"}
_REQUESTS = {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "16Mi"}
_SAVING_SECONDS = 600  # What an eviction leaves for saving its files. It ends once they are saved.
_GUEST = kit_command(KIT, "crannog.pod.inside")


class Manifests:
    def __init__(self, settings: Settings, installation: str, server_certificate: str) -> None:
        self._settings = settings
        self._installation = installation
        self._certificate = server_certificate

    def pod(self, sandbox_id: str, image: str, limits: Limits, *, is_survey: bool) -> dict[str, Any]:
        """A survey pulls a tag anew, and runs as the image's own user, to learn who that is."""
        size = {
            "cpu": f"{round(limits.cpus * 1000)}m",
            "memory": str(limits.memory),
            "ephemeral-storage": str(limits.disk),
        }
        sandbox: dict[str, Any] = _container("sandbox", image, _GUEST, _WORKLOAD, size) | {
            "imagePullPolicy": "Always" if is_survey and "@" not in image else "IfNotPresent",
            "volumeMounts": [{"name": "kit", "mountPath": KIT, "readOnly": True}],
        }
        if not is_survey:
            # A node that runs short evicts first the pods that use more than they requested, files and all.
            memory = limits.memory // self._settings.kubernetes_overcommit
            sandbox["resources"]["requests"] = _REQUESTS | {"memory": str(memory)}
            sandbox["securityContext"] |= {"runAsUser": 0, "runAsGroup": 0}
        warden = self._helper("warden", _ON_FILES)
        warden["env"] = [{"name": SERVER_VARIABLE, "value": self._certificate}]
        metadata = {
            "name": f"{sandbox_id}-{secrets.token_hex(3)}",  # The last one may still be ending.
            "labels": {INSTALLATION_LABEL: self._installation, SANDBOX_LABEL: sandbox_id},
            "annotations": {
                "crannog/disk": str(limits.disk),
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        }
        spec = {
            "initContainers": [self._helper("setup", ["NET_ADMIN"])],
            "containers": [warden, sandbox],
            "volumes": [{"name": name, "emptyDir": {}} for name in ("kit", "private")],
            "restartPolicy": "Never",  # A restart would begin again from the bare image.
            "terminationGracePeriodSeconds": _SAVING_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": [RESOLVER_ADDRESS]},
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "runtimeClassName": self._settings.kubernetes_runtime_class or None,
            "imagePullSecrets": [{"name": name} for name in self._settings.kubernetes_pull_secrets],
        }
        return {"metadata": metadata, "spec": spec}

    def _helper(self, name: str, capabilities: list[str]) -> dict[str, Any]:
        command = ["python3", "-m", f"crannog.pod.{name}"]
        helper = _container(name, self._settings.kubernetes_image, command, capabilities, _HELPER_LIMITS)
        helper["securityContext"] |= {
            "runAsUser": 0,
            "runAsGroup": 0,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
        }
        mounts = [{"name": "kit", "mountPath": KIT}, {"name": "private", "mountPath": PRIVATE}]
        return helper | {"imagePullPolicy": "IfNotPresent", "volumeMounts": mounts}


def _container(
    name: str, image: str, command: list[str], capabilities: list[str], limits: dict[str, str]
) -> dict[str, Any]:
    return {
        "name": name,
        "image": image,
        "command": command,
        "resources": {"limits": limits, "requests": _REQUESTS},
        "securityContext": {"capabilities": {"drop": ["ALL"], "add": capabilities}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
